#pragma once

#include <cstdint>

namespace sluice::cuda {

using Word = std::uint32_t;

// Values that are loaded and stored together.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vec {
  constexpr T& operator[](int index) { return at[index]; }
  constexpr const T& operator[](int index) const { return at[index]; }

  T at[kCount];
};

}  // namespace sluice::cuda
