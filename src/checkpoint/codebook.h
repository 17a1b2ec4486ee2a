// The codebooks of GGUF's IQ1, IQ2 and IQ3 types.
#pragma once

#include "checkpoint/codebook_entries.h"
#include "checkpoint/encoding.h"

namespace sluice {

// An entry has a nibble for each of its weights: weight i is in byte i % 4, and from the fifth on in the
// upper half. A weight's level is unit * levels[nibble], where a negative sign adds kSignBit to the nibble.
struct Codebook {
  static constexpr std::size_t kSignBit = 8;

  const std::uint32_t* entries = nullptr;
  std::size_t index_bits = 0;
  std::size_t width = 0;  // the weights in an entry: 4 or 8
  bool has_signs = false;
  float unit = 1;
  std::array<std::int8_t, 16> levels = {};

  constexpr std::size_t nibble(std::size_t index, std::size_t weight) const {
    return entries[index] >> (weight % 4 * 8 + weight / 4 * 4) & 15;
  }
};

constexpr std::array<std::int8_t, 16> with_negatives(const std::array<std::int8_t, 8>& magnitudes) {
  std::array<std::int8_t, 16> levels{};
  for (std::size_t i = 0; i < magnitudes.size(); ++i) {
    levels[i] = magnitudes[i];
    levels[i + Codebook::kSignBit] = static_cast<std::int8_t>(-magnitudes[i]);
  }
  return levels;
}

// IQ1 adds an eighth to all of an entry's weights, or subtracts one. The highest bit of an index says which.
inline constexpr std::array<std::uint32_t, 2 * kIq1Entries.size()> kShiftedIq1Entries = [] {
  std::array<std::uint32_t, 2 * kIq1Entries.size()> entries{};
  for (std::size_t i = 0; i < entries.size(); ++i)
    entries[i] = kIq1Entries[i % kIq1Entries.size()] | (i < kIq1Entries.size() ? 0 : 0x44444444U);
  return entries;
}();

// In the order of Levels.
inline constexpr std::array<Codebook, 6> kCodebooks = {{
    {kShiftedIq1Entries.data(), 12, 8, false, 0.125F, {-7, 1, 9, 0, -9, -1, 7}},
    {kIq2XxsEntries.data(), 8, 8, true, 0.125F, with_negatives({8, 25, 43})},
    {kIq2XsEntries.data(), 9, 8, true, 0.125F, with_negatives({8, 25, 43})},
    {kIq2SEntries.data(), 10, 8, true, 0.125F, with_negatives({8, 25, 43})},
    {kIq3XxsEntries.data(), 8, 4, true, 0.5F, with_negatives({2, 6, 10, 14, 18, 22, 26, 31})},
    {kIq3SEntries.data(), 9, 4, true, 1, with_negatives({1, 3, 5, 7, 9, 11, 13, 15})},
}};

constexpr const Codebook& codebook_of(Levels levels) {
  return kCodebooks[static_cast<std::size_t>(levels) - static_cast<std::size_t>(Levels::kIq1)];
}

}  // namespace sluice
