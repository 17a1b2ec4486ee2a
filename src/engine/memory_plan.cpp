#include "engine/memory_plan.h"

#include "base/system.h"
#include "engine/runner.h"
#include "engine/sampler.h"

namespace sluice {
namespace {

// A margin for code that is not yet paged in, lists of tokens and pages, and the buffers used in loading. A
// few requests reuse those buffers' room later.
constexpr std::uint64_t kMargin = std::uint64_t{48} << 20;
constexpr std::uint64_t kDeviceMargin = std::uint64_t{256} << 20;
// The GPU's memory for staged inputs, tables and graphs.
constexpr std::uint64_t kDeviceInputBytes = std::uint64_t{32} << 20;
// While weights are streamed, sequence state gets 1/kStateShareDivisor of the memory. Weights are streamed if
// keeping them resident would leave the state less than half of that.
constexpr std::uint64_t kStateShareDivisor = 16;
// Weights are never streamed to make room for more state than this. To reach this much state, the default
// limit may grow from 90% of the available memory to all of it.
constexpr std::uint64_t kTargetStateBytes = std::uint64_t{1} << 30;

std::uint64_t scaled(std::uint64_t bytes, double factor) {
  constexpr double kMost = 0x1p62;
  return static_cast<std::uint64_t>(std::min(kMost, static_cast<double>(bytes) * factor));
}

// The backend's working memory for the cache group that needs the most.
std::uint64_t work_bytes(const Model& model, const Backend& backend, std::size_t chunk, std::size_t context) {
  const std::size_t floats =
      chunk * (backend.gpu() != nullptr ? model.intermediate_width() : model.work_width());
  std::uint64_t bytes = model.state.groups().empty() ? backend.work_bytes(floats, {}, context) : 0;
  for (const CacheGroup& group : model.state.groups())
    bytes = std::max<std::uint64_t>(bytes, backend.work_bytes(floats, group.shape, context));
  return bytes;
}

}  // namespace

MemoryPlan::MemoryPlan(const MemoryLimits& limits)
    : limits_(limits),
      process_(resident_bytes() + kMargin),
      usable_(usable_memory_bytes()),
      available_(available_memory_bytes() / limits.processes) {}

void MemoryPlan::add(const Model& model, const Backend& backend, std::size_t draft_rows,
                     std::size_t sequences) {
  if (!entries_.empty()) {
    const Placement whole = model.weights.place(backend);
    other_weights_ += whole.resident_bytes;
    other_device_weights_ += whole.device_bytes;
  }
  entries_.push_back({&model, &backend, draft_rows});
  if (model.pooling.keeps_lm_head()) process_ += sequences * model.vocabulary() * Sampler::kBytesPerToken;
  min_state_ += MemoryBudget::cost(model.state.recurrent_bytes());
  for (const CacheGroup& group : model.state.groups())
    min_state_ += MemoryBudget::cost(group.page_bytes(backend));
}

void MemoryPlan::set_aside_for_images(const TowerPass::Memory& bytes) {
  (gpu() != nullptr ? other_device_weights_ : other_weights_) += bytes.backend;
  other_weights_ += bytes.host;
}

std::uint64_t MemoryPlan::scratch_bytes(const Model& model, const Backend& backend, std::size_t chunk,
                                        std::size_t draft_rows, std::size_t context) {
  return Runner::scratch_bytes(model, chunk, draft_rows) + work_bytes(model, backend, chunk, context) +
         (backend.gpu() != nullptr ? kDeviceInputBytes : 0);
}

std::uint64_t MemoryPlan::default_total() const {
  return std::min(usable_, limits_.total.value_or(available_ / 10 * 9));
}

// By default, some GPU memory is left for the driver and for fragmentation.
std::uint64_t MemoryPlan::device_total() const {
  if (gpu()->has_unified_memory())
    return std::min(saturating_sub(default_total(), process_),
                    limits_.device.value_or(MemoryBudget::kUnlimited));
  const std::uint64_t room = gpu()->capacity();
  return std::min(room, limits_.device.value_or(saturating_sub(room / 100 * 97, kDeviceMargin)));
}

std::uint64_t MemoryPlan::min_state() const { return scaled(min_state_, part_.state); }

std::uint64_t MemoryPlan::scratch_for(std::size_t chunk, std::uint64_t state) const {
  const std::uint64_t whole = part_.state > 0 ? scaled(state, 1 / part_.state) : 0;
  std::uint64_t bytes = part_.bytes + chunk * part_.bytes_per_row;
  for (const auto& [model, own, draft_rows] : entries_) {
    const std::uint64_t pages =
        whole / std::max<std::size_t>(1, model->state.full_attention_page_bytes(*own));
    const std::size_t context =
        std::min<std::uint64_t>(ceil_div(model->context_length, kPageTokens), pages) * kPageTokens;
    bytes += scratch_bytes(*model, *own, chunk, draft_rows, context);
  }
  return bytes;
}

std::uint64_t MemoryPlan::needs(std::size_t chunk, std::uint64_t state) const {
  return process_ + other_weights_ + scratch_for(chunk, state) + state;
}

std::uint64_t MemoryPlan::device_needs(std::size_t chunk, std::uint64_t state) const {
  return other_device_weights_ + scratch_for(chunk, state) + state;
}

std::uint64_t MemoryPlan::host_needs(std::size_t chunk) const {
  std::uint64_t bytes = process_ + other_weights_ + part_.bytes + chunk * part_.bytes_per_row;
  for (const Entry& entry : entries_) {
    if (entry.model->weights.is_offloaded())
      bytes += work_bytes(*entry.model, entry.backend->gpu()->host(), chunk, 0);
  }
  return bytes;
}

// Scratch grows with the context that the state allows, so this errs on the safe side.
std::uint64_t MemoryPlan::state_within(std::uint64_t rest, std::size_t chunk) const {
  if (part_.state <= 0) return MemoryBudget::kUnlimited;
  const std::uint64_t state =
      saturating_sub(rest, scratch_for(chunk, rest - scratch_for(chunk, min_state())));
  return std::max(min_state_, scaled(state, 1 / part_.state));
}

std::size_t MemoryPlan::large_chunk() const {
  const std::uint64_t total = gpu() != nullptr ? device_total() : default_total();
  std::size_t chunk = 8 * Runner::kDefaultChunk;
  while (chunk > Runner::kDefaultChunk && scratch_for(chunk, min_state()) > total / 8) chunk /= 2;
  return chunk;
}

std::size_t MemoryPlan::chunk_for_experts(std::uint64_t room) const {
  // With fewer rows, reading and unpacking an expert takes a large share of its time.
  constexpr std::size_t kRowsPerExpert = 32;
  constexpr std::size_t kMaxChunk = 4 * Runner::kDefaultChunk;
  std::size_t wanted = 0;
  for (const WeightGroup& group : weights().groups()) {
    if (group.experts)
      wanted = std::max(wanted, kRowsPerExpert * group.experts->count() / group.experts->top_k());
  }
  std::size_t chunk = Runner::kDefaultChunk;
  while (chunk < std::min(wanted, kMaxChunk) && needs(2 * chunk, min_state() + kTargetStateBytes) <= room)
    chunk *= 2;
  return chunk;
}

std::uint64_t MemoryPlan::capacity_for_weights() const {
  constexpr std::size_t kChunk = Runner::kDefaultChunk;
  if (gpu() == nullptr || gpu()->has_unified_memory())
    return saturating_sub(default_total(), needs(kChunk, default_total() / kStateShareDivisor));
  return saturating_sub(device_total(), device_needs(kChunk, device_total() / kStateShareDivisor)) +
         (weights().is_offloaded() ? saturating_sub(default_total(), host_needs(kChunk)) : 0);
}

std::size_t MemoryPlan::copy_buffer_bytes(const Placement& placement) const {
  return std::min(placement.movable_layer_bytes,
                  std::max(placement.movable_expert_bytes, device_total() / 32));
}

bool MemoryPlan::has_room_on_gpu(std::optional<std::size_t> chunk, std::size_t ranks,
                                 std::size_t context) const {
  const Model& model = *entries_.front().model;
  const Placement whole = weights().place(first_backend());
  const std::uint64_t experts =
      whole.offloaded_expert_layers == 0 ? weights().expert_bytes(first_backend()) : 0;
  const std::uint64_t divided = experts != 0 ? experts : whole.device_bytes;
  const std::uint64_t share = whole.device_bytes - divided + ceil_div(divided, ranks);
  const std::uint64_t room = saturating_sub(device_total(), share + 2 * copy_buffer_bytes(whole));
  const std::size_t rows =
      chunk.value_or(whole.movable_bytes != 0 ? chunk_for_offloading(room) : Runner::kDefaultChunk);
  std::uint64_t state = min_state() + std::min(kTargetStateBytes, device_total() / kStateShareDivisor / 2);
  if (!gpu()->has_unified_memory() &&
      weights().loaded_bytes(first_backend()) / ranks + process_ <= default_total()) {
    const std::size_t pages = ceil_div(context, kPageTokens);
    state = std::max(state, min_state() + pages * model.state.full_attention_page_bytes(first_backend()));
  }
  return device_needs(rows, state) <= room;
}

std::size_t MemoryPlan::chunk_for_offloading(std::uint64_t room) const {
  std::size_t chunk = 16 * Runner::kDefaultChunk;
  while (chunk > Runner::kDefaultChunk &&
         (scratch_for(chunk, min_state()) > room / 4 ||
          host_needs(chunk) - host_needs(0) > default_total() / kStateShareDivisor))
    chunk /= 2;
  return chunk;
}

MemoryAllocation MemoryPlan::estimate_with_device(std::optional<std::size_t> chunk) const {
  const bool is_unified = gpu()->has_unified_memory();
  MemoryAllocation result{default_total(), chunk.value_or(Runner::kDefaultChunk),
                          weights().place(first_backend())};
  const std::size_t copy_buffer = copy_buffer_bytes(result.weights);
  const std::uint64_t fixed = other_device_weights_ + result.weights.device_bytes + 2 * copy_buffer;
  const auto place = [&](std::uint64_t state) {
    const std::uint64_t gpus_share =
        is_unified ? fixed + scratch_for(result.chunk, min_state()) + min_state() : 0;
    result.weights = weights().place(
        first_backend(), {saturating_sub(result.total, host_needs(result.chunk) + gpus_share + state),
                          limits_.kept_weights.value_or(WeightLimits::kNone)});
  };
  place(0);
  if (!chunk && (copy_buffer != 0 || !result.weights.is_resident())) {
    result.chunk = chunk_for_offloading(saturating_sub(device_total(), fixed));
    place(0);
  }
  if (!result.weights.is_resident()) place(result.total / kStateShareDivisor);

  const std::uint64_t on_host = host_needs(result.chunk) + result.weights.memory_bytes();
  const std::uint64_t spare = saturating_sub(result.total, on_host);
  const std::uint64_t on_gpu = is_unified ? std::min(device_total(), spare) : device_total();
  const std::uint64_t scratch = scratch_for(result.chunk, min_state());
  const std::uint64_t least = fixed + scratch + min_state();
  if (least > on_gpu) {
    result.shortfall = fmt::format(
        "on the GPU the weights need {}, scratch {} and a short sequence {}: {} in all, but it has room for "
        "{}; "
        "choose {}a smaller file or --chunk, or --quantize",
        format_bytes(fixed - 2 * copy_buffer), format_bytes(scratch + 2 * copy_buffer),
        format_bytes(min_state()), format_bytes(least), format_bytes(on_gpu),
        weights().is_offloaded() ? "" : "--experts cpu, ");
    return result;
  }
  if (const std::uint64_t most = limits_.total ? result.total : usable_; on_host > most) {
    result.shortfall =
        fmt::format("beside the GPU, {} of main memory is needed, but only {} may be used; see --memory",
                    format_bytes(on_host), format_bytes(most));
    return result;
  }
  result.state_bytes = state_within(on_gpu - fixed, result.chunk);
  result.gpu = {on_gpu, limits_.expert_cache.value_or(is_unified ? 0 : on_gpu), copy_buffer};
  for (const Entry& entry : entries_)
    result.gpu.work =
        std::max<std::uint64_t>(result.gpu.work, work_bytes(*entry.model, *entry.backend, result.chunk, 0));
  result.expert_cache_bytes =
      std::min({result.gpu.expert_cache, result.weights.movable_bytes, on_gpu - least});
  result.swap_bytes = is_unified ? 0 : spare;
  return result;
}

MemoryAllocation MemoryPlan::estimate(std::optional<std::size_t> chunk) const {
  if (gpu() != nullptr) return estimate_with_device(chunk);
  const std::uint64_t kept = limits_.kept_weights.value_or(WeightLimits::kNone);
  MemoryAllocation result{default_total(), chunk.value_or(Runner::kDefaultChunk),
                          weights().place(first_backend(), {.kept = kept})};
  const auto beside_weights = [&](std::uint64_t state) {
    return needs(result.chunk, std::max(min_state(), part_.state > 0 ? state : 0));
  };

  const std::uint64_t fair = result.weights.memory_bytes() + beside_weights(min_state() + kTargetStateBytes);
  if (!limits_.total && fair <= available_) result.total = std::max(result.total, fair);
  const std::uint64_t modest =
      std::min(min_state() + kTargetStateBytes, result.total / kStateShareDivisor / 2);
  if (!result.weights.is_resident() ||
      result.weights.memory_bytes() + beside_weights(modest) > result.total) {
    result.chunk = chunk.value_or(large_chunk());
    result.weights = weights().place(
        first_backend(),
        {saturating_sub(result.total, beside_weights(result.total / kStateShareDivisor)), kept});
  } else if (!chunk) {
    result.chunk = chunk_for_experts(result.total - result.weights.memory_bytes());
  }

  const std::uint64_t scratch = scratch_for(result.chunk, min_state());
  const std::uint64_t fixed = process_ + other_weights_ + result.weights.memory_bytes();
  const std::uint64_t least = fixed + scratch + min_state();
  if (!limits_.total) result.total = std::min(usable_, std::max(result.total, least));
  if (least > result.total) {
    result.shortfall = fmt::format(
        "the weights need {} of memory{}, scratch {}, a short sequence {} and the program {}: {} in all, but "
        "{} {}; "
        "choose a smaller file or --chunk, or --quantize",
        format_bytes(fixed - process_), result.weights.is_resident() ? "" : " even if they are streamed",
        format_bytes(scratch), format_bytes(min_state()), format_bytes(process_), format_bytes(least),
        result.total == usable_ ? "what can be used here is" : "--memory is", format_bytes(result.total));
    return result;
  }
  result.state_bytes = state_within(result.total - fixed, result.chunk);
  return result;
}

MemoryAllocation MemoryPlan::allocate(std::optional<std::size_t> chunk) const {
  MemoryAllocation allocation = estimate(chunk);
  if (!allocation.shortfall.empty()) throw Error(allocation.shortfall);
  return allocation;
}

}  // namespace sluice
