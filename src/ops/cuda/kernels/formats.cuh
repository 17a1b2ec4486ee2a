// Takes a group of a tile apart, for one lane. See layout.h. Fetching is apart from unpacking, so that the
// reads of several groups can be in flight.
#pragma once

#include "ops/cuda/kernels/common.cuh"

namespace sluice::cuda {

// A lane's weights, [quad][4].
using Widened = Vec<Vec<float, 4>, 4>;

// Exact below 2^22, and quicker than the conversion: the integer is added to a float's last bits.
inline constexpr int kFloatBias = 0x4B400000;
SLUICE_DEVICE float unbiased(int biased) { return __int_as_float(biased) - 0x1.8p23F; }

SLUICE_DEVICE int byte_of(Word word, int index) { return static_cast<int>(word >> 8 * index & 0xFF); }

// The scalars of a lane's two rows.
struct ScalarPair {
  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* scalars) {
    const std::uint8_t* own = scalars + lane() / 4 * 2 * w.scalar_bytes;
    first = w.scalar == Scalar::kE8M0 ? load<std::uint16_t>(own) : load<Word>(own);
    if (w.scalar == Scalar::kF32) second = load<Word>(own + sizeof(Word));
  }

  SLUICE_DEVICE Vec<float, 2> values(Scalar scalar) const {
    if (scalar == Scalar::kF16) return {widen_f16(first), widen_f16(first >> 16)};
    if (scalar == Scalar::kBF16) return {__uint_as_float(first << 16), __uint_as_float(first & 0xFFFF0000)};
    if (scalar == Scalar::kF32) return {__uint_as_float(first), __uint_as_float(second)};
    const auto power = [](int code) {
      return code == 255 ? not_a_number() : __int_as_float(code == 0 ? 1 << 22 : code << 23);
    };
    return {power(byte_of(first, 0)), power(byte_of(first, 1))};
  }

  Word first = 0;
  Word second = 0;
};

// Four levels of a table, each plus 128.
constexpr Word table_word(const std::array<std::int8_t, 16>& levels, std::size_t index) {
  Word word = 0;
  for (std::size_t i = 0; i < 4; ++i) word |= static_cast<Word>(levels[4 * index + i] + 128) << 8 * i;
  return word;
}

template <std::size_t kIndex>
inline constexpr Word kE2M1Word = table_word(kDoubledE2M1Levels, kIndex);
template <std::size_t kIndex>
inline constexpr Word kNonLinearWord = table_word(kNonLinearLevels, kIndex);

// Only E2M1 has scales that are powers of two.
SLUICE_DEVICE Word look_up(const Weights& w, Word codes) {
  const bool is_e2m1 = w.scalar == Scalar::kE8M0;
  const Word nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
  const Word low = __byte_perm(is_e2m1 ? kE2M1Word<0> : kNonLinearWord<0>,
                               is_e2m1 ? kE2M1Word<1> : kNonLinearWord<1>, nibbles & 0x7777);
  const Word high = __byte_perm(is_e2m1 ? kE2M1Word<2> : kNonLinearWord<2>,
                                is_e2m1 ? kE2M1Word<3> : kNonLinearWord<3>, nibbles & 0x7777);
  return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

// Codes with scales. The rest of the scheme is left to run time.
template <int kBits, int kHalfCount = 1, bool kHasTable = false>
class Coded {
 public:
  static constexpr bool kIsIntegral = true;
  static constexpr int kHalves = kHalfCount;

  // weight = scale * (code - zero) + offset
  struct Unpacked {
    Vec<Word, 4> codes;
    Vec<float, 2> scales[kHalves];  // by half and row
    Vec<float, 2> offsets[kHalves];
  };

  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* tile, int group) {
    using Subs = std::conditional_t<kHalves == 2, Word, std::uint16_t>;
    using High = std::conditional_t<kHigh == 2, Word, std::uint16_t>;
    const std::uint8_t* at = tile + group * w.group_bytes;
    low_ = load<decltype(low_)>(at + lane() * sizeof(low_));
    if constexpr (kHigh != 0) high_ = load<High>(at + field_bytes(kLow) + lane() * sizeof(High));
    const std::uint8_t* subs = at + field_bytes(kBits) + lane() / 4 * sizeof(Subs);
    if (w.has_sub_scales) sub_scales_ = load<Subs>(subs);
    if (w.has_sub_scales && w.has_offset) sub_offsets_ = load<Subs>(subs + 8 * sizeof(Subs));

    const int bytes = kTileRows * w.scalar_bytes;
    const auto block = static_cast<int>(__umulhi(2 * group, w.block_reciprocal));
    const std::uint8_t* header = tile + w.groups * w.group_bytes + block * (w.has_offset ? 2 * bytes : bytes);
    scales_.fetch(w, header);
    if (w.has_offset) offsets_.fetch(w, header + bytes);
  }

  SLUICE_DEVICE Unpacked unpack(const Weights& w) const {
    Unpacked result;
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      Word codes = field<kLow>(low_[quad * kLow / 8], quad);
      if constexpr (kHigh != 0) codes |= field<kHigh>(kHigh == 1 ? high_ | high_ << 12 : high_, quad) << kLow;
      result.codes[quad] = kHasTable ? look_up(w, codes) : codes;
    }
    const Vec<float, 2> scales = scales_.values(w.scalar);
    const Vec<float, 2> offsets = w.has_offset ? offsets_.values(w.scalar) : Vec<float, 2>{};
    SLUICE_UNROLL for (int i = 0; i < 2 * kHalves; ++i) {
      float& scale = result.scales[i / 2][i % 2] = scales[i % 2];
      float& offset = result.offsets[i / 2][i % 2] = offsets[i % 2];
      if (kHasTable && w.scalar == Scalar::kE8M0) scale *= 0.5F;
      if (!w.has_sub_scales) continue;
      scale *= unbiased(kFloatBias + static_cast<std::int8_t>(byte_of(sub_scales_, i)));
      offset *= unbiased(kFloatBias + static_cast<std::int8_t>(byte_of(sub_offsets_, i)));
    }
    return result;
  }

  SLUICE_DEVICE Widened widen(const Weights& w) const {
    const Unpacked parts = unpack(w);
    Widened result;
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      const int half = quad / 2 % kHalves;
      SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
        const float level = unbiased(kFloatBias - w.zero + byte_of(parts.codes[quad], i));
        result[quad][i] = parts.scales[half][quad % 2] * level + parts.offsets[half][quad % 2];
      }
    }
    return result;
  }

 private:
  static constexpr int kLow = low_field_bits(kBits);
  static constexpr int kHigh = kBits - kLow;

  template <int kWidth>
  static SLUICE_DEVICE Word field(Word word, int quad) {
    return word >> quad * kWidth % 8 & 0x01010101U * ((1U << kWidth) - 1);
  }

  Vec<Word, kLow / 2> low_;
  Word high_ = 0;
  Word sub_scales_ = 0;
  Word sub_offsets_ = 0;
  ScalarPair scales_;
  ScalarPair offsets_;
};

class Fp8 {
 public:
  static constexpr bool kIsIntegral = false;
  static constexpr int kParts = 2;  // of bf16, that a weight needs unless it is to be exact

  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* tile, int group) {
    coded_.fetch(w, tile, group);
  }

  SLUICE_DEVICE Widened widen(const Weights& w) const {
    const Coded<8>::Unpacked parts = coded_.unpack(w);
    Widened result;
    SLUICE_UNROLL for (int i = 0; i < 16; ++i) {
      const auto code = static_cast<Word>(byte_of(parts.codes[i / 4], i % 4));
      const float level = __uint_as_float((code & 0x80) << 24 | (code & 0x7F) << 20) * 0x1p120F;
      result[i / 4][i % 4] = (code & 0x7F) == 0x7F ? not_a_number() : level * parts.scales[0][i / 4 % 2];
    }
    return result;
  }

 private:
  Coded<8> coded_;
};

template <Scalar kScalar>
class Plain {
 public:
  static constexpr bool kIsIntegral = false;
  static constexpr int kParts = kScalar == Scalar::kBF16 ? 1 : kScalar == Scalar::kF16 ? 2 : 3;

  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* tile, int group) {
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      quads_[quad] = load<Quad>(tile + group * w.group_bytes + (quad * kLanes + lane()) * sizeof(Quad));
    }
  }

  SLUICE_DEVICE Widened widen(const Weights& /*w*/) const {
    Widened result;
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
        if constexpr (kScalar == Scalar::kF32) {
          result[quad][i] = __uint_as_float(quads_[quad][i]);
        } else {
          result[quad][i] = ScalarPair{quads_[quad][i / 2]}.values(kScalar)[i % 2];
        }
      }
    }
    return result;
  }

 private:
  using Quad = Vec<Word, kScalar == Scalar::kF32 ? 4 : 2>;

  Quad quads_[4];
};

// Calls action(format) with an empty object of the form's class.
template <class Action>
SLUICE_DEVICE void with_format(Form form, Action action) {
  // clang-format off
  switch (form) {
    case Form::kBits2: return action(Coded<2>());
    case Form::kBits3: return action(Coded<3>());
    case Form::kBits4: return action(Coded<4>());
    case Form::kBits5: return action(Coded<5>());
    case Form::kBits6: return action(Coded<6>());
    case Form::kBits8: return action(Coded<8>());
    case Form::kHalves2: return action(Coded<2, 2>());
    case Form::kHalves3: return action(Coded<3, 2>());
    case Form::kHalves6: return action(Coded<6, 2>());
    case Form::kTable: return action(Coded<4, 1, true>());
    case Form::kFp8: return action(Fp8());
    case Form::kF16: return action(Plain<Scalar::kF16>());
    case Form::kBF16: return action(Plain<Scalar::kBF16>());
    case Form::kF32: return action(Plain<Scalar::kF32>());
  }
  // clang-format on
}

// Any form, exactly, for the uses that need not be quick.
class AnyFormat {
 public:
  static constexpr int kParts = 3;

  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* tile, int group) {
    with_format(w.form, [&](auto format) {
      format.fetch(w, tile, group);
      weights_ = format.widen(w);
    });
  }

  SLUICE_DEVICE Widened widen(const Weights& /*w*/) const { return weights_; }

 private:
  Widened weights_;
};

}  // namespace sluice::cuda
