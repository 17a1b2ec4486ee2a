#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "weights/streamer.h"

namespace sluice {

// Owns a model's weights. They are first registered, which reads nothing but tells how much memory the model
// needs, then placed, and then loaded. The pointers that registration returns stay valid as long as the store
// does. A matrix has its values only after load(), and in a group that may stream only after enter().
class WeightStore {
 public:
  struct EncodingUse {
    std::uint64_t weights = 0;
    std::uint64_t bytes = 0;
  };

  // Registers a matrix. `reads_per_token` is the fraction of it that one token reads, on average.
  const Matrix* add_matrix(StoredMatrix stored, double reads_per_token = 1);
  // Registers small weights, which are kept as f32. They are left out of the statistics below unless count()
  // is called.
  const Tensor* add_floats(StoredMatrix stored);
  // Registers KvCacheSlot::key_scales. Computing them may read a whole projection, so they stay empty unless
  // the KV cache uses them.
  const Tensor* add_key_scales(StoredMatrix stored);
  // Adds to the statistics a stored matrix that is read, but is not registered in its stored form.
  void count(const StoredMatrix& stored, double reads_per_token = 1);
  // Adds to the statistics a table that stays in its file, and of which a token reads a few rows.
  void count_table(const StoredMatrix& table, std::size_t rows_per_token);
  // Adds a second use of a registered matrix to the per-token statistics.
  void count_reads(const Matrix& matrix);
  // Registers routed experts, each as its gate, up and down projections. A group has at most one layer of
  // experts.
  const ExpertProvider* add_experts(std::vector<std::array<StoredMatrix, 3>> experts, Activation activation,
                                    std::size_t top_k);
  // Notes that the current group has a dense MLP, which is its last three matrices so far.
  void mark_dense_mlp(Activation activation);
  // Ends the current weight group. Whatever is registered next belongs to a new one.
  void end_group(bool may_stream);
  // Notes that a forward pass uses a finished group once more.
  void add_pass(std::size_t group);
  // The weight groups; the last one is still open. Before loading, a rank may drop those that it does not
  // need.
  std::span<WeightGroup> groups() { return groups_; }
  std::span<const WeightGroup> groups() const { return groups_; }

  // Statistics of the weights by encoding, at their size in the files.
  const std::map<std::string, EncodingUse>& encodings() const { return encodings_; }
  double bytes_per_token() const { return bytes_per_token_; }
  double weights_per_token() const { return weights_per_token_; }
  // The size of the tables that stay in their files.
  std::uint64_t table_bytes() const { return table_bytes_; }
  // The memory that this rank's weights would take if all were resident.
  std::uint64_t loaded_bytes(const Backend& backend) const;
  // The part of loaded_bytes() that is routed experts.
  std::uint64_t expert_bytes(const Backend& backend) const;

  // These two keep weights in main memory beside a GPU. Call them before loading, and the experts first.
  void offload_experts();
  // Offloads one more dense MLP, or returns false if there is none.
  bool offload_mlp();
  bool is_offloaded() const { return std::ranges::any_of(groups_, &WeightGroup::is_offloaded); }
  // Names all that the bits of results depend on: the backend's settings, and the place of offloaded weights
  // that the GPU and the host would multiply differently.
  std::string numerics_id(const Backend& backend) const;

  Placement place(const Backend& backend, const WeightLimits& limits = {}) const;
  // The backend must outlive the store.
  void load(Backend& backend, const Progress& progress, const Placement& placement = {});
  const Placement& placement() const { return placement_; }
  // Makes sure that a group's matrices are in memory. Call it before they are used.
  void enter(std::size_t group) const {
    if (streamer_) streamer_->enter(group);
  }
  // The bytes streamed from the files since loading. Any thread may call this.
  std::uint64_t bytes_read() const { return streamer_ ? streamer_->bytes_read() : 0; }

 private:
  struct Floats {
    Tensor tensor;
    StoredMatrix stored;
    bool is_key_scales = false;
  };

  WeightHandle* list(StoredMatrix stored);
  void count_per_token(const StoredMatrix& stored, double reads);
  std::size_t float_bytes() const;
  void load_resident(const WeightList& all, Backend& backend, const Progress& progress);

  std::deque<WeightHandle> handles_;
  std::deque<Floats> floats_;
  std::vector<WeightGroup> groups_ = std::vector<WeightGroup>(1);
  std::map<std::string, EncodingUse> encodings_;
  double bytes_per_token_ = 0;
  double weights_per_token_ = 0;
  std::uint64_t table_bytes_ = 0;
  Placement placement_;
  std::vector<Buffer> matrix_memory_;
  Buffer float_memory_;
  std::unique_ptr<Streamer> streamer_;  // null if all weights are resident
  std::unique_ptr<Buffer::Owner> offloading_;
};

}  // namespace sluice
