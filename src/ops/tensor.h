#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <utility>

#include "checkpoint/encoding.h"

namespace sluice {

// A place in a backend's memory, which may be a device's. Only that backend may call as().
class Address {
 public:
  Address() = default;
  explicit Address(void* pointer) : pointer_(static_cast<std::byte*>(pointer)) {}

  Address operator+(std::size_t bytes) const { return Address(pointer_ + bytes); }
  bool operator==(const Address&) const = default;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(pointer_);
  }

 private:
  std::byte* pointer_ = nullptr;
};

// Owns some of a backend's memory.
class Buffer {
 public:
  // Frees the memory when it is destroyed.
  struct Owner {
    virtual ~Owner() = default;
  };

  Buffer() = default;
  Buffer(Address address, std::size_t bytes, std::unique_ptr<Owner> owner)
      : address_(address), bytes_(bytes), owner_(std::move(owner)) {}

  Address address() const { return address_; }
  std::size_t bytes() const { return bytes_; }

 private:
  Address address_;
  std::size_t bytes_ = 0;
  std::unique_ptr<Owner> owner_;
};

// [rows, cols] values in a backend's memory, rows `stride` values apart. Owns nothing.
template <class T>
struct View {
  Address data;
  std::size_t rows = 0;
  std::size_t cols = 0;
  std::size_t stride = 0;

  bool operator==(const View&) const = default;
  bool empty() const { return cols == 0; }

  View slice(std::size_t first_row, std::size_t count) const {
    assert(first_row + count <= rows);
    return {data + first_row * stride * sizeof(T), count, cols, stride};
  }
  View columns(std::size_t first, std::size_t count) const {
    assert(first + count <= cols);
    return {data + first * sizeof(T), rows, count, stride};
  }
  // Returns part `index` of `parts` equal runs of columns, such as one head.
  View part(std::size_t index, std::size_t parts) const {
    return columns(index * (cols / parts), cols / parts);
  }

  // Reinterprets the values as another type of the same size.
  template <class U>
  View<U> holding() const {
    static_assert(sizeof(U) == sizeof(T));
    return {data, rows, cols, stride};
  }

  // Returns a row's address. Only the backend that owns the memory may call this.
  T* row(std::size_t index) const { return data.as<T>() + index * stride; }
};

// Activations have one row for each token of a batch.
using Tensor = View<float>;

// A weight matrix [rows, cols], in the layout of the backend that loaded it.
struct Matrix {
  std::size_t rows = 0;
  std::size_t cols = 0;
  Scheme scheme;
  Address data;
  // Null, unless the rows are divided among NUMA nodes. Then `data` is unused, and each node's rows lie at
  // its entry here.
  const Address* node_parts = nullptr;
};

}  // namespace sluice
