#include "engine/memory_plan.h"

#include "base/system.h"
#include "engine/runner.h"
#include "engine/sampler.h"

namespace sluice {
namespace {

// For code that is yet to be paged in, the buffers of loading, and lists of tokens and pages.
constexpr std::uint64_t kMargin = std::uint64_t{48} << 20;

}  // namespace

MemoryPlan::MemoryPlan() : process_(resident_bytes() + kMargin) {}

void MemoryPlan::add(const Model& model, const Backend& backend, std::size_t chunk, std::size_t draft_rows,
                     std::size_t sequences) {
  entries_.push_back({&model, &backend, chunk, draft_rows});
  weights_ += model.weights.loaded_bytes(backend);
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

std::uint64_t MemoryPlan::scratch_for(std::uint64_t state) const {
  std::uint64_t bytes = 0;
  for (const auto& [model, backend, chunk, draft_rows] : entries_) {
    const std::uint64_t pages = state / std::max<std::size_t>(1, model->state.full().page_bytes(*backend));
    const std::size_t context = std::min(ceil_div(model->context_length, kPageTokens), pages) * kPageTokens;
    bytes += scratch_bytes(*model, *backend, chunk, draft_rows, context);
  }
  return bytes;
}

std::uint64_t MemoryPlan::state_bytes(std::optional<std::uint64_t> limit) const {
  constexpr std::uint64_t kFairState = std::uint64_t{1} << 30;
  const std::uint64_t fixed = process_ + weights_;
  const std::uint64_t fair = fixed + scratch_for(kFairState) + least_state_ + kFairState;
  const std::uint64_t usable = usable_memory_bytes();
  const std::uint64_t total =
      std::min(usable, limit.value_or(std::max(available_memory_bytes() / 10 * 9, fair)));

  const std::uint64_t scratch = scratch_for(least_state_);
  if (const std::uint64_t least = fixed + scratch + least_state_; least > total) {
    fail(
        "the weights need {} of memory, scratch {}, a short sequence {} and the program {}: {} in all, but "
        "{} {}; "
        "choose a smaller file or --chunk, or --quantize",
        format_bytes(weights_), format_bytes(scratch), format_bytes(least_state_), format_bytes(process_),
        format_bytes(least), total == usable ? "what can be used here is" : "--memory is",
        format_bytes(total));
  }
  // Scratch grows with the context that the state allows, so this errs on the safe side.
  const std::uint64_t rest = total - fixed;
  return std::max(least_state_, rest - std::min(rest, scratch_for(rest - scratch)));
}

}  // namespace sluice
