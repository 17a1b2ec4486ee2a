#include "loading/decode_speed.h"

#include "base/read_rate.h"
#include "checkpoint/derived.h"
#include "loading/devices.h"
#include "ops/check/random_weights.h"
#include "ops/check/routes.h"

namespace sluice {
namespace {

// Measures the best rate, in weights per second, of one token's matmul with a random matrix of a typical
// size.
double measure_matmul_rate(Backend& backend, const Encoding& encoding) {
  constexpr std::size_t kSide = 4096;
  constexpr double kSeconds = 0.05;
  constexpr int kMinRuns = 5;
  const std::size_t cols = round_up(kSide, encoding.scheme.block);
  std::mt19937 random;
  // Generating every row at random would take far longer than the matmuls.
  const std::vector<StoredMatrix> runs(kSide / Backend::kRowUnit,
                                       check::random_matrix(encoding, Backend::kRowUnit, cols, random));
  const LoadedMatrices loaded = backend.load(std::array{stacked(runs)}, {});
  const Buffer in = backend.allocate(cols * sizeof(float));
  const Buffer out = backend.allocate(kSide * sizeof(float));
  const std::array product = {
      MatmulArgs{{in.address(), 1, cols, cols}, &loaded.matrices.front(), {out.address(), 1, kSide, kSide}}};
  backend.upload(std::vector<float>(cols, 1), product.front().in);

  double best = 0;
  const Stopwatch all;
  for (int run = 0; run < kMinRuns || all.seconds() < kSeconds; ++run) {
    const Stopwatch one;
    backend.matmul(product);
    backend.wait();
    best = std::max(best, static_cast<double>(kSide * cols) / one.seconds());
  }
  return best;
}

double cached_share(const MemoryAllocation& allocation) {
  return static_cast<double>(allocation.expert_cache_bytes) /
         static_cast<double>(std::max<std::uint64_t>(allocation.weights.movable_bytes, 1));
}

}  // namespace

const PeakRates& DecodePredictor::gpu_rates(const ModelOptions& options) {
  if (!gpu_rates_) gpu_rates_ = measure_gpu_ceilings(options);
  return *gpu_rates_;
}

double DecodePredictor::read_rate(const Backend& backend, const ModelOptions& options) {
  if (backend.gpu() != nullptr) return gpu_rates(options).bytes_per_s;
  constexpr std::uint64_t kEnoughMemory = std::uint64_t{4} << 30;
  if (host_read_rate_ == 0) {
    host_read_rate_ = measure_read_rate(options.cpu.threads,
                                        std::min(kEnoughMemory, options.memory.value_or(kEnoughMemory)));
  }
  return host_read_rate_;
}

double DecodePredictor::matmul_rate(Backend& backend, const Encoding& encoding) {
  const bool on_device = backend.gpu() != nullptr;
  for (const MatmulRate& known : matmul_rates_) {
    if (known.on_device == on_device && known.scheme == encoding.scheme) return known.weights_per_second;
  }
  matmul_rates_.push_back({on_device, encoding.scheme, measure_matmul_rate(backend, encoding)});
  return matmul_rates_.back().weights_per_second;
}

double DecodePredictor::tokens_per_second(const OpenModel& open, const MemoryAllocation& allocation) {
  // This is a guess at what the host and the GPU lose in handing a layer to each other.
  constexpr double kHandOverSeconds = 20e-6;
  const Model& model = *open.model;
  const auto seconds_for = [&](std::span<WeightHandle* const> matrices, Backend& backend) {
    double seconds = 0;
    for (const WeightHandle* handle : matrices) {
      // A token reads only one row of the embedding, unless that is tied to the LM head.
      if (&handle->matrix == model.embedding && model.embedding != model.lm_head) continue;
      const StoredMatrix& stored = handle->stored;
      seconds +=
          std::max(static_cast<double>(backend.loaded_bytes(stored)) / read_rate(backend, open.options),
                   static_cast<double>(stored.rows * stored.cols) / matmul_rate(backend, stored.encoding));
    }
    return seconds;
  };

  // A token reads the recurrent state and writes it back.
  double seconds =
      2 * static_cast<double>(model.state.recurrent_bytes()) / read_rate(*open.backend, open.options);
  for (const WeightGroup& group : model.weights.groups()) {
    const auto passes = static_cast<double>(group.passes);
    seconds += passes * seconds_for(group.held_matrices(), *open.backend);
    const auto experts_on = [&](Backend& backend) {
      double sum = 0;
      for (const WeightList& expert : group.held_experts())
        sum += group.expert_layer()->chosen_share() * seconds_for(expert, backend);
      return sum;
    };
    if (!group.is_offloaded) {
      seconds += passes * experts_on(*open.backend);
      continue;
    }
    const Gpu& gpu = *open.backend->gpu();
    const double share = group.is_movable(gpu) ? cached_share(allocation) : 0;
    const double hits = group.experts ? check::expected_hit_rate(share) : share;
    const double on_gpu = hits * experts_on(*open.backend);
    const double on_cpu = (1 - hits) * experts_on(gpu.host());
    // The two work on a layer of experts together, but a dense MLP is either cached or not.
    seconds += passes * (kHandOverSeconds + (group.experts ? std::max(on_gpu, on_cpu) : on_gpu + on_cpu));
  }
  return 1 / seconds;
}

std::optional<double> DecodePredictor::gpu_prefill_limit(const OpenModel& open,
                                                         const MemoryAllocation& allocation) {
  const Model& model = *open.model;
  if (open.backend->gpu() == nullptr || allocation.weights.resident_bytes != allocation.weights.movable_bytes)
    return std::nullopt;
  const PeakRates& rates = gpu_rates(open.options);
  const double multiply_adds =
      model.weights.weights_per_token() - static_cast<double>(model.lm_head_weights());
  const auto copied = static_cast<double>(allocation.weights.movable_bytes - allocation.expert_cache_bytes);
  return 1 / std::max(multiply_adds / rates.multiply_adds_per_s,
                      copied / static_cast<double>(allocation.chunk) / rates.bus_bytes_per_s);
}

}  // namespace sluice
