#pragma once

#include "ops/backend.h"
#include "ops/check/loaded_experts.h"

namespace sluice::check {

// Layers of experts in main memory, which a GPU's backend runs. All have copies of the same matrices, in the
// order that LoadedExperts takes.
class OffloadedExperts {
 public:
  OffloadedExperts(Gpu& gpu, std::span<const StoredMatrix> layer, std::size_t layers,
                   Activation activation = {}) {
    std::vector<StoredMatrix> all;
    for (std::size_t i = 0; i < layers; ++i) all.insert(all.end(), layer.begin(), layer.end());
    loaded_ = gpu.host().load(all, {});
    for (std::size_t i = 0; i < layers; ++i)
      layers_.emplace_back(std::span(loaded_.matrices).subspan(i * layer.size(), layer.size()), activation);
    std::vector<const ExpertProvider*> providers(layers);
    std::ranges::transform(layers_, providers.begin(), [](const LoadedExperts& each) { return &each; });
    offloading_ = gpu.offload(providers, {&loaded_.memory, 1});
  }

  std::span<const LoadedExperts> layers() const { return layers_; }

 private:
  LoadedMatrices loaded_;
  std::vector<LoadedExperts> layers_;
  std::unique_ptr<Buffer::Owner> offloading_;
};

}  // namespace sluice::check
