// Times a GPU's layers of offloaded experts in decoding, on routes with and without the locality of a trained
// router. The experts have Qwen3.5-35B's shape, in Q4_K with random weights. Nothing else of a model runs.
#include <fmt/format.h>

#include "base/system.h"
#include "checkpoint/gguf_types.h"
#include "ops/check/offloaded_experts.h"
#include "ops/check/routes.h"
#include "ops/check/workbench.h"
#include "ops/cuda/cuda_backend.h"

namespace sluice {
namespace {

constexpr std::size_t kLayers = 10;
constexpr std::size_t kExperts = 256;
constexpr std::size_t kTopK = 8;
constexpr std::size_t kWidth = 2048;
constexpr std::size_t kIntermediate = 512;
constexpr std::size_t kWarmUpTokens = 200;
constexpr std::size_t kTimedTokens = 300;

void replay(Backend& backend, std::span<const check::LoadedExperts> layers, bool has_locality) {
  constexpr std::size_t kTokens = kWarmUpTokens + kTimedTokens;
  check::Workbench bench(backend);
  std::vector<Tensor> routes;
  for (unsigned layer = 0; layer < layers.size(); ++layer) {
    check::RouteSource source(kExperts, kTopK, has_locality, layer);
    check::Floats all;
    while (all.size() < kTokens * kTopK) {
      for (const std::uint32_t expert : source.next()) all.push_back(std::bit_cast<float>(expert));
    }
    routes.push_back(bench.tensor(kTopK, all));
  }
  const Tensor chosen = bench.zeros(1, kTopK);
  const Tensor in = bench.normal(1, kWidth);
  const Tensor out = bench.zeros(1, kWidth);
  const auto decode = [&](std::size_t first, std::size_t end) {
    for (std::size_t token = first; token < end; ++token) {
      for (std::size_t layer = 0; layer < layers.size(); ++layer) {
        backend.assign(routes[layer].slice(token, 1), chosen);
        backend.experts(
            {&layers[layer], {chosen.holding<std::uint32_t>(), in.columns(0, kTopK)}, nullptr, {}, in, out});
      }
      backend.wait();
    }
  };
  decode(0, kWarmUpTokens);
  const GpuCounters before = backend.gpu()->counters();
  const Stopwatch stopwatch;
  decode(kWarmUpTokens, kTokens);
  const auto steps = static_cast<double>(kTimedTokens * layers.size());
  const double seconds = stopwatch.seconds();
  const GpuCounters after = backend.gpu()->counters();
  fmt::print("  {} routes: {:3.0f}% cached, {:.0f} us and {:.2f} MB to the GPU for each layer\n",
             has_locality ? "local " : "random",
             100 * static_cast<double>(after.cached_routes - before.cached_routes) / steps / kTopK,
             1e6 * seconds / steps,
             static_cast<double>(after.bytes_to_gpu - before.bytes_to_gpu) / steps / 1e6);
}

void run(std::size_t threads) {
  const Encoding& q4_k = *gguf_encoding(12);
  std::mt19937 random(1);
  const StoredMatrix wide = check::random_matrix(q4_k, kIntermediate, kWidth, random);
  const StoredMatrix down = check::random_matrix(q4_k, kWidth, kIntermediate, random);
  std::vector<StoredMatrix> layer;
  for (std::size_t i = 0; i <= kExperts; ++i) layer.insert(layer.end(), {wide, wide, down});
  const std::unique_ptr<Backend> backend = make_cuda_backend({{.threads = threads}});
  Gpu& gpu = *backend->gpu();
  const check::OffloadedExperts experts(gpu, layer, kLayers);
  fmt::print("{}\n", backend->description());
  // The cache only grows, so the sizes ascend.
  for (const std::size_t slots : {0, 32, 64, 128, 256}) {
    gpu.set_limits(
        {gpu.capacity(), kLayers * slots * (2 * backend->loaded_bytes(wide) + backend->loaded_bytes(down))});
    fmt::print("{} of {} experts cached\n", slots, kExperts);
    for (const bool has_locality : {true, false}) replay(*backend, experts.layers(), has_locality);
  }
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  try {
    sluice::run(argc > 1 ? std::stoul(argv[1]) : 0);
  } catch (const std::exception& error) {
    fmt::print(stderr, "usage: offload_bench [THREADS]\n{}\n", error.what());
    return 1;
  }
}
