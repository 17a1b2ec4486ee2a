#pragma once

#include <optional>

#include "models/model.h"
#include "models/tower_pass.h"

namespace sluice {

struct MemoryLimits {
  // The limit for the whole process. The default is most of the available memory.
  std::optional<std::uint64_t> total = {};
  std::optional<std::uint64_t> kept_weights = {};  // see WeightLimits::kept
  // How many processes share the machine's memory equally, unless `total` is set.
  std::size_t processes = 1;
  // The limit on GPU memory. The default is most of what is free.
  std::optional<std::uint64_t> device = {};
  // The limit on the GPU's expert cache. The default is all that the state leaves.
  std::optional<std::uint64_t> expert_cache = {};
};

// How a process's memory is divided, as a MemoryPlan has decided.
struct MemoryAllocation {
  std::uint64_t total = 0;
  std::size_t chunk = 0;
  Placement weights;  // the first model's placement; any other model is fully resident
  // The MemoryBudget for running sequences and prefix cache snapshots.
  std::uint64_t state_bytes = 0;
  // An error message with the sizes, if not even a short sequence fits.
  std::string shortfall = {};

  // With a GPU, `state_bytes` are in its memory, and the members below apply.
  GpuLimits gpu = {};
  std::uint64_t expert_cache_bytes = 0;  // what the expert cache holds beside a short sequence
  std::uint64_t swap_bytes = 0;          // the main memory for state that no pass is using
};

// Divides one memory limit among weights, scratch and sequence state, before anything is loaded. The weights
// are resident if that leaves room for some state, and are streamed from disk otherwise. A GPU holds the
// scratch, the state and the weights; only offloaded weights and idle state are in main memory. With unified
// memory, the GPU's share counts against the one limit too.
class MemoryPlan {
 public:
  // How being one of several ranks changes a process's needs.
  struct Part {
    double state = 1;  // the largest fraction of any state buffer that this rank holds
    std::uint64_t bytes = 0;
    std::uint64_t bytes_per_row = 0;  // the extra memory for each token of a batch
  };

  // Counts the memory that the process already uses against the limit.
  explicit MemoryPlan(const MemoryLimits& limits = {});

  // Adds a model whose Runner verifies up to `draft_rows` draft tokens in a batch, and serves up to
  // `sequences` requests at once.
  void add(const Model& model, const Backend& backend, std::size_t draft_rows = 0, std::size_t sequences = 1);
  // The main memory that every plan leaves for a server's requests, even if none is set aside.
  static constexpr std::uint64_t kMinForRequests = std::uint64_t{16} << 20;
  void set_aside_for_requests(std::uint64_t bytes) { process_ += saturating_sub(bytes, kMinForRequests); }
  // Sets memory aside for a vision tower, in the first model's backend and in main memory.
  void set_aside_for_images(const TowerPass::Memory& bytes);
  void set_part(const Part& part) { part_ = part; }

  // Computes the allocation. `chunk` defaults to a large one if weights are streamed or copied to a GPU.
  // Otherwise it is Runner::kDefaultChunk, or on the CPU more for a model with many experts.
  MemoryAllocation estimate(std::optional<std::size_t> chunk) const;
  // Like estimate(), but throws if there is a shortfall.
  MemoryAllocation allocate(std::optional<std::size_t> chunk) const;

  // The largest chunk size whose scratch is a modest part of the memory. Large chunks help streaming, since a
  // forward pass reads each weight once however many tokens it has.
  std::size_t large_chunk() const;
  // Roughly how many bytes of the first model's weights could be resident.
  std::uint64_t capacity_for_weights() const;
  // Whether the GPU has room for its share of the weights that are not offloaded, if the model is split over
  // `ranks`, and for some state. That must hold `context` tokens, unless offloading more would mean reading
  // from disk.
  bool has_room_on_gpu(std::optional<std::size_t> chunk, std::size_t ranks, std::size_t context) const;

  // The scratch memory of a runner and its backend, for sequences of up to `context` tokens.
  static std::uint64_t scratch_bytes(const Model& model, const Backend& backend, std::size_t chunk,
                                     std::size_t draft_rows, std::size_t context);

 private:
  struct Entry {
    const Model* model;
    const Backend* backend;
    std::size_t draft_rows;
  };

  const Backend& first_backend() const { return *entries_.front().backend; }
  const Gpu* gpu() const { return first_backend().gpu(); }
  const WeightStore& weights() const { return entries_.front().model->weights; }
  std::uint64_t default_total() const;
  std::uint64_t device_total() const;
  std::uint64_t min_state() const;
  // The scratch memory that is needed if sequences may take `state` bytes in this process.
  std::uint64_t scratch_for(std::size_t chunk, std::uint64_t state) const;
  // The memory that is needed for everything except the first model's weights.
  std::uint64_t needs(std::size_t chunk, std::uint64_t state) const;
  // The GPU memory that is needed for everything except the first model's weights.
  std::uint64_t device_needs(std::size_t chunk, std::uint64_t state) const;
  // The main memory that is needed beside a GPU for everything except the first model's weights.
  std::uint64_t host_needs(std::size_t chunk) const;
  // The budget for sequence state, if state and scratch share `rest` bytes.
  std::uint64_t state_within(std::uint64_t rest, std::size_t chunk) const;
  // The chunk size that gives each routed expert enough rows, as far as `room` allows beside the state.
  std::size_t chunk_for_experts(std::uint64_t room) const;
  // The size of each of the two buffers through which prefill copies offloaded weights.
  std::size_t copy_buffer_bytes(const Placement& placement) const;
  // The chunk size for which copying or reading all weights once is a small part of a pass, as far as `room`
  // on the GPU allows.
  std::size_t chunk_for_offloading(std::uint64_t room) const;
  MemoryAllocation estimate_with_device(std::optional<std::size_t> chunk) const;

  MemoryLimits limits_;
  Part part_;
  std::vector<Entry> entries_;
  std::uint64_t process_;
  std::uint64_t usable_;
  std::uint64_t available_;
  std::uint64_t other_weights_ = 0;
  std::uint64_t other_device_weights_ = 0;
  std::uint64_t min_state_ = 0;
};

}  // namespace sluice
