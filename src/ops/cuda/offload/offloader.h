#pragma once

#include <list>

#include "ops/cuda/offload/copy_buffers.h"
#include "ops/cuda/offload/copy_policy.h"
#include "ops/cuda/offload/expert_cache.h"

namespace sluice::cuda {

// Runs layers whose experts are in main memory. The GPU sends the routes to the host, and goes on with the
// shared expert and those in its cache. Meanwhile the host has the busiest of the others copied, and computes
// the rest. Each route's output is the same bits in all three cases, and the GPU adds them up.
class Offloader {
 public:
  // Without `rates`, they are measured on the first layer that may be copied.
  Offloader(Queue& queue, ExpertDriver& driver, OffloadHost& host, std::optional<OffloadRates> rates);
  ~Offloader();

  void set_limits(const GpuLimits& limits);
  // Implements Gpu::offload().
  std::unique_ptr<Buffer::Owner> add_layers(std::span<const ExpertProvider* const> layers,
                                            std::span<const Buffer> memory, const Gpu& gpu);

  bool has_layers() const { return !layers_.empty(); }
  // These return null if the weights are not offloaded.
  const OffloadedLayer* find(const ExpertProvider* provider) const;
  const OffloadedLayer* find(const Mlp& dense) const;

  // Queues the operation. One without routes is a dense MLP.
  void run(const OffloadedLayer& layer, const MoeArgs& op);

 private:
  class Registration;

  // An operation, and where the host finds its operands.
  struct Step {
    const OffloadedLayer* layer;
    ExpertLaunches launches;
    Tensor in;
    Tensor host_in;
    View<std::uint32_t> host_routes;

    std::size_t top_k() const { return launches.plan.top_k; }
    std::size_t expert_of(std::size_t route) const {
      return host_routes.empty() ? 0 : host_routes.row(0)[route];
    }
  };

  bool may_copy(const OffloadedLayer& layer) const;
  void send_to_host(Tensor from, Tensor to);
  // The members below run on the host once the GPU has chosen the routes.
  void serve(const Step& step);
  void group_routes(const Step& step);
  void list_missing(const Step& step);
  void prepare_cpu_rows(const Step& step);
  void serve_ready(const Step& step, std::span<const std::size_t> ready);
  void copy_and_compute(const Step& step, std::span<const std::size_t> experts);
  void copy_ahead(const Step& step);

  Queue& queue_;
  ExpertDriver& driver_;
  OffloadHost& host_;
  std::optional<OffloadRates> rates_;
  std::list<OffloadedLayer> layers_;
  GpuExpertCache cache_;
  std::optional<CopyBuffers> buffers_;
  Event routed_;
  PinnedMemory inputs_;
  PinnedMemory outputs_;

  // The experts whose copies were started while the layer before theirs ran, for so many tokens.
  const OffloadedLayer* ahead_layer_ = nullptr;
  std::size_t ahead_tokens_ = 0;
  std::vector<std::size_t> ahead_;

  // The members below describe the step in progress.
  std::vector<std::size_t> rows_;  // this and the next three are by expert
  std::vector<std::size_t> last_tokens_;
  std::vector<std::size_t> first_routes_;
  std::vector<bool> is_copied_;
  std::vector<std::size_t> routes_;  // sorted by expert
  std::vector<ExpertLoad> loads_;
  std::vector<std::size_t> missing_;
  std::vector<std::size_t> chosen_;
  Tensor cpu_outputs_;
  int* cpu_routes_ = nullptr;  // the route of each of those rows
  std::vector<const float*> in_rows_;
  std::vector<float*> out_rows_;
  std::vector<MlpRows> work_;
};

}  // namespace sluice::cuda
