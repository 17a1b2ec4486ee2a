// Every backend against the text of ops/arithmetic.h, which is written out here one number at a time.
#include <bit>
#include <cmath>

#include "base/denormals.h"
#include "checkpoint/gguf_types.h"
#include "ops/check/loaded_experts.h"
#include "ops/check/workbench.h"
#include "ops/cpu/cpu_backend.h"
#include "ops/packed/layout.h"
#include "ops/rig.h"

namespace sluice::test {
namespace {

using Bits = std::vector<std::uint32_t>;

Bits bits_of(const Floats& values) {
  Bits bits(values.size());
  std::ranges::transform(values, bits.begin(),
                         [](float value) { return std::bit_cast<std::uint32_t>(value); });
  return bits;
}

// One row of weights, as the integers and factors that the arithmetic names.
class SpecifiedRow {
 public:
  explicit SpecifiedRow(const StoredMatrix& stored)
      : scheme_(stored.encoding.scheme), coded_(RowReader().read(stored)), levels_(stored.cols) {
    // The checkpoint's own dequantization gives the levels, once all factors are 1 and there are no offsets.
    Scheme bare = scheme_;
    bare.scalar = Scalar::kF32;
    bare.has_offset = bare.has_zero_point = false;
    CodedRows ones = coded_;
    const Floats scales(stored.cols / scheme_.block, 1 / packed::unit_of(scheme_.levels));
    ones.scales.resize(scales.size() * sizeof(float));
    std::memcpy(ones.scales.data(), scales.data(), ones.scales.size());
    constexpr std::int8_t kOneInE4M3 = 0x38;
    std::ranges::fill(ones.sub_scales, scheme_.has_float_sub_scales() ? kOneInE4M3 : 1);
    ones.offsets.clear();
    ones.sub_offsets.clear();
    dequantize(bare, ones, levels_);
  }

  float times(const float* in) const {
    const FlushDenormals flush;
    const std::size_t cols = levels_.size();
    const std::size_t slice = std::max<std::size_t>(512, (cols + 1023) / 1024 * 128);
    float total = 0;
    for (std::size_t first = 0; first < cols; first += slice) {
      float sum = 0;
      for (std::size_t col = first; col < std::min(first + slice, cols); col += 32)
        sum = add_group(in, col, sum);
      total = first == 0 ? sum : total + sum;
    }
    return total;
  }

 private:
  float block_scale(std::size_t col) const {
    return read_scalar(scheme_.scalar, &coded_.scales[col / scheme_.block * byte_size(scheme_.scalar)]);
  }

  float scale(std::size_t col) const {
    const float whole = block_scale(col) * packed::unit_of(scheme_.levels);
    if (scheme_.sub_block == 0) return whole;
    const std::int8_t sub_scale = coded_.sub_scales[col / scheme_.sub_block];
    return whole *
           (scheme_.has_float_sub_scales() ? e4m3_to_float(sub_scale) : static_cast<float>(sub_scale));
  }

  float with_offset(std::size_t col, float codes, float sum) const {
    if (!scheme_.has_offset) return sum;
    const std::uint8_t* stored = &coded_.offsets[col / scheme_.block * scheme_.offset_bytes()];
    float offset = scheme_.has_zero_point ? -block_scale(col) * static_cast<float>(*stored)
                                          : read_scalar(scheme_.scalar, stored);
    if (scheme_.sub_block != 0) offset *= static_cast<float>(coded_.sub_offsets[col / scheme_.sub_block]);
    return std::fma(offset, codes, sum);
  }

  float add_group(const float* in, std::size_t col, float sum) const {
    const float largest = largest_magnitude({in + col, in + col + 32});
    const bool is_negligible = largest <= 0x1p-100F;
    const float x = is_negligible ? 0 : largest / 127;
    // These sums are integers below 2^24, and so exact.
    std::array<float, 2> dots{};
    std::array<float, 2> codes{};
    for (std::size_t i = 0; i < 32 && !is_negligible; ++i) {
      const float code = std::nearbyint(in[col + i] * (127 / largest));
      dots[i / 16] += levels_[col + i] * code;
      codes[i / 16] += code;
    }
    if (scheme_.sub_block != 16)
      return std::fma(dots[0] + dots[1], scale(col) * x, with_offset(col, x * (codes[0] + codes[1]), sum));
    const float first = with_offset(col, codes[0], dots[0] * scale(col));
    return std::fma(with_offset(col + 16, codes[1], std::fma(dots[1], scale(col + 16), first)), x, sum);
  }

  Scheme scheme_;
  CodedRows coded_;
  Floats levels_;
};

class OneArithmetic : public BackendTest {
 protected:
  void expect_specified_bits(const StoredMatrix& stored, const Floats& in) {
    Floats expected(in.size() / stored.cols * stored.rows);
    for (std::size_t row = 0; row < stored.rows; ++row) {
      const SpecifiedRow weights(stored.slice(row, 1));
      for (std::size_t token = 0; token * stored.cols < in.size(); ++token)
        expected[token * stored.rows + row] = weights.times(&in[token * stored.cols]);
    }
    const Tensor out = rig.output(in.size() / stored.cols, stored.rows);
    rig->matmul(std::array{MatmulArgs{rig.tensor(stored.cols, in), rig.load(stored), out}});
    EXPECT_EQ(bits_of(rig.read(out)), bits_of(expected))
        << stored.encoding.name << ", " << stored.cols << " columns";
  }

  Rig rig{GetParam()};
};

TEST_P(OneArithmetic, EveryQuantizedEncodingGivesTheSpecifiedBits) {
  for (const Encoding& encoding : all_encodings()) {
    if (!encoding.scheme.is_integral()) continue;
    const StoredMatrix stored = random_matrix(encoding, 19, 1280, random);
    for (const std::size_t tokens : {1, 17}) expect_specified_bits(stored, normal(tokens * stored.cols));
  }
}

// A slice of 640 columns ends inside a block of Q4_K, and one scale for a row lasts through all slices.
TEST_P(OneArithmetic, AnyNumberOfSlicesGivesTheSpecifiedBits) {
  for (const std::size_t cols : {256, 768, 2048, 2304, 5120}) {
    for (const Encoding& encoding : {*gguf_encoding(12), Encoding{"NVFP4", nvfp4_scheme(cols)}})
      expect_specified_bits(random_matrix(encoding, 150, cols, random), normal(2 * cols));
  }
}

TEST_P(OneArithmetic, TinyValuesAreFlushedAsSpecified) {
  const StoredMatrix stored =
      random_matrix({"", {4, Scalar::kF32, Levels::kCentered, false, 32}}, 8, 64, random);
  StoredMatrix faint = stored;
  faint.scales = float_matrix(1, normal(8 * 2, 0x1p-24F)).data;
  for (const float size : {0x1p-135F, 0x1p-101F, 0x1p-97F, 0x1p100F}) {
    expect_specified_bits(stored, normal(3 * 64, size));
    expect_specified_bits(faint, normal(3 * 64, size));
  }
}

// The largest inputs take the gates past both ends of exp()'s range.
TEST_P(OneArithmetic, ExpertsOfEveryQuantizedEncodingGiveThePortableBits) {
  constexpr std::size_t kWidth = 256;
  Activation activation;
  for (const Encoding& encoding : all_encodings()) {
    if (!encoding.scheme.is_integral()) continue;
    activation = activation.gate_cap != 0     ? Activation{0, 0, 3, 2}
                 : activation.gate_limit != 0 ? Activation()
                                              : Activation{4, 25};
    const std::array own = {random_matrix(encoding, kWidth, kWidth, random),
                            random_matrix(encoding, kWidth, kWidth, random)};
    const std::array stored = {own[0], own[1], own[0].slice(0, 16), own[1], own[0], own[1].slice(0, 16)};
    Floats values = normal(kWidth, 0.2F);
    std::ranges::copy(normal(kWidth, 30), std::back_inserter(values));
    const auto run = [&](Backend& backend) {
      Workbench bench(backend);
      const LoadedExperts experts(bench.load(stored), activation);
      const Routes routes{bench.zeros(2, 1).holding<std::uint32_t>(), bench.normal(2, 1)};
      const Tensor out = bench.zeros(2, 16);
      backend.experts(
          {&experts, routes, &experts.weights(1), bench.normal(2, 1), bench.tensor(kWidth, values), out});
      return bits_of(bench.read(out));
    };
    EXPECT_EQ(run(*rig), run(*make_cpu_backend({.threads = 1, .isa = "portable"}))) << encoding.name;
  }
}

// In doubles, 2^24 + 2 + (1 + 2^-23) * (1 - 2^-23) rounds to a tie between two floats, and from there up.
TEST_P(OneArithmetic, AMultiplyAddRoundsOnce) {
  const auto unit = [](float value) {
    Floats weights(32 * 32);
    weights[0] = value;
    return float_matrix(32, weights);
  };
  Workbench bench(*rig);
  // sigmoid(32) is exactly 1, so the experts give their down projections' weights.
  const std::array stored = {unit(32), unit(1.0F / 32), unit(0x1p24F + 2),
                             unit(32), unit(1.0F / 32), unit(1 + 0x1p-23F),
                             unit(0),  unit(0),         unit(0)};
  const LoadedExperts experts(bench.load(stored), {});
  const Routes routes{bench.tensor(2, {0, std::bit_cast<float>(1)}).holding<std::uint32_t>(),
                      bench.tensor(2, {1, 1 - 0x1p-23F})};
  const Tensor out = bench.zeros(1, 32);
  rig->experts({&experts, routes, nullptr, {}, bench.tensor(32, Floats(32, 1)), out});
  EXPECT_EQ(bench.read(out).front(), 0x1p24F + 2);
}

std::vector<std::string> fast_backends() {
  std::vector<std::string> names = tuned_backends();
  std::erase_if(names, [](const std::string& name) { return !name.ends_with("_fast"); });
  return names;
}

INSTANTIATE_TEST_SUITE_P(Backends, OneArithmetic, testing::ValuesIn(fast_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
