// Quantizes rows to bytes and outliers, and finds them in a page of the int8 KV cache.
#pragma once

#include "ops/cpu/kernels/attention.h"

namespace sluice::cpu::SLUICE_ISA {

inline constexpr float kLargestByte = 127;
inline constexpr std::uint32_t kSignBits = 0x80808080U;
inline constexpr std::uint32_t kDimMask = kMaxInt8Dim - 1;

// A line holds one quad, which is four dimensions, of kLineRows positions.
inline constexpr std::size_t kLineRows = 16;
inline constexpr std::size_t kLineBytes = 4 * kLineRows;
inline constexpr std::size_t kPageLines = kPageTokens / kLineRows;
inline constexpr std::size_t kPageQuads = kPageTokens / 4;

using Quad = std::uint32_t;

inline Words repeat_word(const Quad* at) { return load<Quad>(at) - Words{}; }

template <std::size_t... kLane>
Floats swap_neighbors(Floats values, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(values, values, (kLane ^ 1)...);
}

// Chooses the scale of a row's codes, and so which of its values are outliers. If kByPairs, the magnitude of
// a value includes that of its neighbor.
template <bool kByPairs>
class RowQuantizer {
 public:
  // The codes reach at least `min_share` of the largest magnitude.
  RowQuantizer(const float* values, std::size_t dim, float min_share) : values_(values), dim_(dim) {
    // Compared as integers, a NaN is larger than any number.
    Ints largest{};
    for (std::size_t i = 0; i < dim; i += kLanes) largest = larger(largest, Ints(magnitudes(i)));
    const auto top = __builtin_bit_cast(float, largest_of(largest));
    if (!(top < kInfinity && top > kNegligible)) {
      scale_ = top * 0;  // NaN unless finite
      dim_ = 0;
      return;
    }
    // The limit falls until the values above half of it are too many to be outliers. So a row of normal
    // values seldom has any.
    constexpr float kStep = 0.875F;
    limit_ = top;
    while (limit_ * kStep >= top * min_share && count_above(limit_ / 2) <= outlier_slots(dim))
      limit_ *= kStep;
    has_outliers_ = limit_ < top;
    scale_ = limit_ / kLargestByte;
    inverse_ = kLargestByte / limit_;
  }

  float scale() const { return scale_; }
  bool has_outliers() const { return has_outliers_; }
  bool is_outlier(std::size_t i) const { return __builtin_fabsf(values_[i]) > limit_; }
  // The codes of a vector of values from `first` on. Those of outliers exceed a byte.
  Ints codes(std::size_t first) const { return nearest_ints(vector_at(first) * inverse_); }
  Ints are_outliers(std::size_t first) const { return magnitudes(first) > limit_; }

 private:
  Floats vector_at(std::size_t i) const { return i < dim_ ? load_first(values_ + i, dim_ - i) : Floats{}; }

  Floats magnitudes(std::size_t i) const {
    const auto own = Floats(Words(vector_at(i)) & 0x7FFFFFFFU);
    return kByPairs ? own + swap_neighbors(own, std::make_index_sequence<kLanes>()) : own;
  }

  std::size_t count_above(float bound) const {
    Ints counts{};
    for (std::size_t i = 0; i < dim_; i += kLanes) counts -= magnitudes(i) > bound;
    return sum_of(counts) / (kByPairs ? 2 : 1);
  }

  const float* values_;
  std::size_t dim_;
  float limit_ = 0;
  float scale_ = 0;
  float inverse_ = 0;
  bool has_outliers_ = false;
};

// Stores a vector of byte codes as quads that lie `stride` apart, but no more than `most` of them.
inline void scatter_quads(Ints codes, Quad flipped_bits, std::size_t most, Quad* quads, std::size_t stride) {
  Quad packed[kLanes / 4];
  store_int8(codes, packed);
  for (std::size_t i = 0; i < smaller(most, kLanes / 4); ++i) quads[i * stride] = packed[i] ^ flipped_bits;
}

// One piece of all the rows in a page.
struct BytePiece {
  std::size_t dim;
  std::uint8_t* bytes;

  std::size_t quads() const { return dim / 4; }
  float* scales() const { return reinterpret_cast<float*>(bytes); }
  // A row's first quad. Its next lies a line further on.
  Quad* codes(std::size_t row) const {
    return reinterpret_cast<Quad*>(bytes) + kPageTokens + row / kLineRows * kLineRows * quads() +
           row % kLineRows;
  }
  Quad* outliers(std::size_t slot) const { return codes(kPageTokens) + slot * kPageTokens; }

  // Counts the slots that any row uses. An empty slot adds nothing, so other rows change no result.
  std::size_t used_slots() const {
    for (std::size_t slot = 0; slot < outlier_slots(dim); ++slot) {
      Ints any{};
      SLUICE_UNROLL for (std::size_t row = 0; row < kPageTokens; row += kLanes) any |=
          load<Ints>(outliers(slot) + row);
      if (largest_of(any & 0x7FFFFFFF) == 0) return slot;
    }
    return outlier_slots(dim);
  }

  void write(std::size_t row, const float* values) const {
    if (dim == 0) return;
    const RowQuantizer<false> rounding(values, dim, 0x1p-16F);
    scales()[row] = rounding.scale();
    for (std::size_t i = 0; i < dim; i += kLanes)
      scatter_quads(rounding.codes(i) & ~rounding.are_outliers(i), kSignBits, (dim - i) / 4,
                    codes(row) + i / 4 * kLineRows, kLineRows);
    std::size_t slot = 0;
    for (std::size_t i = 0; rounding.has_outliers() && i < dim; ++i) {
      if (rounding.is_outlier(i))
        outliers(slot++)[row] = (load<Quad>(values + i) & ~kDimMask) | static_cast<Quad>(i);
    }
    for (; slot < outlier_slots(dim); ++slot) outliers(slot)[row] = 0;
  }

  // Fetches the scales and the first outliers. The kernels fetch the codes a line at a time.
  void prefetch_rest() const {
    SLUICE_UNROLL for (std::size_t row = 0; row < kPageTokens; row += kLineRows) {
      __builtin_prefetch(scales() + row);
      __builtin_prefetch(outliers(0) + row);
      __builtin_prefetch(outliers(1) + row);
    }
  }
};

inline Floats outlier_value(const Quad* outlier) { return Floats(repeat_word(outlier) & ~kDimMask); }
inline std::size_t outlier_dim(const Quad* outlier) { return *outlier & kDimMask; }

}  // namespace sluice::cpu::SLUICE_ISA
