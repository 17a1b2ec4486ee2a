// Matmuls, computed in f32, with weights that are floats of 8, 16 or 32 bits.
#include "ops/cpu/kernels/parts.h"
#include "ops/cpu/kernels/tiles.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

// The number of columns that are held in registers, and summed before they join the total.
constexpr std::size_t kStep = 8;

// Many tokens take two vectors of rows at once, so that an activation is loaded once for two products. Where
// the registers cannot hold a step's weights too, those stay in the L1 cache, and serve more tokens.
constexpr std::size_t kVectorsAtOnce = 2;
constexpr bool kHoldsWeights = kRegisters >= 2 * kStep * kVectorsAtOnce;
constexpr std::size_t kTokensAtOnce = kHoldsWeights ? 4 : 6;

// Each reader gives one step of a tile, a vector of rows at a time.
template <Scalar kScalar>
class PlainStep {
 public:
  static constexpr std::size_t kBytes = kStep * kTileRows * byte_size(kScalar);
  static constexpr bool kScaled = false;

  explicit PlainStep(const std::uint8_t* bytes) : bytes_(bytes) {}
  Floats read(std::size_t col, std::size_t vector) const {
    return load_scalars(kScalar, bytes_, col * kTileVectors + vector);
  }

 private:
  const std::uint8_t* bytes_;
};

// Moved into the fields of an f16, an E4M3 is 256 times too small, subnormals included.
class Fp8Step {
 public:
  static constexpr std::size_t kBytes = kStep * kTileRows;
  static constexpr bool kScaled = true;

  explicit Fp8Step(const std::uint8_t* bytes) {
    SLUICE_UNROLL for (std::size_t at = 0; at < kBytes / 2; at += 2 * kLanes) {
      const auto pairs = load<Words>(bytes + 2 * at);
      std::uint16_t* even = halves_[at / kTileRows * 2] + at % kTileRows;
      store(Words(Shorts(pairs << 8) >> 1) & 0xBF80BF80U, even);
      store(Words(Shorts(pairs) >> 1) & 0xBF80BF80U, even + kTileRows);
    }
    asm("" : "+m"(halves_));  // widening from memory is cheaper than from half a register
  }
  Floats read(std::size_t col, std::size_t vector) const { return load_f16(halves_[col] + vector * kLanes); }

 private:
  alignas(64) std::uint16_t halves_[kStep][kTileRows];
};

// Calls visit(the step's bytes, the scales of the rows, its first column, index of the tile) for each
// step in turn.
template <class Step, class Visit>
[[gnu::always_inline]] inline void walk(const Tile& tile, Visit visit) {
  const std::size_t cols = tile.cols;
  const std::size_t count = tile.count;
  const std::size_t block = Step::kScaled ? tile.scheme.block : cols;
  const std::size_t stride = tile.stride;
  const std::uint8_t* at = tile.bytes;
  for (std::size_t first = 0; first < cols; first += block) {
    Floats scales[kMaxTiles][kTileVectors];
    SLUICE_KEEP_LOOP for (std::size_t i = 0; Step::kScaled && i < count; ++i) {
      load_tile_scalars(tile.scheme.scalar, at + i * stride, scales[i]);
      SLUICE_UNROLL for (Floats& scale : scales[i]) scale *= 256.0F;
    }
    at += Step::kScaled ? block_header_bytes(tile.scheme) : 0;
    for (std::size_t col = first; col < first + block; col += kStep, at += Step::kBytes) {
      SLUICE_KEEP_LOOP for (std::size_t i = 0; i < count; ++i) visit(at + i * stride, scales[i], col, i);
    }
  }
}

// Adds one step's share to the sums of kVectors vectors of rows for kTokens tokens.
template <class Step, std::size_t kVectors, std::size_t kTokens, class Weights>
[[gnu::always_inline]] inline void add_step(Weights weights, const Floats* scales, const float* x,
                                            float* sums) {
  Floats parts[kVectors * kTokens];
  SLUICE_UNROLL for (std::size_t col = 0; col < kStep; ++col) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kVectors * kTokens; ++i) {
      const Floats weight = weights(col, i % kVectors);
      const Floats value = repeat(x[i / kVectors * kGroup + col]);
      parts[i] = col == 0 ? weight * value : fma(weight, value, parts[i]);
      pin(parts[i]);
    }
  }
  SLUICE_UNROLL for (std::size_t i = 0; i < kVectors * kTokens; ++i) {
    float* at = sums + i / kVectors * kTileRows + i % kVectors * kLanes;
    store(Step::kScaled ? fma(parts[i], scales[i % kVectors], load(at)) : load(at) + parts[i], at);
  }
}

template <class Step>
[[gnu::flatten]] void multiply_one(const Tile& tile, const float* x, float* __restrict out) {
  const std::size_t distance = tile.prefetch_bytes;
  walk<Step>(
      tile, [&](const std::uint8_t* bytes, const Floats* scales, std::size_t first_col, std::size_t index) {
        prefetch_near<Step::kBytes>(bytes, distance);
        const Step step(bytes);
        add_step<Step, kTileVectors, 1>([&](std::size_t col, std::size_t v) { return step.read(col, v); },
                                        scales, x + first_col, out + index * kTileRows);
      });
}

template <class Step>
[[gnu::flatten]] void multiply_many(const Tile& tile, Panel<FloatBlock> panel, TileSums& __restrict sums) {
  walk<Step>(tile, [&](const std::uint8_t* bytes, const Floats* scales, std::size_t first_col,
                       std::size_t /*index*/) {
    prefetch_far<Step::kBytes>(bytes);
    const Step step(bytes);
    const FloatBlock* x = panel.blocks + first_col / kGroup * panel.tokens;
    for (std::size_t first = 0; first < kTileVectors; first += kVectorsAtOnce) {
      Floats weights[kStep][kVectorsAtOnce];
      SLUICE_UNROLL for (std::size_t i = 0; i < kStep * kVectorsAtOnce; ++i)
          weights[i / kVectorsAtOnce][i % kVectorsAtOnce] =
              step.read(i / kVectorsAtOnce, first + i % kVectorsAtOnce);
      in_runs<kTokensAtOnce>(panel.tokens, [&](std::size_t token, auto count) {
        const float* values = x[token].values + first_col % kGroup;
        // Otherwise the compiler keeps an address for every activation, and copies of the weights, on the
        // stack.
        if constexpr (!kHoldsWeights) asm("" : "+m"(weights), "+r"(values));
        add_step<Step, kVectorsAtOnce, count()>(
            [&](std::size_t col, std::size_t v) { return weights[col][v]; }, scales + first, values,
            sums.values + token * kTileRows + first * kLanes);
      });
    }
  });
}

template <class Action>
void with_step(const Scheme& scheme, Action action) {
  if (!scheme.is_plain()) return action(std::type_identity<Fp8Step>());
  if (scheme.scalar == Scalar::kBF16) return action(std::type_identity<PlainStep<Scalar::kBF16>>());
  if (scheme.scalar == Scalar::kF16) return action(std::type_identity<PlainStep<Scalar::kF16>>());
  action(std::type_identity<PlainStep<Scalar::kF32>>());
}

}  // namespace

void multiply_floats(const Tile& tile, Panel<FloatBlock> panel, TileSums& sums) {
  std::memset(sums.values, 0, panel.tokens * tile.count * kTileRows * sizeof(float));
  with_step(tile.scheme, [&]<class Step>(std::type_identity<Step> /*step*/) {
    if (panel.tokens == 1) return multiply_one<Step>(tile, panel.blocks->values, sums.values);
    multiply_many<Step>(tile, panel, sums);
  });
}

void widen_floats(const Tile& tile, float* out) {
  with_step(tile.scheme, [&]<class Step>(std::type_identity<Step> /*step*/) {
    walk<Step>(tile, [&](const std::uint8_t* bytes, const Floats* scales, std::size_t first_col,
                         std::size_t /*index*/) {
      const Step step(bytes);
      for (std::size_t i = 0; i < smaller(kStep, tile.cols - first_col) * kTileVectors; ++i) {
        const Floats weight = step.read(i / kTileVectors, i % kTileVectors);
        store(Step::kScaled ? weight * scales[i % kTileVectors] : weight,
              out + first_col * kTileRows + i * kLanes);
      }
    });
  });
}

}  // namespace sluice::cpu::SLUICE_ISA
