#include "weights/weight_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/numeric.h"

namespace sluice {
namespace {

std::size_t aligned_bytes(const Tensor& tensor) {
  return round_up(tensor.rows * tensor.cols * sizeof(float), 64);
}

}  // namespace

// The number of matrices is limited, since registering one takes far more memory than a tiny one takes in a
// file.
WeightHandle* WeightStore::list(StoredMatrix stored) {
  constexpr std::size_t kMaxMatrices = std::size_t{1} << 20;
  if (handles_.size() == kMaxMatrices) fail("the model has more than {} matrices", kMaxMatrices);
  return &handles_.emplace_back(std::move(stored));
}

const Matrix* WeightStore::add_matrix(StoredMatrix stored, double reads_per_token) {
  count(stored, reads_per_token);
  return &groups_.back().matrices.emplace_back(list(std::move(stored)))->matrix;
}

const Tensor* WeightStore::add_floats(StoredMatrix stored) {
  floats_.push_back({{{}, stored.rows, stored.cols, stored.cols}, std::move(stored)});
  return &floats_.back().tensor;
}

const Tensor* WeightStore::add_key_scales(StoredMatrix stored) {
  const Tensor* tensor = add_floats(std::move(stored));
  floats_.back().is_key_scales = true;
  return tensor;
}

void WeightStore::count(const StoredMatrix& stored, double reads_per_token) {
  EncodingUse& use = encodings_[stored.encoding.name];
  use.weights += stored.rows * stored.cols;
  use.bytes += stored.stored_bytes();
  count_per_token(stored, reads_per_token);
}

void WeightStore::count_table(const StoredMatrix& table, std::size_t rows_per_token) {
  count(table, static_cast<double>(rows_per_token) / static_cast<double>(table.rows));
  table_bytes_ += table.stored_bytes();
}

void WeightStore::count_per_token(const StoredMatrix& stored, double reads) {
  bytes_per_token_ += reads * static_cast<double>(stored.stored_bytes());
  weights_per_token_ += reads * static_cast<double>(stored.rows * stored.cols);
}

void WeightStore::count_reads(const Matrix& matrix) {
  const auto handle =
      std::ranges::find(handles_, &matrix, [](const WeightHandle& each) { return &each.matrix; });
  count_per_token(handle->stored, 1);
}

const ExpertProvider* WeightStore::add_experts(std::vector<std::array<StoredMatrix, 3>> experts,
                                               Activation activation, std::size_t top_k) {
  assert(!groups_.back().experts);
  std::vector<WeightList> bundles(experts.size());
  for (std::size_t i = 0; i < experts.size(); ++i) {
    for (StoredMatrix& stored : experts[i]) {
      count(stored, static_cast<double>(top_k) / static_cast<double>(experts.size()));
      bundles[i].push_back(list(std::move(stored)));
    }
  }
  groups_.back().experts = std::make_unique<RoutedExperts>(std::move(bundles), activation, top_k);
  return groups_.back().experts.get();
}

void WeightStore::mark_dense_mlp(Activation activation) {
  WeightGroup& group = groups_.back();
  const WeightList mlp(group.matrices.end() - WeightGroup::kMlpMatrices, group.matrices.end());
  group.mlp = std::make_unique<RoutedExperts>(std::vector(1, mlp), activation, 1);
}

void WeightStore::offload_experts() {
  for (WeightGroup& group : groups_) group.is_offloaded = group.is_offloaded || group.experts;
}

// Counting with reversed bits spreads the offloaded MLPs evenly, and so over the ranks of a pipeline too.
bool WeightStore::offload_mlp() {
  std::vector<WeightGroup*> dense;
  for (WeightGroup& group : groups_) {
    if (group.mlp && group.may_stream) dense.push_back(&group);
  }
  const std::size_t span = std::bit_ceil(dense.size());
  for (std::size_t count = 0; count < span; ++count) {
    std::size_t reversed = 0;
    for (std::size_t bit = 1; bit < span; bit *= 2) reversed = 2 * reversed + count / bit % 2;
    if (reversed < dense.size() && !std::exchange(dense[reversed]->is_offloaded, true)) return true;
  }
  return false;
}

std::string WeightStore::numerics_id(const Backend& backend) const {
  std::string fixed;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (groups_[i].is_offloaded && !groups_[i].is_movable(*backend.gpu())) fixed += fmt::format(" {}", i);
  }
  if (fixed.empty()) return backend.numerics_id();
  return fmt::format("{}, groups{} on {}", backend.numerics_id(), fixed, backend.gpu()->host().numerics_id());
}

void WeightStore::end_group(bool may_stream) {
  groups_.back().may_stream = may_stream;
  groups_.emplace_back();
}

void WeightStore::add_pass(std::size_t group) {
  WeightGroup& again = groups_[group];
  ++again.passes;
  for (const WeightHandle* handle : again.matrices) count_per_token(handle->stored, 1);
  for (const WeightList& expert : again.held_experts()) {
    for (const WeightHandle* handle : expert) count_per_token(handle->stored, again.experts->chosen_share());
  }
}

std::size_t WeightStore::float_bytes() const {
  std::size_t bytes = 0;
  for (const Floats& floats : floats_) bytes += aligned_bytes(floats.tensor);
  return bytes;
}

std::uint64_t WeightStore::loaded_bytes(const Backend& backend) const {
  std::uint64_t bytes = float_bytes() + expert_bytes(backend);
  for (const WeightGroup& group : groups_)
    bytes += group.is_held ? sluice::loaded_bytes(group.matrices, backend) : 0;
  return bytes;
}

std::uint64_t WeightStore::expert_bytes(const Backend& backend) const {
  std::uint64_t bytes = 0;
  for (const WeightGroup& group : groups_) bytes += group.expert_bytes(backend);
  return bytes;
}

Placement WeightStore::place(const Backend& backend, const WeightLimits& limits) const {
  return sluice::place(groups_, float_bytes(), backend, limits);
}

void WeightStore::load(Backend& backend, const Progress& progress, const Placement& placement) {
  placement_ = placement.is_resident() ? place(backend) : placement;
  float_memory_ = backend.allocate(float_bytes());
  Address next = float_memory_.address();
  for (Floats& floats : floats_) {
    if (floats.is_key_scales && backend.kv_cache_type() != KvCacheType::kInt8) {
      floats.tensor = {};
      continue;
    }
    floats.tensor.data = std::exchange(next, next + aligned_bytes(floats.tensor));
    backend.upload(floats.stored.read_floats(), floats.tensor);
  }

  WeightList own;
  WeightList offloaded;
  std::vector<const ExpertProvider*> offloaded_layers;
  for (const WeightGroup& group : groups_) {
    std::ranges::copy(group.held_matrices(), std::back_inserter(own));
    for (const WeightList& expert : group.held_experts())
      std::ranges::copy(expert, std::back_inserter(group.is_offloaded ? offloaded : own));
    if (group.is_offloaded && group.expert_layer() != nullptr)
      offloaded_layers.push_back(group.expert_layer());
  }
  Gpu* gpu = backend.gpu();
  if (placement.is_resident() || gpu != nullptr) load_resident(own, backend, progress);
  Backend& host = gpu != nullptr ? gpu->host() : backend;
  if (!placement.is_resident()) {
    streamer_ = std::make_unique<Streamer>(groups_, placement, host, progress);
  } else if (!offloaded_layers.empty()) {
    load_resident(offloaded, host, progress);
  }
  if (gpu != nullptr && !offloaded_layers.empty())
    offloading_ =
        gpu->offload(offloaded_layers, streamer_ ? streamer_->memory() : std::span(matrix_memory_).last(1));
}

void WeightStore::load_resident(const WeightList& all, Backend& backend, const Progress& progress) {
  std::vector<StoredMatrix> stored;
  stored.reserve(all.size());
  for (const WeightHandle* handle : all) stored.push_back(handle->stored);
  LoadedMatrices loaded = backend.load(stored, progress);
  for (std::size_t i = 0; i < all.size(); ++i) all[i]->matrix = loaded.matrices[i];
  matrix_memory_.push_back(std::move(loaded.memory));
}

}  // namespace sluice
