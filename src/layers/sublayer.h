#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "base/numeric.h"
#include "ops/backend.h"

namespace sluice {

// Scratch is one tensor with a row for each token; users take runs of its columns. These are the
// widths of those runs.
template <std::size_t kCount>
struct Widths {
  static constexpr std::size_t kAlignment = 16;  // a cache line

  std::array<std::size_t, kCount> each;

  // Of the first `count` runs.
  std::size_t total(std::size_t count = kCount) const {
    std::size_t sum = 0;
    for (std::size_t i = 0; i < count; ++i) sum += round_up(each[i], kAlignment);
    return sum;
  }

  std::array<Tensor, kCount> carve(Tensor scratch) const {
    std::array<Tensor, kCount> tensors;
    for (std::size_t i = 0, first = 0; i < kCount; first += round_up(each[i++], kAlignment)) {
      tensors[i] = scratch.columns(first, each[i]);
    }
    return tensors;
  }
};

// For rows of scratch: an odd number of cache lines, so that a column's values do not crowd into a few sets.
constexpr std::size_t spread_stride(std::size_t width) { return (ceil_div(width, 16) | 1) * 16; }

// Lays such rows out from `next` on, and moves that past them.
inline Tensor take_spread(Address& next, std::size_t rows, std::size_t cols) {
  return {std::exchange(next, next + rows * spread_stride(cols) * sizeof(float)), rows, cols,
          spread_stride(cols)};
}

// One forward pass over a batch.
struct Pass {
  Backend& backend;
  Spans spans;
  Tensor scratch;

  // Leaves out the products that have no matrix, which is how a layer skips a part that it lacks.
  template <class... Products>
  void matmul(const Products&... products) const {
    std::array<Product, sizeof...(products)> list{products...};
    const auto end =
        std::remove_if(list.begin(), list.end(), [](const Product& each) { return each.matrix == nullptr; });
    if (end != list.begin()) backend.matmul({list.begin(), end});
  }

  // Copies the drafts' rows of `values` into their records, from column `offset` on.
  void record_drafts(Tensor values, std::size_t offset) const {
    for (const SpanState& span : spans) {
      if (span.drafts == 0) continue;
      backend.assign(values.slice(span.first_row + span.certain_rows(), span.drafts),
                     span.record.columns(offset, values.cols));
    }
  }
};

// Does nothing without a gain.
struct Norm {
  const Tensor* gain = nullptr;
  float epsilon = 0;

  void apply(Backend& backend, Tensor values) const {
    if (gain != nullptr) backend.rms_norm(values, *gain, epsilon, values);
  }
};

inline std::size_t rows_of(const Matrix* matrix) { return matrix != nullptr ? matrix->rows : 0; }
inline Tensor or_empty(const Tensor* tensor) { return tensor != nullptr ? *tensor : Tensor(); }

// One matrix, or two with a narrow middle. Its two steps can each join other products.
struct Projection {
  const Matrix* first = nullptr;
  const Matrix* second = nullptr;

  std::size_t middle_width() const { return second != nullptr ? first->rows : 0; }
  std::size_t width() const { return (second != nullptr ? second : first)->rows; }
  Product begin(Tensor in, Tensor middle, Tensor out) const {
    return {in, first, second != nullptr ? middle : out};
  }
  Product end(Tensor middle, Tensor out) const { return {middle, second, out}; }
};

// A mixer or a feed-forward network: maps [T, hidden] to [T, hidden]. Immutable.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  virtual std::string_view kind() const = 0;
  // If not, it needs no spans, and a token whose output is not wanted can skip it.
  virtual bool has_state() const { return true; }
  virtual std::size_t scratch_width() const = 0;
  // The most values for one token that an operation may hold in memory of its own.
  virtual std::size_t work_width() const { return scratch_width(); }
  virtual void forward(const Pass& pass, Tensor in, Tensor out) const = 0;
  // Moves the recurrent state on by accepted drafts. Each span's rows are the first of its record.
  virtual void replay(const Pass& /*pass*/) const {}
};

}  // namespace sluice
