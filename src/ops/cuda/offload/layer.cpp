#include "ops/cuda/offload/layer.h"

#include "ops/cuda/weights.h"

namespace sluice::cuda {

OffloadedLayer::OffloadedLayer(const ExpertProvider& provider, const OffloadHost& host, const Gpu& gpu)
    : provider_(provider), host_(host), bytes_(provider.count()) {
  for (std::size_t expert = 0; expert < count(); ++expert) {
    const Mlp& mlp = provider.weights(expert);
    if (provider.holds(expert)) bytes_[expert] = describe(mlp).bytes();
    for (const Matrix* matrix : {mlp.gate, mlp.up, mlp.down})
      is_movable_ = is_movable_ && gpu.matches_host(matrix->scheme);
  }
}

std::size_t OffloadedLayer::weights(std::size_t expert) const {
  const Mlp& mlp = provider_.weights(expert);
  return mlp.gate->rows * (2 * mlp.gate->cols + mlp.down->rows);
}

void OffloadedLayer::list_runs(std::size_t expert, Address to, std::vector<Run>& runs) const {
  // A copy must stay within one pinned buffer, and streamed experts may lie in different ones.
  const std::size_t first_joinable = provider_.is_resident() ? 0 : runs.size();
  const Mlp& mlp = provider_.weights(expert);
  for (const Matrix* matrix : {mlp.gate, mlp.up, mlp.down}) {
    Address next = std::exchange(to, to + describe(*matrix).bytes());
    const auto add = [&](std::span<const std::byte> from) {
      Run* last = runs.size() > first_joinable ? &runs.back() : nullptr;
      if (last != nullptr && std::to_address(last->from.end()) == from.data() &&
          last->to + last->from.size() == next) {
        last->from = {last->from.data(), last->from.size() + from.size()};
      } else {
        runs.push_back({from, next});
      }
      next = next + from.size();
    };
    host_.visit_tiles(*matrix, std::cref(add));
  }
}

void start_runs(std::span<const OffloadedLayer::Run> runs, const Device& device, cudaStream_t stream) {
  for (const auto& [from, to] : runs)
    device.start_copy(from.data(), to.as<void>(), from.size(), cudaMemcpyHostToDevice, stream);
}

}  // namespace sluice::cuda
