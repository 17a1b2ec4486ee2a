#pragma once

#include <deque>
#include <map>

#include "ops/cuda/offload/layer.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Keeps the most recently used of each layer's offloaded experts in the GPU's spare memory. Copies run in the
// background, and an expert counts as cached only once its copy is seen to have ended.
//
// Kernels find the experts through a table in pinned memory, so no launch depends on what is cached. A table
// may change only while the GPU has no plan kernel to run. The members that change one say so.
//
// Each layer has its own slots: in a shared cache, a token that needs more experts than fit would evict each
// one just before its turn. Slots come and go in slabs, so that the KV cache gets memory in useful pieces.
class GpuExpertCache final : public BackgroundCache {
 public:
  explicit GpuExpertCache(Device& device) : device_(device), stream_(device.make_stream()) {}
  ~GpuExpertCache();

  void set_limits(const GpuLimits& limits) { limits_ = limits; }
  void add(const OffloadedLayer& layer);
  void remove(const OffloadedLayer& layer);
  // Takes what the limits leave. A new slot may be filled once the stream's next launch has run.
  void grow();

  const ExpertCopy* table(const OffloadedLayer& layer) const { return layers_.at(&layer).copies(); }
  // Notes which copies have ended.
  void poll();
  // Enters the experts whose copies have ended in the tables.
  void publish();
  // Notes a batch, in which `last_tokens` has one more than the last token of each expert, or 0.
  void touch(const OffloadedLayer& layer, std::span<const std::size_t> last_tokens);
  // Gives an expert that is being consumed the slot of the least recently used, unless the batch needs that
  // one or the bus is busy. This changes the layer's table.
  void admit(const OffloadedLayer& layer, std::size_t expert);
  // Waits for the copies that read the layer's memory.
  void finish_copies(const OffloadedLayer& layer);

  // make_room() and give_way() change tables.
  bool make_room(std::size_t bytes) override;
  bool give_way() override;
  void start_copies() override;

 private:
  static constexpr std::size_t kNoExpert = SIZE_MAX;

  struct Slot {
    Address memory;
    std::size_t expert = kNoExpert;
  };

  struct Slots {
    ExpertCopy* copies() const { return table.address().as<ExpertCopy>(); }
    std::size_t next_slab_slots() const { return std::min(slab_slots, most_slots - slots.size()); }

    PinnedMemory table;
    std::size_t slot_bytes = 0;
    std::size_t slab_slots = 0;
    std::size_t most_slots = 0;
    std::vector<Buffer> slabs = {};
    std::vector<Slot> slots = {};
    std::vector<std::uint64_t> last_use = {};  // by expert, on a clock of tokens
    std::uint64_t batch_start = 0;
    std::uint64_t batch_end = 0;
  };

  struct Fill {
    const OffloadedLayer* layer;
    std::size_t expert;
    Address memory;
    std::vector<OffloadedLayer::Run> runs;
    Event end;
  };

  // Whether `a` has the better claim to a slab. A dense MLP has the best, since every token needs all of it.
  static bool has_priority(const Slots& a, const Slots& b);
  bool drop_slab();

  Device& device_;
  Stream stream_;
  GpuLimits limits_;
  std::map<const OffloadedLayer*, Slots> layers_;
  std::uint64_t bytes_ = 0;
  std::size_t pause_ = 0;  // the calls of grow() that do nothing, after the GPU was found full
  // The first `ended_` fills have ended, and the first `started_` have been started.
  std::deque<Fill> fills_;
  std::size_t ended_ = 0;
  std::size_t started_ = 0;
  std::vector<Event> spare_events_;
};

}  // namespace sluice::cuda
