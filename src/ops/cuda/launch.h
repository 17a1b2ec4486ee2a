#pragma once

#include <array>
#include <cstddef>
#include <cstring>

namespace sluice::cuda {

struct Grid {
  std::size_t x = 1;
  std::size_t y = 1;
  std::size_t z = 1;
};

// A call of a kernel, as plain data. Every kernel takes one struct, which has no padding, so equal calls have
// equal bytes.
struct Launch {
  struct Header {
    const void* kernel;
    Grid grid;
    std::size_t threads;
    std::size_t shared_bytes;
    std::size_t argument_bytes;
  };

  template <class Arguments>
  Launch(const void* kernel, Grid grid, std::size_t threads, std::size_t shared_bytes, const Arguments& given)
      : header{kernel, grid, threads, shared_bytes, sizeof(given)} {
    static_assert(sizeof(given) <= sizeof(arguments) && sizeof(given) % alignof(Header) == 0);
    std::memcpy(arguments.data(), &given, sizeof(given));
  }

  Header header;
  std::array<char, 512> arguments;
};

}  // namespace sluice::cuda
