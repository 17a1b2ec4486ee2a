#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "layers/scratch.h"
#include "ops/backend.h"

namespace sluice {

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
