// Transposition with the 16-byte vectors that every processor has.
#pragma once

#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "base/numeric.h"

namespace sluice::packed {

using Words = std::uint32_t __attribute__((vector_size(16)));

// A square matrix of kWidth-byte elements, with one vector per row.
template <std::size_t kWidth>
using Square = std::array<Words, sizeof(Words) / kWidth>;

// Interleaves the elements of the low (kHalf = 0) or high halves of `a` and `b`.
template <std::size_t kWidth, std::size_t kHalf, std::size_t... kByte>
Words interleave(Words a, Words b, std::index_sequence<kByte...> /*bytes*/) {
  using Bytes = std::uint8_t __attribute__((vector_size(16)));
  return reinterpret_cast<Words>(__builtin_shufflevector(
      reinterpret_cast<Bytes>(a), reinterpret_cast<Bytes>(b),
      (kByte / kWidth % 2 * 16 + kHalf * 8 + kByte / kWidth / 2 * kWidth + kByte % kWidth)...));
}

template <std::size_t kWidth>
[[gnu::always_inline]] inline Square<kWidth> transposed(Square<kWidth> square) {
  constexpr std::size_t kSide = sizeof(Words) / kWidth;
  constexpr int kRounds = std::countr_zero(kSide);
#pragma GCC unroll 4
  for (int round = 0; round < kRounds; ++round) {
    const Square<kWidth> last = square;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kSide / 2; ++i) {
      square[2 * i] = interleave<kWidth, 0>(last[i], last[i + kSide / 2], std::make_index_sequence<16>());
      square[2 * i + 1] = interleave<kWidth, 1>(last[i], last[i + kSide / 2], std::make_index_sequence<16>());
    }
  }
  return square;
}

// Loads 16 bytes from each of `rows` rows and returns them transposed. Any further rows count as zeros.
template <std::size_t kWidth>
[[gnu::always_inline]] inline Square<kWidth> load_columns(const std::uint8_t* first, std::size_t stride,
                                                          std::size_t rows) {
  constexpr std::size_t kSide = sizeof(Words) / kWidth;
  Square<kWidth> square;
#pragma GCC unroll 16
  for (std::size_t row = 0; row < kSide; ++row)
    square[row] = row < rows ? load_unaligned<Words>(first + row * stride) : Words{};
  return transposed<kWidth>(square);
}

// Writes column i of `in`, [rows][places.size()], to out + places[i]. It may add zeros up to a whole vector.
template <std::size_t kWidth>
void transpose(const std::uint8_t* in, std::size_t rows, std::span<const std::size_t> places,
               std::uint8_t* out) {
  constexpr std::size_t kSide = sizeof(Words) / kWidth;
  const std::size_t stride = places.size() * kWidth;
  if (places.size() < kSide) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (std::size_t row = 0; row < rows; ++row)
        std::memcpy(out + places[i] + row * kWidth, in + row * stride + i * kWidth, kWidth);
    }
    return;
  }
  for (std::size_t next = 0; next < places.size(); next += kSide) {
    const std::size_t first = std::min(next, places.size() - kSide);  // the last square may overlap
    for (std::size_t row = 0; row < rows; row += kSide) {
      const Square<kWidth> columns =
          load_columns<kWidth>(in + row * stride + first * kWidth, stride, rows - row);
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kSide; ++i)
        std::memcpy(out + places[first + i] + row * kWidth, &columns[i], sizeof(Words));
    }
  }
}

}  // namespace sluice::packed
