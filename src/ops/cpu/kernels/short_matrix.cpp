// Matmuls of plain float weights, computed in 16-bit integers, of which x86 multiplies twice as many at once.
// Each block of a row of weights or of activations has a scale from its largest magnitude. The weights are
// rounded on the way, once for a whole panel.
#include "ops/cpu/kernels/parts.h"
#include "ops/cpu/kernels/tiles.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

#ifdef __AVX2__
constexpr bool kAreShortsFaster = true;
#else
constexpr bool kAreShortsFaster = false;
#endif

constexpr std::size_t kBlockCols = Int16Block::kCols;
// Activations have the larger outliers, and so get more of the bits.
constexpr float kLargestWeight = 2047;
constexpr float kLargestActivation = 8191;
static_assert(kLargestWeight * kLargestActivation * kBlockCols < 0x1p31F);

// Compared as integers, a NaN is larger than any number, so it cannot be missed.
Ints magnitudes_of(Floats values) { return Ints(values) & 0x7FFFFFFF; }

// If the largest magnitude is not finite, the scale is NaN.
struct Rounder {
  Rounder(Ints magnitudes, float largest_code) {
    const auto largest = Floats(magnitudes);
    is_usable = (largest > 0x1p-100F) & (largest < kInfinity);
    scale = is_usable ? largest / largest_code : largest * 0;
    factor = largest_code / largest;
  }
  Ints codes(Floats values) const { return nearest_ints(values * factor) & is_usable; }

  Ints is_usable;
  Floats scale;
  Floats factor;
};

void quantize(const float* values, std::size_t count, Int16Block* blocks, std::size_t stride) {
  using LaneShorts = std::int16_t __attribute__((vector_size(2 * kLanes)));
  for (std::size_t first = 0; first < count; first += kBlockCols, blocks += stride) {
    const auto vector_at = [&](std::size_t col) {
      return first + col < count ? load_first(values + first + col, count - first - col) : Floats{};
    };
    Ints magnitudes{};
    for (std::size_t col = 0; col < kBlockCols; col += kLanes)
      magnitudes = larger(magnitudes, magnitudes_of(vector_at(col)));
    const Rounder rounder(repeat(largest_of(magnitudes)), kLargestActivation);
    blocks->scale = rounder.scale[0];
    for (std::size_t col = 0; col < kBlockCols; col += kLanes)
      store(__builtin_convertvector(rounder.codes(vector_at(col)), LaneShorts), blocks->codes + col);
  }
}

// The codes of one block of columns, with two neighboring columns in each lane.
struct WeightBlock {
  Words pairs[kBlockCols / 2][kTileVectors];
  Floats scales[kTileVectors];
};

template <Scalar kScalar>
void round_weights(const std::uint8_t* bytes, std::size_t cols, WeightBlock& block) {
  for (std::size_t v = 0; v < kTileVectors; ++v) {
    const auto column = [&](std::size_t col) { return load_scalars(kScalar, bytes, col * kTileVectors + v); };
    Ints magnitudes{};
    for (std::size_t col = 0; col < cols; col += 2)
      magnitudes = larger(magnitudes, larger(magnitudes_of(column(col)), magnitudes_of(column(col + 1))));
    const Rounder rounder(magnitudes, kLargestWeight);
    block.scales[v] = rounder.scale;
    for (std::size_t col = 0; col < cols; col += 2)
      block.pairs[col / 2][v] =
          (Words(rounder.codes(column(col))) & 0xFFFFU) | Words(rounder.codes(column(col + 1))) << 16;
  }
}

constexpr std::size_t kVectorsAtOnce = 2;
constexpr std::size_t kPairsAtOnce = 4;

template <std::size_t kTokens>
[[gnu::always_inline]] inline void add_block(const WeightBlock& block, std::size_t first_vector,
                                             std::size_t pairs, const Int16Block* tokens, float* out) {
  ShortSums sums[kTokens * kVectorsAtOnce] = {};
  const Words* weights = block.pairs[0] + first_vector;
  const auto* codes = reinterpret_cast<const std::uint8_t*>(tokens);
  SLUICE_KEEP_LOOP for (std::size_t left = pairs; left != 0; left -= kPairsAtOnce) {
    SLUICE_UNROLL for (std::size_t pair = 0; pair < kPairsAtOnce;
                       ++pair, weights += kTileVectors, codes += sizeof(std::uint32_t)) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kTokens * kVectorsAtOnce; ++i) {
        const Words activations =
            load<std::uint32_t>(codes + i / kVectorsAtOnce * sizeof(Int16Block)) - Words{};
        sums[i] = add_short_products(sums[i], weights[i % kVectorsAtOnce], activations);
      }
    }
  }
  SLUICE_UNROLL for (std::size_t i = 0; i < kTokens * kVectorsAtOnce; ++i) {
    const std::size_t vector = first_vector + i % kVectorsAtOnce;
    float* at = out + i / kVectorsAtOnce * kTileRows + vector * kLanes;
    store(
        fma(to_floats(total_of(sums[i])), block.scales[vector] * tokens[i / kVectorsAtOnce].scale, load(at)),
        at);
  }
}

void multiply(const Tile& tile, Panel<Int16Block> panel, TileSums& sums) {
  const Scalar scalar = tile.scheme.scalar;
  const auto round_block = scalar == Scalar::kF16    ? round_weights<Scalar::kF16>
                           : scalar == Scalar::kBF16 ? round_weights<Scalar::kBF16>
                                                     : round_weights<Scalar::kF32>;
  const std::size_t col_bytes = kTileRows * byte_size(scalar);
  std::memset(sums.values, 0, panel.tokens * kTileRows * sizeof(float));
  WeightBlock block;
  for (std::size_t first = 0; first < tile.cols; first += kBlockCols, panel.blocks += panel.tokens) {
    // A tile's columns are padded with zeros to whole groups.
    const std::size_t cols = round_up(smaller(kBlockCols, tile.cols - first), 2 * kPairsAtOnce);
    round_block(tile.bytes + first * col_bytes, cols, block);
    const std::uint8_t* ahead = tile.bytes + (first + kBlockCols) * col_bytes;
    in_runs<kHeldShortSums / kVectorsAtOnce>(panel.tokens, [&](std::size_t token, auto count) {
      // A full panel fetches two-byte weights a block ahead.
      prefetch<128 * count(), 0, 2>(ahead + 128 * token);
      SLUICE_KEEP_LOOP for (std::size_t v = 0; v < kTileVectors; v += kVectorsAtOnce)
          add_block<count()>(block, v, cols / 2, panel.blocks + token, sums.values + token * kTileRows);
    });
  }
}

}  // namespace

ShortMatrixKernels short_matrix_kernels() {
  return kAreShortsFaster ? ShortMatrixKernels{quantize, multiply} : ShortMatrixKernels{};
}

}  // namespace sluice::cpu::SLUICE_ISA
