// The two ways to multiply a group of a strip by a group of eight tokens. Four lanes stage one token's input
// in shared memory, as the tensor cores take it, and then a warp adds the product to its sums.
#pragma once

#include "ops/cuda/kernels/formats.cuh"

namespace sluice::cuda {

inline constexpr int kTileTokens = 8;

// A lane's part of one token's group: columns 4t to 4t + 3 of each half.
using Inputs = Vec<Vec<float, 4>, 2>;

// Multiplies in integers, as ops/arithmetic.h says.
template <class Coding>
struct IntegerProduct {
  using Format = Coding;
  using Operand = typename Format::Unpacked;
  static constexpr int kBatch = 4;  // groups that are staged together
  static constexpr int kHalves = Format::kHalves;

  struct Staged {
    Vec<Word, 2> codes[kLanes];
    // These arrays are indexed by pairs of tokens.
    Vec<float, 2> scales[kTileTokens / 2];
    Vec<float, 2> code_sums[kHalves][kTileTokens / 2];  // what the weights' offsets multiply
    Vec<int, 2> starts[kHalves][kTileTokens / 2];       // initial integer sums, which undo the zero point
  };

  // All lanes must call stage(). A non-finite value makes the scale NaN.
  static SLUICE_DEVICE void stage(const Weights& w, const Inputs& in, int token, bool is_live, Staged& to) {
    Word top = 0;
    SLUICE_UNROLL for (int i = 0; i < 8; ++i) top = max(top, magnitude_bits(in[i / 4][i % 4]));
    const auto [scale, factor] = Arithmetic::rounding_for(__uint_as_float(max_lanes<1, 4>(top)));
    Vec<Word, 2> codes = {};
    int sums[kHalves] = {};
    SLUICE_UNROLL for (int i = 0; i < 8; ++i) {
      const int code = __float2int_rn(in[i / 4][i % 4] * factor);
      codes[i / 4] |= (static_cast<Word>(code) & 0xFF) << 8 * (i % 4);
      sums[i / 4 % kHalves] += code;
    }
    SLUICE_UNROLL for (int half = 0; half < kHalves; ++half) sums[half] = sum_lanes<1, 4>(sums[half]);
    if (!is_live) return;
    to.codes[4 * token + lane() % 4] = codes;
    if (lane() % 4 != 0) return;
    to.scales[token / 2][token % 2] = scale;
    SLUICE_UNROLL for (int half = 0; half < kHalves; ++half) {
      const float sum = unbiased(kFloatBias + sums[half]);
      to.code_sums[half][token / 2][token % 2] = kHalves == 1 ? scale * sum : sum;
      to.starts[half][token / 2][token % 2] = kFloatBias - w.zero * sums[half];
    }
  }

  static SLUICE_DEVICE Operand prepare(const Weights& w, const Format& format) { return format.unpack(w); }

  static SLUICE_DEVICE void add(const Operand& weights, const Staged& in, Vec<float, 4>& sums) {
    const Vec<Word, 2> codes = in.codes[lane()];
    const Vec<float, 2> scales = in.scales[lane() % 4];
    Vec<float, 4> unscaled = {};
    SLUICE_UNROLL for (int half = 0; half < kHalves; ++half) {
      const Vec<int, 2> starts = in.starts[half][lane() % 4];
      const Vec<float, 2> code_sums = in.code_sums[half][lane() % 4];
      Vec<int, 4> dots = {starts[0], starts[1], starts[0], starts[1]};
      if constexpr (kHalves == 1) {
        mma_bytes(weights.codes, codes, dots);
      } else {
        mma_bytes({weights.codes[2 * half], weights.codes[2 * half + 1]}, codes[half], dots);
      }
      SLUICE_UNROLL for (int r = 0; r < 4; ++r) {
        const float dot = unbiased(dots[r]);
        const float scale = weights.scales[half][r / 2];
        const auto with_offset = [&](float sum) {
          return weights.has_offsets ? fmaf(weights.offsets[half][r / 2], code_sums[r % 2], sum) : sum;
        };
        if constexpr (kHalves == 1) {
          sums[r] = fmaf(dot, scale * scales[r % 2], with_offset(sums[r]));
        } else {
          unscaled[r] = with_offset(half == 0 ? dot * scale : fmaf(dot, scale, unscaled[r]));
          if (half == 1) sums[r] = fmaf(unscaled[r], scales[r % 2], sums[r]);
        }
      }
    }
  }
};

// Takes the input as kInputParts bf16 parts. The tensor cores truncate their sums where f32 would round, so
// their accumulator starts from zero for each group.
template <class Source, int kInputParts>
struct FloatProduct {
  using Format = Source;
  static constexpr int kBatch = kInputParts == 3 ? 1 : 2;

  struct Operand {
    Split<Format::kParts, 4> halves[2];
  };

  struct Staged {
    Split<kInputParts, 2> halves[2][kLanes];
  };

  static SLUICE_DEVICE void stage(const Weights& /*w*/, const Inputs& in, int token, bool is_live,
                                  Staged& to) {
    SLUICE_UNROLL for (int half = 0; half < 2; ++half) {
      Split<kInputParts, 2> split;
      split.set(0, in[half][0], in[half][1]);
      split.set(1, in[half][2], in[half][3]);
      if (is_live) to.halves[half][4 * token + lane() % 4] = split;
    }
  }

  static SLUICE_DEVICE Operand prepare(const Weights& w, const Format& format) {
    const Dequantized weights = format.dequantize(w);
    Operand operand;
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      operand.halves[quad / 2].set(quad % 2, weights[quad][0], weights[quad][1]);
      operand.halves[quad / 2].set(quad % 2 + 2, weights[quad][2], weights[quad][3]);
    }
    return operand;
  }

  static SLUICE_DEVICE void add(const Operand& weights, const Staged& in, Vec<float, 4>& sums) {
    Vec<float, 4> dots = {};
    SLUICE_UNROLL for (int half = 0; half < 2; ++half) {
      mma_split(weights.halves[half], in.halves[half][lane()], dots);
    }
    SLUICE_UNROLL for (int r = 0; r < 4; ++r) sums[r] += dots[r];
  }
};

// Calls action(product) with the matmul implementation that suits these weights.
template <class Action>
SLUICE_DEVICE void with_product(Form form, bool is_exact, Action action) {
  if (is_exact || form == Form::kF32) return action(FloatProduct<AnyFormat, 3>());
  with_format(form, [&](auto format) {
    using Format = decltype(format);
    if constexpr (Format::kIsIntegral) {
      action(IntegerProduct<Format>());
    } else if constexpr (Format::kParts < 3) {
      action(FloatProduct<Format, 2>());
    }
  });
}

}  // namespace sluice::cuda
