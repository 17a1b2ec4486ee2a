#include "checkpoint/derived.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "checkpoint/quantizer.h"

namespace sluice {
namespace {

class ComputedSource : public ByteSource {
 public:
  ComputedSource(std::size_t row_bytes, ComputeRows compute)
      : row_bytes_(row_bytes), compute_(std::move(compute)) {}

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    assert(offset % row_bytes_ == 0 && out.size() % row_bytes_ == 0);
    compute_(offset / row_bytes_, out.size() / row_bytes_, out);
  }

 private:
  std::size_t row_bytes_;
  ComputeRows compute_;
};

class CheckedSource : public ByteSource {
 public:
  CheckedSource(std::shared_ptr<const ByteSource> source, CheckRows check)
      : source_(std::move(source)), check_(std::move(check)) {}

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    source_->read(offset, out);
    check_(out);
  }

  void prefetch(std::uint64_t offset, std::size_t size) const override { source_->prefetch(offset, size); }

  std::span<const std::byte> fetch(std::uint64_t offset, std::size_t size, WorkArea& area) const override {
    const std::span<const std::byte> bytes = source_->fetch(offset, size, area);
    check_({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
    return bytes;
  }

 private:
  std::shared_ptr<const ByteSource> source_;
  CheckRows check_;
};

class JoinedSource : public ByteSource {
 public:
  void append(const ByteRange& range) {
    ranges_.push_back(range);
    starts_.push_back(starts_.back() + range.size);
  }
  std::uint64_t size() const { return starts_.back(); }

  void read(std::uint64_t offset, std::span<std::uint8_t> out) const override {
    for_each_part(offset, out.size(), [&](const ByteSource& source, std::uint64_t at, std::size_t count) {
      source.read(at, out.first(count));
      out = out.subspan(count);
    });
  }

  void prefetch(std::uint64_t offset, std::size_t size) const override {
    for_each_part(offset, size, [](const ByteSource& source, std::uint64_t at, std::size_t count) {
      source.prefetch(at, count);
    });
  }

 private:
  template <class Visit>
  void for_each_part(std::uint64_t offset, std::size_t size, const Visit& visit) const {
    for (const std::uint64_t end = offset + size; offset < end;) {
      const std::size_t i = std::upper_bound(starts_.begin(), starts_.end(), offset) - starts_.begin() - 1;
      const std::size_t count = std::min(end, starts_[i + 1]) - offset;
      visit(*ranges_[i].source, ranges_[i].offset + offset - starts_[i], count);
      offset += count;
    }
  }

  std::vector<ByteRange> ranges_;
  std::vector<std::uint64_t> starts_ = {0};
};

StoredMatrix joined(std::span<const StoredMatrix> parts) {
  StoredMatrix whole = parts.front();
  whole.rows = 0;
  for (const StoredMatrix& part : parts) whole.rows += part.rows;
  for (const auto range : kByteRanges) {
    const auto source = std::make_shared<JoinedSource>();
    for (const StoredMatrix& part : parts) source->append(part.*range);
    whole.*range = {source, 0, source->size(), (whole.*range).stored_share};
  }
  return whole;
}

StoredMatrix computed(std::size_t rows, std::size_t cols, const Encoding& encoding, ComputeRows compute) {
  return {rows, cols, encoding, computed_rows(rows, encoding.bytes_of(cols), std::move(compute))};
}

}  // namespace

ByteRange computed_rows(std::size_t rows, std::size_t row_bytes, ComputeRows compute) {
  return {std::make_shared<ComputedSource>(row_bytes, std::move(compute)), 0, rows * row_bytes};
}

ByteRange checked(ByteRange range, CheckRows check) {
  range.source = std::make_shared<CheckedSource>(range.source, std::move(check));
  return range;
}

StoredMatrix computed_floats(std::size_t rows, std::size_t cols, ReadFloats read) {
  return computed(
      rows, cols, plain_encoding(Scalar::kF32),
      [cols, read = std::move(read)](std::size_t first, std::size_t /*count*/, std::span<std::uint8_t> out) {
        std::memcpy(out.data(), &read()[first * cols], out.size());
      });
}

StoredMatrix stacked(std::span<const StoredMatrix> parts) {
  const auto like_first = [&](const StoredMatrix& part) {
    return part.encoding.name == parts.front().encoding.name &&
           part.encoding.scheme == parts.front().encoding.scheme;
  };
  if (std::all_of(parts.begin(), parts.end(), like_first)) return joined(parts);
  std::vector<StoredMatrix> widened;
  for (const StoredMatrix& part : parts) widened.push_back(converted(part, plain_encoding(Scalar::kF32)));
  return joined(widened);
}

StoredMatrix side_by_side(const StoredMatrix& left, const StoredMatrix& right) {
  assert(left.rows == right.rows);
  return computed(left.rows, left.cols + right.cols, plain_encoding(Scalar::kF32),
                  [=](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
                    for (std::size_t row = first; row < first + count; ++row) {
                      for (const StoredMatrix* part : {&left, &right}) {
                        std::memcpy(out.data(), part->slice(row, 1).read_floats().data(),
                                    part->cols * sizeof(float));
                        out = out.subspan(part->cols * sizeof(float));
                      }
                    }
                  });
}

StoredMatrix rows_of_each(const StoredMatrix& matrix, std::size_t groups, std::size_t first,
                          std::size_t count) {
  std::vector<StoredMatrix> parts;
  for (std::size_t i = 0; i < groups; ++i) parts.push_back(matrix.part(i, groups).slice(first, count));
  return joined(parts);
}

StoredMatrix every_other_row(const StoredMatrix& matrix, std::size_t first) {
  StoredMatrix half = matrix;
  half.rows /= 2;
  for (const auto member : kByteRanges) {
    const ByteRange& all = matrix.*member;
    if (all.size == 0) continue;
    const std::size_t row_bytes = all.size / matrix.rows;
    half.*member = computed_rows(
        half.rows, row_bytes, [=](std::size_t row, std::size_t count, std::span<std::uint8_t> out) {
          std::vector<std::uint8_t> pairs(2 * out.size());
          all.source->read(all.offset + 2 * row * row_bytes, pairs);
          for (std::size_t i = 0; i < count; ++i)
            std::copy_n(&pairs[(2 * i + first) * row_bytes], row_bytes, &out[i * row_bytes]);
        });
    (half.*member).stored_share = all.stored_share;
  }
  return half;
}

StoredMatrix with_row_order(const StoredMatrix& matrix, std::span<const std::size_t> order) {
  std::vector<StoredMatrix> parts;
  for (const std::size_t index : order) parts.push_back(matrix.part(index, order.size()));
  return joined(parts);
}

StoredMatrix with_column_order(const StoredMatrix& matrix, std::vector<std::size_t> order) {
  return computed(
      matrix.rows, matrix.cols, plain_encoding(Scalar::kF32),
      [matrix, order = std::move(order)](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
        const std::vector<float> values = matrix.slice(first, count).read_floats();
        const std::size_t run = matrix.cols / order.size();
        for (std::size_t i = 0; i < count * order.size(); ++i) {
          const std::size_t from = i / order.size() * matrix.cols + order[i % order.size()] * run;
          std::memcpy(&out[i * run * sizeof(float)], &values[from], run * sizeof(float));
        }
      });
}

StoredMatrix transposed(const StoredMatrix& matrix) {
  const StoredMatrix plain =
      matrix.encoding.scheme.is_plain() ? matrix : converted(matrix, plain_encoding(Scalar::kF32));
  return computed(plain.cols, plain.rows, plain.encoding,
                  [plain](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
                    const std::size_t width = plain.encoding.bytes_of(1);
                    RowReader reader;
                    const std::vector<std::uint8_t>& values = reader.read(plain).codes;
                    for (std::size_t row = 0; row < count; ++row) {
                      for (std::size_t col = 0; col < plain.rows; ++col) {
                        std::copy_n(&values[(col * plain.cols + first + row) * width], width,
                                    &out[(row * plain.rows + col) * width]);
                      }
                    }
                  });
}

StoredMatrix converted(const StoredMatrix& matrix, const Encoding& encoding) {
  if (matrix.encoding.name == encoding.name) return matrix;
  return computed(matrix.rows, matrix.cols, encoding,
                  [matrix, encoding](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
                    const StoredMatrix source = matrix.slice(first, count);
                    const CodedRows rows = source.encoding.scheme == encoding.scheme
                                               ? RowReader().read(source)
                                               : quantize(encoding.scheme, source.read_floats());
                    if (encoding.scheme.is_plain()) {
                      std::ranges::copy(rows.codes, out.begin());
                    } else {
                      encoding.pack_blocks(rows, out);
                    }
                  });
}

}  // namespace sluice
