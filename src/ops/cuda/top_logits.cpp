#include "ops/cuda/top_logits.h"

#include <algorithm>
#include <cmath>

#include "ops/cuda/kernels.h"

namespace sluice::cuda {
namespace {

constexpr std::size_t kRowLogits = std::size_t{kLogitBuckets} * kBucketLogits;

// Returns TopLogits::others. A bucket's last logit also stands for those that the kernel has summed.
double sum_up_to(float bound, std::span<const Logit> found, const float* bucket_sums, double temperature) {
  double sum = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double times = (i + 1) % kBucketLogits == 0 ? 1.0 + bucket_sums[i / kBucketLogits] : 1;
    if (found[i].value <= bound) sum += times * std::exp((double{found[i].value} - bound) / temperature);
  }
  return sum;
}

}  // namespace

void TopLogitsFinder::start(Tensor logits, std::span<const float> temperatures) {
  const std::size_t bytes = logits.rows * (kRowLogits * sizeof(Logit) + kLogitBuckets * sizeof(float));
  queue_.pinned(found_, bytes);
  queue_.add(find_top_logits(
      {logits, logits.cols, queue_.stage(temperatures), found_.address().as<Logit>(), sums(logits.rows)},
      logits.rows));
  queue_.device().count_bytes(bytes, cudaMemcpyDeviceToHost);
}

float* TopLogitsFinder::sums(std::size_t rows) const {
  return (found_.address() + rows * kRowLogits * sizeof(Logit)).as<float>();
}

std::span<const TopLogits> TopLogitsFinder::collect(Tensor logits, std::span<const float> temperatures) {
  rows_.clear();
  for (std::size_t row = 0; row < logits.rows; ++row) {
    const std::span found(found_.address().as<Logit>() + row * kRowLogits, kRowLogits);
    float bound = -INFINITY;
    bool is_finite = true;
    for (std::size_t first = 0; first < kRowLogits; first += kBucketLogits) {
      is_finite = is_finite && !std::isnan(found[first].value);
      bound = std::max(bound, found[first + kBucketLogits - 1].value);
    }
    const double others =
        temperatures[row] == 0 || bound == -INFINITY
            ? 0
            : sum_up_to(bound, found, sums(logits.rows) + row * kLogitBuckets, temperatures[row]);
    const auto end =
        std::remove_if(found.begin(), found.end(), [&](const Logit& logit) { return logit.value <= bound; });
    rows_.push_back({found.first(is_finite ? end - found.begin() : 0), bound, logits.cols, others});
  }
  return rows_;
}

}  // namespace sluice::cuda
