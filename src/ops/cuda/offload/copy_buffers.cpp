#include "ops/cuda/offload/copy_buffers.h"

namespace sluice::cuda {

CopyBuffers::CopyBuffers(Queue& queue, std::size_t buffer_bytes)
    : device_(queue.device()), stream_(device_.make_stream()) {
  for (CopyBuffer& buffer : buffers_) buffer.memory = queue.allocate(buffer_bytes);
  std::uninitialized_value_construct_n(table_.address().as<ExpertCopy>(), kMaxExperts);
}

CopyBuffers::~CopyBuffers() {
  wait_nothrow();
  device_.wait_nothrow();
}

std::span<const std::size_t> CopyBuffers::start(const OffloadedLayer& layer,
                                                std::span<const std::size_t> experts) {
  assert(has_free_buffer() && layer.largest_bytes() <= buffer_bytes());
  Wave wave{&buffers_[started_ % buffers_.size()], {}};
  runs_.clear();
  for (std::size_t used = 0; !experts.empty() && used + layer.bytes(experts.front()) <= buffer_bytes();
       experts = experts.subspan(1)) {
    const Address place = wave.buffer->memory.address() + used;
    layer.list_runs(experts.front(), place, runs_);
    wave.experts.emplace_back(experts.front(), place);
    used += layer.bytes(experts.front());
  }
  wave.buffer->computed.hold_back(stream_.get());
  start_runs(runs_, device_, stream_.get());
  wave.buffer->filled.record(stream_.get());
  waves_.push_back(std::move(wave));
  ++started_;
  return experts;
}

// An earlier wave's plan may be reading the table meanwhile, but it skips entries with another wave's number.
void CopyBuffers::compute(ExpertLaunches launches, std::span<const std::size_t> rows) {
  const Wave wave = std::move(waves_.front());
  waves_.pop_front();
  auto* table = table_.address().as<ExpertCopy>();
  PlanCall& plan = launches.plan;
  plan.copies = table;
  plan.wave = ++computed_;
  plan.shared = {};
  plan.tasks = 0;
  for (const auto& [expert, place] : wave.experts) {
    table[expert] = {place.as<std::uint8_t>(), plan.wave};
    plan.tasks += static_cast<int>(ceil_div(rows[expert], plan.panel));
    device_.counts().copied_routes += rows[expert];
  }
  launch_now(plan_experts(plan), device_);
  wave.buffer->filled.hold_back(device_.stream());
  launches.for_each_step([&](const Launch& launch) { launch_now(launch, device_); });
  wave.buffer->computed.record(device_.stream());
}

void CopyBuffers::wait_for_copies() { device_.wait_for(buffers_[(started_ + 1) % buffers_.size()].filled); }

}  // namespace sluice::cuda
