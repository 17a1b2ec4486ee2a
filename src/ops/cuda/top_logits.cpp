#include "ops/cuda/top_logits.h"

#include <algorithm>
#include <cmath>

#include "ops/cuda/kernels.h"

namespace sluice::cuda {
namespace {

constexpr std::size_t kRowLogits = std::size_t{kLogitBuckets} * kBucketLogits;

}  // namespace

void TopLogitsFinder::start(Tensor logits) {
  const std::size_t bytes = logits.rows * kRowLogits * sizeof(Logit);
  queue_.add(find_top_logits(logits, logits.rows, logits.cols, queue_.pinned(found_, bytes).as<Logit>()));
  queue_.device().count_bytes(bytes, cudaMemcpyDeviceToHost);
}

std::span<const TopLogits> TopLogitsFinder::collect(Tensor logits) {
  rows_.clear();
  for (std::size_t row = 0; row < logits.rows; ++row) {
    const std::span found(found_.address().as<Logit>() + row * kRowLogits, kRowLogits);
    float bound = -INFINITY;
    bool is_finite = true;
    for (std::size_t first = 0; first < kRowLogits; first += kBucketLogits) {
      is_finite = is_finite && !std::isnan(found[first].value);
      bound = std::max(bound, found[first + kBucketLogits - 1].value);
    }
    const auto end =
        std::remove_if(found.begin(), found.end(), [&](const Logit& logit) { return logit.value <= bound; });
    rows_.push_back({found.first(is_finite ? end - found.begin() : 0), bound, logits.cols});
  }
  return rows_;
}

}  // namespace sluice::cuda
