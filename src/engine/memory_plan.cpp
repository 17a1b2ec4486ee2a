#include "engine/memory_plan.h"

#include "base/system.h"
#include "engine/runner.h"
#include "engine/sampler.h"

namespace sluice {
namespace {

// For code that is yet to be paged in, the buffers of loading, and lists of tokens and pages.
constexpr std::uint64_t kMargin = std::uint64_t{48} << 20;
// State gets one part in this many of the total while weights stream. They do so rather than leave it half
// that.
constexpr std::uint64_t kStateParts = 16;
// More state than this is not worth streaming for, but is worth the last tenth of the available memory.
constexpr std::uint64_t kFairState = std::uint64_t{1} << 30;

std::uint64_t scaled(std::uint64_t bytes, double factor) {
  constexpr double kMost = 0x1p62;
  return static_cast<std::uint64_t>(std::min(kMost, static_cast<double>(bytes) * factor));
}

}  // namespace

MemoryPlan::MemoryPlan(const MemoryLimits& limits)
    : limits_(limits),
      process_(resident_bytes() + kMargin),
      usable_(usable_memory_bytes()),
      available_(available_memory_bytes() / limits.processes) {}

void MemoryPlan::add(const Model& model, const Backend& backend, std::size_t draft_rows,
                     std::size_t sequences) {
  if (!entries_.empty()) other_weights_ += model.weights.loaded_bytes(backend);
  entries_.push_back({&model, &backend, draft_rows});
  process_ += sequences * model.vocabulary() * Sampler::kBytesPerToken;
  for (const std::size_t bytes : {model.state.recurrent_bytes(), model.state.full().page_bytes(backend),
                                  model.state.sliding().page_bytes(backend)})
    least_state_ += MemoryBudget::cost(bytes);
}

std::uint64_t MemoryPlan::scratch_bytes(const Model& model, const Backend& backend, std::size_t chunk,
                                        std::size_t draft_rows, std::size_t context) {
  const StateLayout::Cache& cache =
      model.state.full().layers != 0 ? model.state.full() : model.state.sliding();
  return Runner::scratch_bytes(model, chunk, draft_rows) +
         backend.work_bytes(chunk * model.work_width(), cache.shape, context);
}

std::uint64_t MemoryPlan::usual_total() const {
  return std::min(usable_, limits_.total.value_or(available_ / 10 * 9));
}

std::uint64_t MemoryPlan::least_state() const { return scaled(least_state_, part_.state); }

std::uint64_t MemoryPlan::scratch_for(std::size_t chunk, std::uint64_t state) const {
  const std::uint64_t whole = part_.state > 0 ? scaled(state, 1 / part_.state) : 0;
  std::uint64_t bytes = part_.bytes + chunk * part_.bytes_per_row;
  for (const auto& [model, backend, draft_rows] : entries_) {
    const std::uint64_t pages = whole / std::max<std::size_t>(1, model->state.full().page_bytes(*backend));
    const std::size_t context = std::min(ceil_div(model->context_length, kPageTokens), pages) * kPageTokens;
    bytes += scratch_bytes(*model, *backend, chunk, draft_rows, context);
  }
  return bytes;
}

std::uint64_t MemoryPlan::needs(std::size_t chunk, std::uint64_t state) const {
  return process_ + other_weights_ + scratch_for(chunk, state) + state;
}

std::size_t MemoryPlan::large_chunk() const {
  std::size_t chunk = 8 * Runner::kDefaultChunk;
  while (chunk > Runner::kDefaultChunk && scratch_for(chunk, least_state()) > usual_total() / 8) chunk /= 2;
  return chunk;
}

std::uint64_t MemoryPlan::room_for_weights() const {
  return left_of(usual_total(), needs(Runner::kDefaultChunk, usual_total() / kStateParts));
}

Allotment MemoryPlan::foresee(std::optional<std::size_t> chunk) const {
  const WeightStore& weights = entries_.front().model->weights;
  const Backend& backend = *entries_.front().backend;
  const std::uint64_t kept = limits_.kept_weights.value_or(WeightLimits::kNone);
  Allotment result{usual_total(), chunk.value_or(Runner::kDefaultChunk),
                   weights.place(backend, {.kept = kept})};
  const auto beside_weights = [&](std::uint64_t state) {
    return needs(result.chunk, std::max(least_state(), part_.state > 0 ? state : 0));
  };

  const std::uint64_t fair = result.weights.memory_bytes() + beside_weights(least_state() + kFairState);
  if (!limits_.total && fair <= available_) result.total = std::max(result.total, fair);
  const std::uint64_t modest = std::min(least_state() + kFairState, result.total / kStateParts / 2);
  if (!result.weights.is_resident() ||
      result.weights.memory_bytes() + beside_weights(modest) > result.total) {
    result.chunk = chunk.value_or(large_chunk());
    result.weights =
        weights.place(backend, {left_of(result.total, beside_weights(result.total / kStateParts)), kept});
  }

  const std::uint64_t scratch = scratch_for(result.chunk, least_state());
  const std::uint64_t fixed = process_ + other_weights_ + result.weights.memory_bytes();
  const std::uint64_t least = fixed + scratch + least_state();
  if (!limits_.total) result.total = std::min(usable_, std::max(result.total, least));
  if (least > result.total) {
    result.shortfall = fmt::format(
        "the weights need {} of memory{}, scratch {}, a short sequence {} and the program {}: {} in all, but "
        "{} {}; "
        "choose a smaller file or --chunk, or --quantize",
        format_bytes(fixed - process_), result.weights.is_resident() ? "" : " even if they are streamed",
        format_bytes(scratch), format_bytes(least_state()), format_bytes(process_), format_bytes(least),
        result.total == usable_ ? "what can be used here is" : "--memory is", format_bytes(result.total));
    return result;
  }
  // Scratch grows with the context that the state allows, so this errs on the safe side.
  const std::uint64_t rest = result.total - fixed;
  const std::uint64_t state = left_of(rest, scratch_for(result.chunk, rest - scratch));
  result.state_bytes =
      part_.state > 0 ? std::max(least_state_, scaled(state, 1 / part_.state)) : MemoryBudget::kUnlimited;
  return result;
}

Allotment MemoryPlan::allot(std::optional<std::size_t> chunk) const {
  Allotment allotment = foresee(chunk);
  if (!allotment.shortfall.empty()) throw Error(allotment.shortfall);
  return allotment;
}

}  // namespace sluice
