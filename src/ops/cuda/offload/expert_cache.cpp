#include "ops/cuda/offload/expert_cache.h"

#include <algorithm>

#include "ops/cuda/thresholds.h"

namespace sluice::cuda {
namespace {

// The cache leaves this much free, whatever its limit, for what the driver allocates.
constexpr std::uint64_t kDriverBytes = std::uint64_t{128} << 20;
// After another program has taken memory, the cache tries to grow again after this many operations.
constexpr std::size_t kPause = 4096;

}  // namespace

GpuExpertCache::~GpuExpertCache() { check_release(cudaStreamSynchronize(stream_.get())); }

void GpuExpertCache::add(const OffloadedLayer& layer) {
  Slots slots{PinnedMemory(layer.count() * sizeof(ExpertCopy))};
  std::uninitialized_value_construct_n(slots.copies(), layer.count());
  slots.last_use.resize(layer.count());
  slots.slot_bytes = round_up(layer.largest_bytes(), 256);
  for (std::size_t expert = 0; expert < layer.count(); ++expert)
    slots.most_slots += layer.is_movable() && layer.bytes(expert) != 0 ? 1 : 0;
  if (slots.most_slots != 0)
    slots.slab_slots =
        std::max<std::size_t>(1, std::min(kSlabBytes / slots.slot_bytes, slots.most_slots / 16));
  layers_.emplace(&layer, std::move(slots));
}

void GpuExpertCache::remove(const OffloadedLayer& layer) {
  const auto found = layers_.find(&layer);
  if (found == layers_.end()) return;
  check_release(cudaStreamSynchronize(stream_.get()));
  std::erase_if(fills_, [&](const Fill& fill) { return fill.layer == &layer; });
  started_ = ended_ = 0;  // the other layers' copies are started again
  for (const Buffer& slab : found->second.slabs) bytes_ -= slab.bytes();
  layers_.erase(found);
}

bool GpuExpertCache::has_priority(const Slots& a, const Slots& b) {
  const auto share = [](const Slots& layer) {
    const double held = static_cast<double>(layer.slots.size()) / static_cast<double>(layer.most_slots);
    return std::pair(layer.last_use.size() > 1, held);
  };
  return share(a) < share(b);
}

void GpuExpertCache::grow() {
  if (pause_ > 0) {
    --pause_;
    return;
  }
  while (true) {
    Slots* first = nullptr;
    for (auto& [layer, slots] : layers_) {
      if (slots.next_slab_slots() != 0 && (first == nullptr || has_priority(slots, *first))) first = &slots;
    }
    if (first == nullptr) return;
    const std::size_t count = first->next_slab_slots();
    const std::size_t bytes = count * first->slot_bytes;
    if (bytes_ + bytes > limits_.expert_cache || device_.allocated_bytes() + bytes > limits_.total) return;
    std::optional<Buffer> slab =
        device_.free_bytes() >= kDriverBytes + bytes ? device_.try_allocate(bytes) : std::nullopt;
    if (!slab) {
      pause_ = kPause;
      return;
    }
    for (std::size_t i = 0; i < count; ++i) first->slots.push_back({slab->address() + i * first->slot_bytes});
    first->slabs.push_back(std::move(*slab));
    bytes_ += bytes;
  }
}

bool GpuExpertCache::drop_slab() {
  auto last = layers_.end();
  for (auto each = layers_.begin(); each != layers_.end(); ++each) {
    if (!each->second.slabs.empty() && (last == layers_.end() || has_priority(last->second, each->second)))
      last = each;
  }
  if (last == layers_.end()) return false;
  finish_copies(*last->first);
  publish();
  Slots& slots = last->second;
  for (std::size_t left = slots.slabs.back().bytes(); left != 0; left -= slots.slot_bytes) {
    if (const std::size_t expert = slots.slots.back().expert; expert != kNoExpert)
      slots.copies()[expert] = {};
    slots.slots.pop_back();
  }
  bytes_ -= slots.slabs.back().bytes();
  slots.slabs.pop_back();
  return true;
}

bool GpuExpertCache::make_room(std::size_t bytes) {
  return device_.allocated_bytes() + bytes > limits_.total && drop_slab();
}

bool GpuExpertCache::give_way() {
  pause_ = kPause;
  return drop_slab();
}

void GpuExpertCache::touch(const OffloadedLayer& layer, std::span<const std::size_t> last_tokens) {
  Slots& slots = layers_.at(&layer);
  slots.batch_start = slots.batch_end;
  for (std::size_t expert = 0; expert < last_tokens.size(); ++expert) {
    if (last_tokens[expert] == 0) continue;
    slots.last_use[expert] = slots.batch_start + last_tokens[expert];
    slots.batch_end = std::max(slots.batch_end, slots.last_use[expert]);
  }
}

void GpuExpertCache::admit(const OffloadedLayer& layer, std::size_t expert) {
  std::size_t filling = layer.bytes(expert);
  for (const Fill& fill : fills_) filling += fill.layer->bytes(fill.expert);
  if (!fills_.empty() && filling > kMaxFillingBytes) return;
  Slots& slots = layers_.at(&layer);
  Slot* victim = nullptr;
  std::uint64_t oldest = slots.batch_start + 1;
  for (Slot& slot : slots.slots) {
    if (slot.expert == expert) return;
    const bool is_free = slot.expert == kNoExpert;
    const std::uint64_t last_use = is_free ? 0 : slots.last_use[slot.expert];
    if (last_use < oldest && (is_free || slots.copies()[slot.expert].data != nullptr))
      std::tie(victim, oldest) = std::pair(&slot, last_use);
  }
  if (victim == nullptr) return;
  if (spare_events_.empty()) spare_events_.emplace_back();
  Fill fill{&layer, expert, victim->memory, {}, std::move(spare_events_.back())};
  spare_events_.pop_back();
  layer.list_runs(expert, victim->memory, fill.runs);
  fills_.push_back(std::move(fill));
  if (victim->expert != kNoExpert) slots.copies()[victim->expert] = {};
  victim->expert = expert;
}

void GpuExpertCache::start_copies() {
  for (; started_ < fills_.size(); ++started_) {
    start_runs(fills_[started_].runs, device_, stream_.get());
    fills_[started_].end.record(stream_.get());
  }
}

void GpuExpertCache::poll() {
  while (ended_ < started_ && fills_[ended_].end.is_reached()) ++ended_;
}

void GpuExpertCache::publish() {
  for (; ended_ > 0; --ended_, --started_) {
    Fill& fill = fills_.front();
    layers_.at(fill.layer).copies()[fill.expert].data = fill.memory.as<std::uint8_t>();
    spare_events_.push_back(std::move(fill.end));
    fills_.pop_front();
  }
}

void GpuExpertCache::finish_copies(const OffloadedLayer& layer) {
  std::size_t end = fills_.size();
  while (end > ended_ && fills_[end - 1].layer != &layer) --end;
  if (end == ended_) return;
  start_copies();
  device_.wait_for(fills_[end - 1].end);
  ended_ = end;
}

}  // namespace sluice::cuda
