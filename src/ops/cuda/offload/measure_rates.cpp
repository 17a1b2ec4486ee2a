#include "ops/cuda/offload/measure_rates.h"

namespace sluice::cuda {

OffloadRates measure_offload_rates(const OffloadedLayer& layer, OffloadHost& host, CopyBuffers& buffers) {
  constexpr double kEnoughBytes = 128e6;  // more than most processors' caches hold
  constexpr std::size_t kManyRows = 32;
  const ExpertProvider& provider = layer.provider();
  std::vector<std::size_t> sample;
  double bytes = 0;
  double weights = 0;
  for (std::size_t expert = 0; expert < layer.count() && bytes < kEnoughBytes; ++expert) {
    if (!provider.holds(expert)) continue;
    sample.push_back(expert);
    bytes += static_cast<double>(layer.bytes(expert));
    weights += static_cast<double>(layer.weights(expert));
  }

  const Mlp& first = provider.weights(sample.front());
  const std::vector<float> input(first.gate->cols, 1);
  const std::vector<const float*> in(kManyRows, input.data());
  std::vector<float> outputs(sample.size() * kManyRows * first.down->rows);
  std::vector<float*> out(sample.size() * kManyRows);
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = &outputs[i * first.down->rows];
  const auto cpu_seconds = [&](std::span<const std::size_t> ready, std::size_t rows) {
    std::vector<MlpRows> work;
    for (const std::size_t expert : ready)
      work.push_back({provider.weights(expert), std::span(in).first(rows),
                      std::span(out).subspan(work.size() * rows, rows)});
    const Stopwatch stopwatch;
    host.mlps(work);
    return stopwatch.seconds();
  };
  const auto bus_seconds = [&](std::span<const std::size_t> ready) {
    const Stopwatch stopwatch;
    for (; !ready.empty(); buffers.drop_waves()) ready = buffers.start(layer, ready);
    buffers.wait_for_copies();
    return stopwatch.seconds();
  };

  // The first round also pays for waking threads and for their working memory.
  OffloadRates rates;
  for (int round = 0; round < 2; ++round) {
    double copying = 0;
    double reading = 0;
    double multiplying = 0;
    provider.provide(sample, [&](std::span<const std::size_t> ready) {
      reading += cpu_seconds(ready, 1);
      multiplying += cpu_seconds(ready, kManyRows);
      copying += bus_seconds(ready);
    });
    rates = {bytes / copying, bytes / reading, kManyRows * weights / multiplying};
  }
  return rates;
}

}  // namespace sluice::cuda
