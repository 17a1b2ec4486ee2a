#include "weights/weight_store.h"

#include <algorithm>

#include "base/numeric.h"

namespace sluice {
namespace {

class ResidentExperts : public ExpertProvider {
 public:
  explicit ResidentExperts(std::vector<Mlp> experts) : experts_(std::move(experts)) {}

  std::size_t count() const override { return experts_.size(); }
  std::size_t inner_width() const override { return experts_.front().gate->rows; }

  void provide(std::span<const std::size_t> wanted, const Consumer& consume) const override {
    consume(wanted);
  }
  const Mlp& weights(std::size_t expert) const override { return experts_[expert]; }

 private:
  std::vector<Mlp> experts_;
};

std::size_t aligned_bytes(const Tensor& tensor) {
  return round_up(tensor.rows * tensor.cols * sizeof(float), 64);
}

}  // namespace

const Matrix* WeightStore::add_matrix(StoredMatrix stored, double reads_per_token) {
  count(stored, reads_per_token);
  matrices_.push_back({stored.rows, stored.cols, stored.encoding.scheme, {}});
  stored_.push_back(std::move(stored));
  return &matrices_.back();
}

const Tensor* WeightStore::add_floats(StoredMatrix stored) {
  floats_.push_back({{{}, stored.rows, stored.cols, stored.cols}, std::move(stored)});
  return &floats_.back().tensor;
}

void WeightStore::count(const StoredMatrix& stored, double reads_per_token) {
  EncodingUse& use = encodings_[stored.encoding.name];
  use.weights += stored.rows * stored.cols;
  use.bytes += stored.stored_bytes();
  count_per_token(stored, reads_per_token);
}

void WeightStore::count_per_token(const StoredMatrix& stored, double reads) {
  bytes_per_token_ += reads * static_cast<double>(stored.stored_bytes());
  weights_per_token_ += reads * static_cast<double>(stored.rows * stored.cols);
}

void WeightStore::count_reads(const Matrix& matrix) {
  const auto listed =
      std::find_if(matrices_.begin(), matrices_.end(), [&](const Matrix& m) { return &m == &matrix; });
  count_per_token(stored_.at(listed - matrices_.begin()), 1);
}

const ExpertProvider* WeightStore::add_experts(std::vector<Mlp> experts) {
  return providers_.emplace_back(std::make_unique<ResidentExperts>(std::move(experts))).get();
}

std::size_t WeightStore::float_bytes() const {
  std::size_t bytes = 0;
  for (const Floats& floats : floats_) bytes += aligned_bytes(floats.tensor);
  return bytes;
}

std::uint64_t WeightStore::loaded_bytes(const Backend& backend) const {
  std::uint64_t bytes = float_bytes();
  for (const StoredMatrix& stored : stored_) bytes += backend.loaded_bytes(stored);
  return bytes;
}

void WeightStore::load(Backend& backend, const Progress& progress) {
  float_memory_ = backend.allocate(float_bytes());
  Address next = float_memory_.address();
  for (Floats& floats : floats_) {
    floats.tensor.data = std::exchange(next, next + aligned_bytes(floats.tensor));
    backend.upload(floats.stored.read_floats(), floats.tensor);
  }
  LoadedMatrices loaded = backend.load(stored_, progress);
  std::copy(loaded.matrices.begin(), loaded.matrices.end(), matrices_.begin());
  matrix_memory_ = std::move(loaded.memory);
}

}  // namespace sluice
