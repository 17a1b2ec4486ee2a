#include "checkpoint/stored_matrix.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstring>

#include "base/numeric.h"

namespace sluice {
namespace {

class FileSource : public ByteSource {
 public:
  explicit FileSource(std::shared_ptr<const File> file) : file_(std::move(file)) {}

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    file_->read(offset, std::as_writable_bytes(out));
    file_->check_unchanged();
  }

  void prefetch(std::uint64_t offset, std::size_t size) const override { file_->prefetch(offset, size); }

  std::span<const std::byte> fetch(std::uint64_t offset, std::size_t size, WorkArea& area) const override {
    const std::span<const std::byte> bytes = file_->read_directly(offset, size, area);
    file_->check_unchanged();
    return bytes;
  }

 private:
  std::shared_ptr<const File> file_;
};

class BorrowedSource : public ByteSource {
 public:
  explicit BorrowedSource(std::span<const std::byte> bytes) : bytes_(bytes) {}

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    std::memcpy(out.data(), &bytes_[offset], out.size());
  }

 private:
  std::span<const std::byte> bytes_;
};

class MemorySource : public ByteSource {
 public:
  explicit MemorySource(std::vector<std::uint8_t> bytes) : bytes_(std::move(bytes)) {}

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    std::copy_n(&bytes_[offset], out.size(), out.begin());
  }

 private:
  std::vector<std::uint8_t> bytes_;
};

void read_range(const ByteRange& range, std::span<std::uint8_t> out) {
  assert(out.size() == range.size);
  if (!out.empty()) range.source->read(range.offset, out);
}

// Eight codes fill exactly kBits bytes. This function may read one word past the end of the stream.
template <std::size_t kBits>
void unpack_stream(const std::uint8_t* __restrict stream, std::uint8_t* __restrict codes, std::size_t count) {
  if constexpr (kBits == 4 || kBits == 8) {
    constexpr std::size_t kPerByte = 8 / kBits;
    for (std::size_t i = 0; i < count / kPerByte; ++i) {
      for (std::size_t j = 0; j < kPerByte; ++j) {
        codes[i * kPerByte + j] = (stream[i] >> (j * kBits)) & ((1U << kBits) - 1);
      }
    }
  } else {
    for (std::size_t i = 0; i < count / 8; ++i) {
      const std::uint64_t bytes = spread_to_bytes<kBits>(load_unaligned<std::uint64_t>(stream + i * kBits));
      std::memcpy(codes + i * 8, &bytes, sizeof(bytes));
    }
  }
}

constexpr std::array kUnpackStreamByBits = {unpack_stream<1>, unpack_stream<2>, unpack_stream<3>,
                                            unpack_stream<4>, unpack_stream<5>, unpack_stream<6>,
                                            unpack_stream<7>, unpack_stream<8>};

}  // namespace

std::shared_ptr<const ByteSource> file_source(std::shared_ptr<const File> file) {
  return std::make_shared<FileSource>(std::move(file));
}

std::shared_ptr<const ByteSource> memory_source(std::vector<std::uint8_t> bytes) {
  return std::make_shared<MemorySource>(std::move(bytes));
}

StoredMatrix StoredMatrix::slice(std::size_t first_row, std::size_t count) const {
  assert(first_row + count <= rows);
  StoredMatrix result = *this;
  result.rows = count;
  for (const auto member : kByteRanges) {
    ByteRange& range = result.*member;
    const std::uint64_t row_bytes = range.size / rows;
    range.offset += first_row * row_bytes;
    range.size = count * row_bytes;
  }
  return result;
}

std::uint64_t StoredMatrix::stored_bytes() const {
  std::uint64_t bytes = 0;
  for (const auto member : kByteRanges)
    bytes += std::llround(static_cast<double>((this->*member).size) * (this->*member).stored_share);
  return bytes;
}

std::vector<float> StoredMatrix::read_floats() const {
  std::vector<float> values(rows * cols);
  dequantize(encoding.scheme, RowReader().read(*this), values);
  return values;
}

void StoredMatrix::prefetch_row(std::size_t row) const {
  for (const auto member : kByteRanges) {
    const ByteRange& range = this->*member;
    if (const std::uint64_t bytes = range.size / rows; bytes != 0)
      range.source->prefetch(range.offset + row * bytes, bytes);
  }
}

StoredMatrix StoredMatrix::fetched(std::array<WorkArea, 3>& areas) const {
  StoredMatrix result = *this;
  std::size_t used = 0;
  for (const auto member : kByteRanges) {
    ByteRange& range = result.*member;
    if (range.size == 0) continue;
    const std::span<const std::byte> bytes = range.source->fetch(range.offset, range.size, areas.at(used++));
    if (!bytes.empty()) range = {std::make_shared<BorrowedSource>(bytes), 0, range.size, range.stored_share};
  }
  return result;
}

const CodedRows& RowReader::read(const StoredMatrix& matrix) {
  const Scheme& scheme = matrix.encoding.scheme;
  rows_.resize(scheme, matrix.rows * matrix.cols);
  if (scheme.is_plain()) {
    read_range(matrix.data, rows_.codes);
    return rows_;
  }
  raw_.resize(matrix.data.size + sizeof(std::uint64_t));
  const std::span<std::uint8_t> raw = std::span(raw_).first(matrix.data.size);
  read_range(matrix.data, raw);
  if (matrix.encoding.unpack_blocks != nullptr) {
    matrix.encoding.unpack_blocks(raw, rows_);
    if (matrix.scales.size != 0) read_range(matrix.scales, rows_.scales);
    return rows_;
  }
  kUnpackStreamByBits[scheme.bits - 1](raw_.data(), rows_.codes.data(), rows_.codes.size());
  read_range(matrix.scales, rows_.scales);
  read_range(matrix.offsets, rows_.offsets);
  read_range(matrix.sub_scales,
             {reinterpret_cast<std::uint8_t*>(rows_.sub_scales.data()), rows_.sub_scales.size()});
  return rows_;
}

}  // namespace sluice
