#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "checkpoint/derived.h"
#include "checkpoint/gguf_types.h"
#include "ops/rig.h"
#include "support/support.h"

namespace sluice::test {
namespace {

Floats product(Rig& rig, const Matrix* matrix, const Floats& in, bool exact = false) {
  const Tensor out = rig.output(in.size() / matrix->cols, matrix->rows);
  rig->matmul(std::array{MatmulArgs{rig.tensor(matrix->cols, in), matrix, out, exact}});
  return rig.read(out);
}

Floats plain_product(const StoredMatrix& stored, const Floats& in) {
  Rig twin("reference");
  return product(twin, twin.load(stored), in);
}

std::size_t awkward_cols(const Encoding& encoding) {
  return encoding.scheme.is_plain() ? 77 : (encoding.scheme.block == 256 ? 2 : 3) * encoding.scheme.block;
}

// What f32 rounding can do to sums of this size, with room for their cancellation.
float float_tolerance(const Floats& expected) { return 2e-5F * largest_magnitude(expected); }

class Matmul : public BackendTest {
 protected:
  // Each group of 32 is whole multiples of a power of two, up to 127 of it, so rounding to 8 bits is exact.
  Floats already_rounded(std::size_t tokens, std::size_t cols) {
    Floats values(tokens * cols);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const std::size_t col = i % cols;
      const int code = col % 32 == (col / 32 + i / cols) % 32 ? 127 : static_cast<int>(random() % 255) - 127;
      values[i] = std::ldexp(static_cast<float>(code), -static_cast<int>(col / 32 % 3));
    }
    return values;
  }
};

TEST_P(Matmul, EveryEncodingMatchesThePlainTwin) {
  Rig rig(GetParam());
  for (const Encoding& encoding : all_encodings()) {
    const StoredMatrix stored = random_matrix(encoding, 45, awkward_cols(encoding), random);
    const Matrix* matrix = rig.load(stored);
    for (const std::size_t tokens : {1, 5}) {
      const Floats in = rig.is_fast() ? already_rounded(tokens, stored.cols) : normal(tokens * stored.cols);
      const Floats expected = plain_product(stored, in);
      EXPECT_LE(largest_difference(product(rig, matrix, in), expected), float_tolerance(expected))
          << encoding.name;
    }
  }
}

TEST_P(Matmul, RoundedFloatsAreCloseDoNotOverflowAndIgnoreTheBatch) {
  constexpr std::size_t kCols = 2 * 128 + 13;
  Rig rig(GetParam());
  const auto rounded = [&](const Matrix* matrix, const Floats& in) {
    const Tensor out = rig.output(in.size() / kCols, matrix->rows);
    rig->matmul(std::array{MatmulArgs{rig.tensor(kCols, in), matrix, out, false, true}});
    return rig.read(out);
  };
  for (const Scalar scalar : {Scalar::kF32, Scalar::kF16, Scalar::kBF16}) {
    const StoredMatrix stored = random_matrix(plain_encoding(scalar), 45, kCols, random);
    const Matrix* matrix = rig.load(stored);
    Floats in = normal(7 * kCols);
    const Floats expected = plain_product(stored, in);
    const Floats found = rounded(matrix, in);
    // A weight is off by up to 1/4094 of its block's largest.
    EXPECT_LE(largest_difference(found, expected), largest_magnitude(expected) / 1024);
    EXPECT_TRUE(
        std::ranges::equal(rounded(matrix, Floats(in.end() - kCols, in.end())), std::span(found).last(45)));
    in[200] = NAN;
    EXPECT_TRUE(std::isnan(rounded(matrix, in)[44]));
  }
  const Matrix* largest = rig.load(computed_floats(1, kCols, [] { return Floats(kCols, -2); }));
  EXPECT_NEAR(rounded(largest, Floats(kCols, -3))[0], 6 * kCols, 0.01);
}

TEST_P(Matmul, ActivationsAreRoundedToTheNearestStepUnlessExact) {
  Rig rig(GetParam());
  std::vector<std::uint8_t> blocks(64 * 2 * 34);
  for (std::size_t row = 0; row < 64; ++row) {
    blocks[(2 * row + row / 32) * 34 + 1] = 0x3C;
    blocks[(2 * row + row / 32) * 34 + 2 + row % 32] = 1;
  }
  const Matrix* matrix = rig.load({64, 64, *gguf_encoding(8), {memory_source(blocks), 0, blocks.size()}});
  Floats in = normal(64);
  for (std::size_t i = 32; i < 64; ++i) in[i] *= 1e-3F;

  EXPECT_EQ(product(rig, matrix, in, true), in);
  const Floats out = product(rig, matrix, in);
  for (std::size_t i = 0; i < 64; ++i) {
    const float step = largest_magnitude({&in[i / 32 * 32], &in[i / 32 * 32] + 32}) / 127;
    EXPECT_NEAR(out[i], in[i], 0.501 * step);
  }
}

// Sums in 16 bits overflow quietly on some instruction sets if too many products are added.
TEST_P(Matmul, TheLargestCodesAndActivationsDoNotSaturate) {
  Rig rig(GetParam());
  for (const std::size_t bits : {2, 3, 4, 5, 6, 8}) {
    const auto filled = [](std::size_t size, std::uint8_t byte) {
      return ByteRange{memory_source(std::vector(size, byte)), 0, size};
    };
    const Scheme scheme{bits, Scalar::kBF16, Levels::kUnsigned, true, 32};
    const StoredMatrix stored{1, 32, {"", scheme}, filled(4 * bits, 0xFF), filled(2, 0x3F), filled(2, 0)};
    Floats in(64, 127);
    std::fill_n(in.begin(), 32, -127);
    const Floats expected = plain_product(stored, in);
    EXPECT_LE(largest_difference(product(rig, rig.load(stored), in), expected), float_tolerance(expected))
        << bits;
  }
}

TEST_P(Matmul, ARowIsTheSameBitsAloneAndAmongOthers) {
  Rig rig(GetParam(), 3);
  for (const Encoding& encoding : all_encodings()) {
    const Matrix* matrix = rig.load(random_matrix(encoding, 33, awkward_cols(encoding), random));
    const Floats in = normal(101 * matrix->cols);
    const Floats together = product(rig, matrix, in);
    for (const auto& [first, count] : {std::pair{0, 1}, {100, 1}, {49, 2}, {3, 7}}) {
      const Floats apart =
          product(rig, matrix, {&in[first * matrix->cols], in.data() + (first + count) * matrix->cols});
      EXPECT_TRUE(std::equal(apart.begin(), apart.end(), &together[first * matrix->rows])) << encoding.name;
    }
  }
}

TEST_P(Matmul, SlicesOfAFlatMatrixAddUpToTheSameBitsOnAnyThreads) {
  Rig alone(GetParam(), 1);
  Rig many(GetParam(), 4);
  for (const Encoding& encoding : all_encodings()) {
    const std::size_t cols = awkward_cols(encoding) + 2 * std::lcm(encoding.scheme.block, 128);
    const StoredMatrix stored = random_matrix(encoding, 16 * 32 + 5, cols, random);
    for (const std::size_t tokens : {1, 2}) {
      const Floats in = alone.is_fast() ? already_rounded(tokens, cols) : normal(tokens * cols);
      const Floats expected = plain_product(stored, in);
      const Floats out = product(alone, alone.load(stored), in);
      EXPECT_LE(largest_difference(out, expected), float_tolerance(expected)) << encoding.name;
      EXPECT_EQ(product(many, many.load(stored), in), out) << encoding.name;
    }
  }
}

TEST_P(Matmul, ASingleTokenIsTheSameBitsThroughSeveralTilesAtOnce) {
  Rig rig(GetParam(), 1);
  for (const Encoding& encoding : all_encodings()) {
    const std::size_t cols = awkward_cols(encoding);
    const Matrix* matrix = rig.load(stacked(std::vector(30, random_matrix(encoding, 37, cols, random))));
    const Floats in = normal(2 * cols);
    const Floats alone = product(rig, matrix, {in.data(), in.data() + cols});
    EXPECT_TRUE(std::equal(alone.begin(), alone.end(), product(rig, matrix, in).begin())) << encoding.name;
  }
}

TEST_P(Matmul, AnMlpIsTheSameBitsForASingleTokenThroughSeveralTilesAtOnce) {
  Rig rig(GetParam(), 1);
  const auto matrix = [&](std::size_t rows, std::size_t cols) {
    return rig.load(random_matrix(*gguf_encoding(2), rows, cols, random));
  };
  const Mlp mlp{matrix(35 * 32, 32), matrix(35 * 32, 32), matrix(5, 35 * 32)};
  const Tensor in = rig.tensor(32, normal(2 * 32));
  const Tensor out = rig.output(3, 5);
  rig->mlp(mlp, in, out.slice(0, 2));
  rig->mlp(mlp, in.slice(1, 1), out.slice(2, 1));
  EXPECT_EQ(rig.read(out.slice(1, 1)), rig.read(out.slice(2, 1)));
}

TEST_P(Matmul, RoundingDoesNotHideWhatIsNotFinite) {
  Rig rig(GetParam());
  const Matrix* matrix = rig.load(random_matrix(*gguf_encoding(2), 8, 64, random));
  for (const float bad : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
    for (std::size_t at = 0; at < 64; at += 7) {
      Floats in = normal(2 * 64);
      in[at] = bad;
      const Floats out = product(rig, matrix, in);
      for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isfinite(out[i]), i >= 8) << at;
    }
  }
  EXPECT_EQ(product(rig, matrix, Floats(64)), Floats(8));
}

TEST_P(Matmul, ASchemeWithoutKernelsIsRefusedAtLoading) {
  Rig rig(GetParam());
  const Scheme unknown[] = {{7, Scalar::kF16, Levels::kCentered, false, 32},
                            {4, Scalar::kF16, Levels::kCentered, false, 256, 16},
                            {4, Scalar::kF16, Levels::kCentered, true, 32},
                            {4, Scalar::kF16, Levels::kCentered, false, 16}};
  for (const Scheme& scheme : unknown) {
    const StoredMatrix stored{32, 256, {"odd", scheme}, {}};
    EXPECT_TRUE(fails_with([&] { rig.load(stored); }, {"no kernels", "odd"})) << scheme.bits;
  }
}

TEST_P(Matmul, WeightsTakeAtMostATenthMoreThanInTheirFile) {
  const Rig rig(GetParam());
  for (Encoding encoding : all_encodings()) {
    // A checkpoint gives these one scale for a row.
    if (encoding.name == "F8_E4M3" || encoding.name.ends_with("NVFP4")) {
      encoding.block_bytes = encoding.bytes_of(2304);
      encoding.scheme.block = 2304;
    }
    const Scheme& scheme = encoding.scheme;
    const std::size_t weights = 64 * 2304;
    const std::size_t side_bits =
        8 * byte_size(scheme.scalar) + (scheme.has_zero_point ? scheme.bits : 8 * scheme.offset_bytes());
    const std::size_t in_file = scheme.is_plain() || encoding.block_bytes != 0
                                    ? encoding.bytes_of(weights)
                                    : (weights * scheme.bits + weights / scheme.block * side_bits) / 8 +
                                          (scheme.sub_block == 0 ? 0 : weights / scheme.sub_block);
    EXPECT_LE(10 * rig->loaded_bytes({64, 2304, encoding, {}}), 11 * in_file) << encoding.name;
  }
}

TEST_P(Matmul, EmbeddingsAreTheStoredRows) {
  Rig rig(GetParam());
  for (const Encoding& encoding : all_encodings()) {
    const StoredMatrix stored = random_matrix(encoding, 37, awkward_cols(encoding), random);
    const std::vector<Token> tokens = {36, 0, 17};
    const Tensor out = rig.output(3, stored.cols);
    rig->embed(*rig.load(stored), tokens, 1, out);
    for (std::size_t i = 0; i < 3; ++i) {
      EXPECT_EQ(rig.read(out.slice(i, 1)), stored.slice(tokens[i], 1).read_floats()) << encoding.name;
    }
  }
}

TEST_P(Matmul, EveryEightBitFloatIsExactAndItsNaNIsNotHidden) {
  Rig rig(GetParam());
  std::vector<std::uint8_t> codes(256 * 32);
  for (std::size_t code = 0; code < 256; ++code) codes[code * 32] = static_cast<std::uint8_t>(code);
  const Scheme scheme{8, Scalar::kF32, Levels::kE4M3, false, 32};
  const StoredMatrix stored{256,
                            32,
                            {"FP8", scheme},
                            {memory_source(codes), 0, codes.size()},
                            float_matrix(1, Floats(256, 1)).data};
  const Floats out = product(rig, rig.load(stored), Floats(32, 1));
  EXPECT_EQ((Floats{out[1], out[7], out[8], out[0x38], out[0x7E], out[0xC1]}),
            (Floats{0x1p-9F, 0x7p-9F, 0x1p-6F, 1, 448, -2.25F}));
  const Floats expected = stored.read_floats();
  for (std::size_t code = 0; code < 256; ++code)
    EXPECT_TRUE(code % 128 == 127 ? std::isnan(out[code]) : out[code] == expected[code * 32]) << code;
}

class ListedExperts : public ExpertProvider {
 public:
  ListedExperts(std::vector<Mlp> experts, bool one_by_one)
      : experts_(std::move(experts)), one_by_one_(one_by_one) {}

  std::size_t count() const override { return experts_.size(); }
  std::size_t intermediate_size() const override { return experts_.front().gate->rows; }
  void provide(std::span<const std::size_t> wanted, const Consumer& consume) const override {
    if (!one_by_one_) return consume(wanted);
    for (auto expert = wanted.rbegin(); expert != wanted.rend(); ++expert) consume({&*expert, 1});
  }
  const Mlp& weights(std::size_t expert) const override { return experts_[expert]; }

 private:
  std::vector<Mlp> experts_;
  bool one_by_one_;
};

TEST_P(Matmul, ExpertsMatchThePlainTwinInWhateverOrderTheyArrive) {
  constexpr std::size_t kWidth = 64;
  constexpr std::size_t kExperts = 5;
  constexpr std::size_t kTokens = 110;
  std::vector<std::array<StoredMatrix, 3>> stored;
  for (std::size_t i = 0; i <= kExperts; ++i) {
    const bool plain = i == 1;  // and of a width that is not whole groups
    const std::size_t inner = plain ? 50 : 96;
    stored.push_back({random_matrix(*gguf_encoding(2), inner, kWidth, random),
                      random_matrix(*gguf_encoding(i % 2 == 0 ? 8 : 1), inner, kWidth, random),
                      random_matrix(*gguf_encoding(plain ? 30 : 7), kWidth, inner, random)});
  }
  const Floats in = normal(kTokens * kWidth);
  const Floats logits = normal(kTokens * kExperts);

  const auto run = [&](Rig rig, bool one_by_one, bool swap_gate_and_up = false) {
    std::vector<Mlp> experts;
    for (const auto& matrices : stored) {
      experts.push_back({rig.load(matrices[0]), rig.load(matrices[1]), rig.load(matrices[2])});
      if (swap_gate_and_up) std::swap(experts.back().gate, experts.back().up);
    }
    const Mlp shared = experts.back();
    experts.pop_back();
    const Routes routes{rig.output(kTokens, 3).holding<std::uint32_t>(), rig.output(kTokens, 3)};
    rig->route({.top_k = 3}, rig.tensor(kExperts, logits), rig.tensor(kExperts, {0, 0, -9, 0, 9}), routes);
    const Tensor out = rig.output(kTokens, kWidth);
    const ListedExperts provider(experts, one_by_one);
    rig->experts({&provider, routes, &shared, rig.tensor(kExperts, logits).columns(0, 1),
                  rig.tensor(kWidth, in), out});
    return rig.read(out);
  };
  const Floats expected = run(Rig("reference"), false);
  const Floats got = run(Rig(GetParam()), false);
  // Two roundings to 8 bits lie on the way, each by up to 1/254 of a group's largest value.
  const float tolerance =
      Rig(GetParam()).is_fast() ? largest_magnitude(expected) * 4 / 254 : float_tolerance(expected);
  EXPECT_LE(largest_difference(got, expected), tolerance);
  EXPECT_EQ(run(Rig(GetParam(), 3), true), got);
  EXPECT_GT(largest_difference(run(Rig(GetParam()), false, true), expected), 10 * tolerance);
}

INSTANTIATE_TEST_SUITE_P(Backends, Matmul, testing::ValuesIn(tuned_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
