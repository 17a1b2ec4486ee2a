#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/file.h"
#include "checkpoint/encoding.h"

namespace sluice {

// Bytes that are not read until they are needed.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  // Reads whole rows of the matrix that the bytes belong to. Several threads may call this at once.
  virtual void read(std::uint64_t offset, std::span<std::uint8_t> out) const = 0;
  // Starts reading bytes in the background, if a file holds them unchanged.
  virtual void prefetch(std::uint64_t /*offset*/, std::size_t /*size*/) const {}
  // Reads bytes into `area` with one read that bypasses the page cache. The result is empty unless a file
  // holds the bytes unchanged. A source that rearranges a file's bytes may instead prepare this thread's next
  // reads.
  virtual std::span<const std::byte> fetch(std::uint64_t /*offset*/, std::size_t /*size*/,
                                           WorkArea& /*area*/) const {
    return {};
  }
};

std::shared_ptr<const ByteSource> file_source(std::shared_ptr<const File> file);
std::shared_ptr<const ByteSource> memory_source(std::vector<std::uint8_t> bytes);

struct ByteRange {
  std::shared_ptr<const ByteSource> source;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  double stored_share = 1;  // below 1 where the file holds these bytes in a shorter form
};

// A weight matrix [rows, cols] as a checkpoint holds it. Leading axes, such as experts, are folded
// into the rows. Cheap to copy; holds no weights.
struct StoredMatrix {
  std::size_t rows = 0;
  std::size_t cols = 0;
  Encoding encoding;
  ByteRange data;
  // The next three ranges are empty unless the encoding stores them separately. No encoding has all three.
  ByteRange scales = {};
  ByteRange offsets = {};
  ByteRange sub_scales = {};

  std::uint64_t stored_bytes() const;
  StoredMatrix slice(std::size_t first_row, std::size_t count) const;
  // Returns part `index` of `parts` equal runs of rows, such as one expert or one head.
  StoredMatrix part(std::size_t index, std::size_t parts) const {
    return slice(index * (rows / parts), rows / parts);
  }

  std::vector<float> read_floats() const;
  void prefetch_row(std::size_t row) const;
  // Returns a copy of the matrix in which every range that supports fetch() has been read into `areas`.
  StoredMatrix fetched(std::array<WorkArea, 3>& areas) const;
};

inline constexpr std::array kByteRanges = {&StoredMatrix::data, &StoredMatrix::scales, &StoredMatrix::offsets,
                                           &StoredMatrix::sub_scales};

// Reads matrices into CodedRows, reusing its buffers. Each thread needs its own reader.
class RowReader {
 public:
  // The result is valid until the next call.
  const CodedRows& read(const StoredMatrix& matrix);

 private:
  std::vector<std::uint8_t> raw_;
  CodedRows rows_;
};

}  // namespace sluice
