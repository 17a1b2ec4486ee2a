// Unpacks a group of a strip, for one lane. See layout.h. Fetching is separate from unpacking, so that the
// reads of several groups can be in flight.
#pragma once

#include "ops/cuda/kernels/codes.cuh"

namespace sluice::cuda {

// A lane's weights, [quad][4].
using Dequantized = Vec<Vec<float, 4>, 4>;

// The bias for converting an integer by adding it to a float's last bits. That is exact below 2^22, and
// quicker than the conversion instruction.
inline constexpr int kFloatBias = 0x4B400000;
SLUICE_DEVICE float unbiased(int biased) { return __int_as_float(biased) - 0x1.8p23F; }

SLUICE_DEVICE int byte_of(Word word, int index) { return static_cast<int>(word >> 8 * index & 0xFF); }

// The scalars of a lane's two rows.
struct ScalarPair {
  SLUICE_DEVICE void fetch(const Weights& w, const std::uint8_t* scalars, int row) {
    const std::uint8_t* own = scalars + row * w.scalar_bytes;
    first = w.scalar == Scalar::kE8M0 ? load<std::uint16_t>(own) : load<Word>(own);
    if (w.scalar == Scalar::kF32) second = load<Word>(own + sizeof(Word));
  }

  SLUICE_DEVICE Vec<float, 2> values(Scalar scalar) const {
    if (scalar == Scalar::kF16) return {widen_f16(first), widen_f16(first >> 16)};
    if (scalar == Scalar::kBF16) return {__uint_as_float(first << 16), __uint_as_float(first & 0xFFFF0000)};
    if (scalar == Scalar::kF32) return {__uint_as_float(first), __uint_as_float(second)};
    const auto power = [](int code) { return code == 255 ? not_a_number() : __int_as_float(code << 23); };
    return {power(byte_of(first, 0)), power(byte_of(first, 1))};
  }

  Word first = 0;
  Word second = 0;
};

// Moved into the fields of an f16, an E4M3 is 256 times too small, subnormals included.
SLUICE_DEVICE float e4m3_level(Word code) { return widen_f16((code & 0x80) << 8 | (code & 0x7F) << 7) * 256; }

// Codes with scales. The rest of the scheme is left to run time.
template <class Codes, int kHalfCount = 1>
class Coded {
 public:
  static constexpr bool kIsIntegral = true;
  static constexpr int kHalves = kHalfCount;

  // weight = scale * (code - zero) + offset
  struct Unpacked {
    Vec<Word, 4> codes;
    Vec<float, 2> scales[kHalves];  // by half and row
    Vec<float, 2> offsets[kHalves];
    bool has_offsets;
  };

  SLUICE_DEVICE void fetch(const Weights& w, Strip strip, int group) {
    const Place place = place_of(w, group);
    const std::uint8_t* at = strip.tile + place.group;
    codes_.fetch(w, at, strip.row);
    if (has_sub_scales(w)) sub_scales_ = fetch_factors(w, at, strip.row);
    if (has_sub_scales(w) && has_offset(w))
      sub_offsets_ = fetch_factors(w, at + w.sub_scale_bytes, strip.row);

    const std::uint8_t* header = strip.tile + place.header;
    scales_.fetch(w, header, strip.row);
    if (!has_offset(w)) return;
    const std::uint8_t* offsets = header + kTileRows * w.scalar_bytes;
    if (has_zero_point(w)) {
      offsets_.first = load<std::uint16_t>(offsets + strip.row);
    } else {
      offsets_.fetch(w, offsets, strip.row);
    }
  }

  SLUICE_DEVICE Unpacked unpack(const Weights& w) const {
    Unpacked result;
    result.codes = codes_.unpack(w);
    result.has_offsets = has_offset(w);
    const Vec<float, 2> scales = scales_.values(w.scalar);
    Vec<float, 2> offsets = {};
    if (has_offset(w)) {
      const auto from_zero_point = [&](int row) {
        return -scales[row] * unbiased(kFloatBias + byte_of(offsets_.first, row));
      };
      offsets = has_zero_point(w) ? Vec<float, 2>{from_zero_point(0), from_zero_point(1)}
                                  : offsets_.values(w.scalar);
    }
    SLUICE_UNROLL for (int i = 0; i < 2 * kHalves; ++i) {
      float& scale = result.scales[i / 2][i % 2] = scales[i % 2];
      float& offset = result.offsets[i / 2][i % 2] = offsets[i % 2];
      if constexpr (kHasTable) scale *= level_table(w).unit;
      if (!has_sub_scales(w)) continue;
      scale *= factor(byte_of(sub_scales_, i));
      if constexpr (!kHasTable) offset *= factor(byte_of(sub_offsets_, i));
    }
    return result;
  }

  SLUICE_DEVICE Dequantized dequantize(const Weights& w) const {
    const Unpacked parts = unpack(w);
    Dequantized result;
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
  static constexpr bool kHasCodebook = std::is_same_v<Codes, CodebookCodes>;
  static constexpr bool kHasTable = kHasCodebook || std::is_same_v<Codes, TableCodes>;

  // A feature that no coding of this form has is ruled out at compile time, and costs no code or registers.
  static SLUICE_DEVICE bool has_offset(const Weights& w) {
    return !kHasTable && (kHalves == 1 || std::is_same_v<Codes, NarrowCodes>)&&w.has_offset;
  }
  static SLUICE_DEVICE bool has_zero_point(const Weights& w) { return kHalves == 1 && w.has_zero_point; }
  static SLUICE_DEVICE bool has_sub_scales(const Weights& w) {
    return kHalves == 2 || kHasCodebook || w.sub_scale_bytes != 0;
  }

  // The sub-scales or sub-offsets of a lane, a byte for each half and row. They are stored in 4 or 8 bits.
  static SLUICE_DEVICE Word fetch_factors(const Weights& w, const std::uint8_t* array, int row) {
    const int bits = 8 * w.sub_scale_bytes / (kHalves * kTileRows);
    Word factors = 0;
    SLUICE_UNROLL for (int half = 0; half < kHalves; ++half) {
      const int index = half * kTileRows + row;
      const Word pair = load<std::uint16_t>(array + (index & (w.sub_scale_bytes - 1)));
      factors |= (pair >> (index < w.sub_scale_bytes ? 0 : 4) & byte_mask(bits)) << 16 * half;
    }
    return factors;
  }

  static SLUICE_DEVICE float factor(int stored) {
    if (kHasCodebook) return unbiased(kFloatBias + 2 * stored + 1);
    if (kHasTable && kHalves == 2) return e4m3_level(stored);  // NVFP4
    return unbiased(kFloatBias + static_cast<std::int8_t>(stored));
  }

  Codes codes_;
  Word sub_scales_ = 0;
  Word sub_offsets_ = 0;
  ScalarPair scales_;
  ScalarPair offsets_;
};

// A block with a NaN among its codes has NaN for its scale.
class Fp8 {
 public:
  static constexpr bool kIsIntegral = false;
  static constexpr int kParts = 2;  // the bf16 parts that a weight needs unless it must be exact

  SLUICE_DEVICE void fetch(const Weights& w, Strip strip, int group) {
    const Place place = place_of(w, group);
    SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
      const int pair = 2 * quad_of(i / 2) + i % 2;
      pairs_[i] = load<Word>(strip.tile + place.group + 2 * (pair * kTileRows + strip.row));
    }
    scales_.fetch(w, strip.tile + place.header, strip.row);
  }

  SLUICE_DEVICE Dequantized dequantize(const Weights& w) const {
    const Vec<float, 2> scales = scales_.values(w.scalar);
    Dequantized result;
    SLUICE_UNROLL for (int quad = 0; quad < 4; ++quad) {
      SLUICE_UNROLL for (int i = 0; i < 4; ++i) {
        const int code = byte_of(pairs_[quad / 2 * 2 + i / 2], quad % 2 * 2 + i % 2);
        result[quad][i] = e4m3_level(code) * scales[quad % 2];
      }
    }
    return result;
  }

 private:
  Word pairs_[4];  // two columns of both rows in each
  ScalarPair scales_;
};

template <Scalar kScalar>
class Plain {
 public:
  static constexpr bool kIsIntegral = false;
  static constexpr int kParts = kScalar == Scalar::kBF16 ? 1 : kScalar == Scalar::kF16 ? 2 : 3;

  SLUICE_DEVICE void fetch(const Weights& w, Strip strip, int group) {
    SLUICE_UNROLL for (int i = 0; i < 8; ++i) {
      const int first = (4 * quad_of(i / 4) + i % 4) * kTileRows + strip.row;
      columns_[i] = load<Column>(strip.tile + group * w.group_bytes + first * (sizeof(Column) / 2));
    }
  }

  SLUICE_DEVICE Dequantized dequantize(const Weights& /*w*/) const {
    Dequantized result;
    SLUICE_UNROLL for (int i = 0; i < 8; ++i) {
      const Vec<float, 2> rows = ScalarPair{columns_[i][0], columns_[i][kWords - 1]}.values(kScalar);
      SLUICE_UNROLL for (int row = 0; row < 2; ++row) result[i / 4 * 2 + row][i % 4] = rows[row];
    }
    return result;
  }

 private:
  static constexpr int kWords = kScalar == Scalar::kF32 ? 2 : 1;
  using Column = Vec<Word, kWords>;  // of both rows

  Column columns_[8];
};

// Calls action(format) with an empty object of the form's class.
template <class Action>
SLUICE_DEVICE void with_format(Form form, Action action) {
  // clang-format off
  switch (form) {
    case Form::kNarrow: return action(Coded<NarrowCodes>());
    case Form::kNarrowHalves: return action(Coded<NarrowCodes, 2>());
    case Form::kThreeBit: return action(Coded<ThreeBitCodes>());
    case Form::kThreeBitHalves: return action(Coded<ThreeBitCodes, 2>());
    case Form::kSplit: return action(Coded<SplitCodes>());
    case Form::kSplitHalves: return action(Coded<SplitCodes, 2>());
    case Form::kBytes: return action(Coded<ByteCodes>());
    case Form::kTernary: return action(Coded<TernaryCodes>());
    case Form::kTable: return action(Coded<TableCodes>());
    case Form::kTableHalves: return action(Coded<TableCodes, 2>());
    case Form::kCodebook: return action(Coded<CodebookCodes>());
    case Form::kCodebookHalves: return action(Coded<CodebookCodes, 2>());
    case Form::kFp8: return action(Fp8());
    case Form::kF16: return action(Plain<Scalar::kF16>());
    case Form::kBF16: return action(Plain<Scalar::kBF16>());
    case Form::kF32: return action(Plain<Scalar::kF32>());
  }
  // clang-format on
}

// Decodes any form exactly, for uses that need not be fast. It fetches late, which saves registers.
class AnyFormat {
 public:
  static constexpr int kParts = 3;

  SLUICE_DEVICE void fetch(const Weights& /*w*/, Strip strip, int group) {
    strip_ = strip;
    group_ = group;
  }

  SLUICE_DEVICE Dequantized dequantize(const Weights& w) const {
    Dequantized weights = {};
    with_format(w.form, [&](auto format) {
      format.fetch(w, strip_, group_);
      weights = format.dequantize(w);
    });
    return weights;
  }

 private:
  Strip strip_;
  int group_ = 0;
};

}  // namespace sluice::cuda
