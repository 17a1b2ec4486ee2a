#pragma once

#include "cluster/leader.h"
#include "models/tiny_model.h"

namespace sluice::test {

inline constexpr cluster::RunConfig kTerms{50, 0};

// Where a tiny model's weights are.
struct Placing {
  std::size_t ranks = 1;
  cluster::Split split = cluster::Split::kLayers;
  // The part of its experts that each rank keeps, beside all else. Below 0, blocks stream too.
  std::optional<double> cached = {};
  std::vector<std::uint64_t> capacities = {};              // by default equal
  std::vector<Path> copies = {};                           // of the model, one for each rank
  std::function<std::unique_ptr<Backend>()> backend = {};  // in place of the CPU's
  // With a GPU: whether experts and dense MLPs are in main memory, and the share of them that it may cache.
  bool offloads = false;
  double cached_on_gpu = 0;
  std::size_t experts_in_a_wave = 2;
  std::function<void(Model&)> edit = {};  // changes the weights before they are placed

  std::unique_ptr<Backend> make_backend(const CpuOptions& cpu) const {
    return backend ? backend() : make_cpu_backend(cpu);
  }
};

// A tiny model that is loaded like that. Ranks are threads, and cut passes into pieces of a few rows.
class PlacedModel {
 public:
  PlacedModel(const Path& path, const Placing& placing, const cluster::RunConfig& run_config,
              const CpuOptions& cpu = {.threads = 1}, const ReadOptions& options = {});

  // There may be only one at a time.
  Runner runner(const MemoryBudget& budget = MemoryBudget());
  Logits logits(std::span<const Token> tokens);

  const Model& model() const { return *model_; }
  Backend& backend() const { return *backend_; }
  cluster::Leader& leader() { return *leader_; }

 private:
  cluster::RunConfig run_config_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Model> model_;
  std::vector<std::jthread> workers_;
  std::optional<cluster::Link> link_;
  std::optional<cluster::Leader> leader_;
};

}  // namespace sluice::test
