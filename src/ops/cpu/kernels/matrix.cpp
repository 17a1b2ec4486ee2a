// Matmuls with integer codes, in the order of ops/arithmetic.h. A group of weights is unpacked once and the
// tokens stream past it, four at a time.
#include "ops/cpu/kernels/formats.h"
#include "ops/cpu/kernels/parts.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

void quantize(const float* values, std::size_t groups, Int8Block* blocks, std::size_t stride) {
  constexpr std::size_t kVectors = kGroup / kLanes;
  for (std::size_t group = 0; group < groups; ++group, values += kGroup) {
    Int8Block& block = blocks[group * stride];
    // Compared as integers, a NaN is larger than any number, so it cannot be missed.
    Ints magnitudes{};
    SLUICE_UNROLL for (std::size_t v = 0; v < kVectors; ++v) {
      magnitudes = larger(magnitudes, load<Ints>(values + v * kLanes) & 0x7FFFFFFF);
    }
    const auto [scale, factor] = Arithmetic::rounding_for(__builtin_bit_cast(float, largest_of(magnitudes)));
    if (factor == 0) {
      block = {};
      block.scale = block.scaled_sum = scale;
      continue;
    }
    Ints halves[2] = {};
    SLUICE_UNROLL for (std::size_t v = 0; v < kVectors; ++v) {
      const Ints codes = nearest_ints(load(values + v * kLanes) * factor);
      store_int8(codes, block.codes + v * kLanes);
      halves[2 * v / kVectors] += codes;
    }
    block.scale = scale;
    block.negated_half_sums[0] = -sum_of(halves[0]);
    block.negated_half_sums[1] = -sum_of(halves[1]);
    block.negated_sum = block.negated_half_sums[0] + block.negated_half_sums[1];
    block.scaled_sum = block.scale * static_cast<float>(-block.negated_sum);
  }
}

// Works like dots(), for codes(i, quad, slice) and the activations at bytes(i). The sums are [token][vector].
// If there are two slices, they must start at zero.
template <class F, std::size_t kCount, std::size_t kVectors, std::size_t kSums, class Codes, class Bytes>
[[gnu::always_inline]] inline void add_products(Ints (&sums)[kSums], Codes codes, Bytes bytes) {
  const auto activations = [&bytes](std::size_t i, std::size_t quad) {
    return repeat_quad(bytes(i) + 4 * quad);
  };
  const auto slice = [&](std::size_t index) {
    return [&codes, index](std::size_t i, std::size_t quad) {
      return F::kLowered ? codes(i, quad, index) ^ 0x80808080U : codes(i, quad, index);
    };
  };
#ifdef __ARM_FEATURE_MATMUL_INT8
  if constexpr (kSums % (2 * kVectors) == 0) {
    SLUICE_UNROLL for (std::size_t pair = 0; pair < kSums / 2; ++pair) {
      const std::size_t i = pair / kVectors * 2 * kVectors + pair % kVectors;
      dots_of_two_tokens<kCount>(
          sums[i], sums[i + kVectors], [&slice, i](std::size_t quad) { return slice(0)(i, quad); }, bytes(i),
          bytes(i + kVectors));
    }
    return;
  }
#endif
  if constexpr (F::kSlices == 1) {
    dots<F::kMaxCode, kCount>(sums, slice(0), activations);
  } else if constexpr (4 * kSums <= kRegisters) {  // both at once, so that they share their unpacking
    Ints both[2 * kSums] = {};
    dots<15, kCount>(
        both, [&](std::size_t i, std::size_t quad) { return codes(i / 2, quad, i % 2); },
        [&](std::size_t i, std::size_t quad) { return activations(i / 2, quad); });
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) sums[i] = both[2 * i] + (both[2 * i + 1] << 4);
  } else {
    dots<15, kCount>(sums, slice(1), activations);
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) sums[i] <<= 4;
    asm("" : : : "memory");  // reading the activations again is cheaper than keeping them
    dots<15, kCount>(sums, slice(0), activations);
  }
}

// Adds one group's share to the sums of kVectors vectors of rows for kTokens tokens. The weights are
// codes(vector, quad, slice) and factors(vector), and sums(token, vector) is where a sum is kept.
template <class F, std::size_t kVectors, std::size_t kTokens, class Codes, class Factors, class Sums>
[[gnu::always_inline]] inline void add_group(Codes codes, Factors factors, const Int8Block* x, Sums sums) {
  constexpr std::size_t kSums = kVectors * kTokens;
  constexpr std::size_t kPartQuads = kQuads / F::kParts;
  Floats unscaled[kSums] = {};
  // The lambdas copy `part`, since GCC does not unroll a loop whose counter has its address taken.
  SLUICE_UNROLL for (std::size_t part = 0; part < F::kParts; ++part) {
    const auto negated_sum = [x, part](std::size_t i) {
      Ints sum =
          repeat(F::kParts == 1 ? x[i / kVectors].negated_sum : x[i / kVectors].negated_half_sums[part]);
      pin(sum);  // otherwise it is processed as a scalar, and broadcast from a register
      return sum;
    };
    // Starting from the zero point's share saves an addition, where there are registers to hold it.
    constexpr bool kStartsCorrected = kRegisters > 16 && F::kDotZero != 0 && F::kSlices == 1;
    Ints whole[kSums];
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) whole[i] =
        kStartsCorrected ? negated_sum(i) * F::kDotZero : Ints{};
    add_products<F, kPartQuads, kVectors>(
        whole,
        [&codes, part](std::size_t i, std::size_t quad, std::size_t slice) {
          return codes(i % kVectors, part * kPartQuads + quad, slice);
        },
        [x, part](std::size_t i) { return x[i / kVectors].codes + 4 * part * kPartQuads; });

    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      const Int8Block& block = x[i / kVectors];
      const typename F::Factors& weight = factors(i % kVectors);
      float* at = sums(i / kVectors, i % kVectors);
      if constexpr (F::kDotZero != 0 && !kStartsCorrected) whole[i] += negated_sum(i) * F::kDotZero;
      if constexpr (F::kParts == 1) {
        const Floats sum =
            F::kHasOffset ? exact_fma(weight.offsets[0], repeat(block.scaled_sum), load(at)) : load(at);
        store(exact_fma(to_floats(whole[i]), weight.scales[0] * block.scale, sum), at);
      } else {
        unscaled[i] = part == 0 ? to_floats(whole[i]) * weight.scales[0]
                                : exact_fma(to_floats(whole[i]), weight.scales[1], unscaled[i]);
        if constexpr (F::kHasOffset)
          unscaled[i] = exact_fma(weight.offsets[part], to_floats(-negated_sum(i)), unscaled[i]);
        if (part == 1) store(exact_fma(unscaled[i], repeat(block.scale), load(at)), at);
      }
    }
  }
}

template <class F>
[[gnu::flatten]] void multiply_one(const Tile& tile, const Int8Block* x, float* __restrict out) {
  // Gathering entries leaves no registers for several vectors.
  constexpr std::size_t kVectors = F::kHasCodebook && kLanes < 16 ? 1 : kTileVectors;
  // Prefetch the start of each tile, which prefetch_near() skips.
  for (std::size_t i = 0; tile.first_col == 0 && i < tile.count; ++i)
    prefetch<kPrefetchBytes / kMaxTiles, 0, 2>(tile.bytes + i * tile.stride);
  const std::size_t distance = tile.prefetch_bytes;
  std::memset(out, 0, tile.count * kTileRows * sizeof(float));
  F::walk(tile, [&](const BlockScales& block, const std::uint8_t* group, std::size_t col, std::size_t index) {
    prefetch_near<F::kGroupBytes + 64>(group, distance);
    const typename F::Codes codes(group);
    SLUICE_KEEP_LOOP for (std::size_t first = 0; first < kTileVectors; first += kVectors) {
      add_group<F, kVectors, 1>([&, first](std::size_t v, std::size_t quad,
                                           std::size_t slice) { return codes.slice(first + v, quad, slice); },
                                [&, first](std::size_t v) { return F::factors(block, group, first + v); },
                                x + col / kGroup,
                                [&, first](std::size_t /*token*/, std::size_t v) {
                                  return out + index * kTileRows + (first + v) * kLanes;
                                });
    }
  });
}

template <class F>
[[gnu::flatten]] void multiply_many(const Tile& tile, const Int8Block* x, std::size_t tokens,
                                    TileSums& __restrict sums) {
  constexpr std::size_t kPair = 2;  // vectors of rows that share each broadcast of an activation
  std::memset(sums.values, 0, tokens * kTileRows * sizeof(float));
  x += tile.first_col / kGroup * tokens;
  F::walk(tile, [&](const BlockScales& block, const std::uint8_t* group, auto... /*place*/) {
    prefetch_far<F::kGroupBytes + 64>(group);
    const typename F::Codes packed(group);
    for (std::size_t first = 0; first < kTileVectors; first += kPair) {
      Words codes[kPair][kQuads][F::kSlices];
      typename F::Factors factors[kPair];
      SLUICE_UNROLL for (std::size_t v = 0; v < kPair; ++v) {
        factors[v] = F::factors(block, group, first + v);
        // Two quads at a time, so that no store comes between those that share an entry of a codebook.
        SLUICE_UNROLL for (std::size_t i = 0; i < kQuads / 2 * F::kSlices; ++i) {
          const std::size_t quad = i / F::kSlices * 2;
          const std::size_t slice = i % F::kSlices;
          const Words even = packed.slice(first + v, quad, slice);
          const Words odd = packed.slice(first + v, quad + 1, slice);
          codes[v][quad][slice] = even;
          codes[v][quad + 1][slice] = odd;
        }
      }
      in_runs(tokens, [&, first](std::size_t token, auto count) {
        // With few registers, the weights wait in the first-level cache.
        if constexpr (kRegisters <= 16) asm("" : "+m"(codes), "+m"(factors));
        // The factors go by reference: a copy of four vectors would be made in memory for each sum.
        add_group<F, kPair, count()>(
            [&](std::size_t v, std::size_t quad, std::size_t slice) { return codes[v][quad][slice]; },
            [&](std::size_t v) -> const typename F::Factors& { return factors[v]; }, x + token,
            [&](std::size_t i, std::size_t v) {
              return sums.values + (token + i) * kTileRows + (first + v) * kLanes;
            });
      });
    }
    x += tokens;
  });
}

void multiply_codes(const Tile& tile, Panel<Int8Block> panel, TileSums& sums) {
  with_format(tile.scheme, [&]<class F>(F /*format*/) {
    if (panel.tokens == 1) return multiply_one<F>(tile, panel.blocks, sums.values);
    multiply_many<F>(tile, panel.blocks, panel.tokens, sums);
  });
}

template <class F>
void widen_codes(const Tile& tile, std::size_t first_vector, std::size_t end_vector, float* out) {
  F::walk(tile, [&](const BlockScales& block, const std::uint8_t* bytes, auto... /*place*/) {
    const typename F::Codes packed(bytes);
    for (std::size_t v = first_vector; v < end_vector; ++v) {
      const typename F::Factors factors = F::factors(block, bytes, v);
      for (std::size_t quad = 0; quad < kQuads; ++quad) {
        Words codes = packed.slice(v, quad, 0);
        if constexpr (F::kSlices == 2) codes |= packed.slice(v, quad, 1) << 4;
        const std::size_t part = quad * F::kParts / kQuads;
        SLUICE_UNROLL for (std::size_t i = 0; i < 4; ++i) {
          const Floats levels = to_floats(Ints((codes >> (8 * i)) & 0xFFU) - F::kZero);
          store(levels * factors.scales[part] + factors.offsets[part],
                out + (4 * quad + i) * kTileRows + v * kLanes);
        }
      }
    }
    out += kGroup * kTileRows;
  });
}

void dequantize(const Tile& tile, std::size_t first_row, std::size_t rows, float* out) {
  if (!tile.scheme.is_integral()) return widen_floats(tile, out);
  with_format(tile.scheme, [&]<class F>(F /*format*/) {
    widen_codes<F>(tile, first_row / kLanes, ceil_div(first_row + rows, kLanes), out);
  });
}

[[gnu::flatten]] std::size_t multiply_bare(std::size_t rounds) {
  // Sixteen sums need 32 registers, and multiplying in pairs takes a second register for each.
  constexpr std::size_t kVectors = kLargestCode > 127 && kRegisters > 16 ? 4 : 2;
  constexpr std::size_t kTokens = 4;
  Words codes[kVectors][kQuads] = {};
  Int8Block x[kTokens] = {};
  Ints sums[kVectors * kTokens] = {};
  for (std::size_t round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(codes), "+m"(x));
    add_products<Format<Coding{4, Levels::kUnsigned}>, kQuads, kVectors>(
        sums,
        [&](std::size_t i, std::size_t quad, std::size_t /*slice*/) { return codes[i % kVectors][quad]; },
        [&](std::size_t i) { return +x[i / kVectors].codes; });
  }
  Ints total{};
  SLUICE_UNROLL for (const Ints sum : sums) total += sum;
  asm volatile("" : : "m"(total));
  return rounds * kVectors * kLanes * kTokens * kGroup;
}

}  // namespace

MatrixKernels matrix_kernels() {
  return {quantize, multiply_codes, multiply_floats, dequantize, multiply_bare};
}

}  // namespace sluice::cpu::SLUICE_ISA
