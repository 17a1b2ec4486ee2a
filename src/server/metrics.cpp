#include "server/metrics.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/system.h"

namespace sluice::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP sluice_{0} {2}\n# TYPE sluice_{0} {1}\n", name, type, help);
}

// A metric whose name ends in "_total" is a counter, and any other is a gauge.
std::string simple(std::string_view name, std::uint64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("sluice_{} {}\n", name, value);
}

std::string engine_lines(const Counters& engine) {
  const CacheCounters& cache = engine.cache;
  std::string text =
      heading("cache_lookups_total", "counter", "Prompts, by where their reused state came from.");
  for (const auto& [tier, count] :
       {std::pair{"memory", engine.memory_hits}, {"disk", engine.disk_hits}, {"none", engine.misses}})
    text += fmt::format("sluice_cache_lookups_total{{tier=\"{}\"}} {}\n", tier, count);
  return text + simple("requests_running", engine.running, "Sequences that the engine is computing.") +
         simple("requests_waiting", engine.waiting, "Sequences that wait for it.") +
         simple("reused_tokens_total", engine.reused_tokens, "Prompt tokens that were not computed again.") +
         simple("prefilled_tokens_total", engine.prefilled_tokens,
                "Prompt tokens that were computed, also while idle.") +
         simple("generated_tokens_total", engine.generated_tokens, "Tokens of replies.") +
         simple("accepted_drafts_total", engine.accepted_drafts, "Drafts that sampling chose.") +
         simple("rejected_drafts_total", engine.rejected_drafts, "Drafts that it did not.") +
         simple("passes_total", engine.passes, "Forward passes.") +
         simple("decoded_images_total", engine.decoded_images, "Pictures that were decoded and resized.") +
         simple("encoded_images_total", engine.encoded_images, "Images that went through the vision tower.") +
         simple("weights_resident_bytes", engine.weights.resident_bytes, "Weights that stay in memory.") +
         simple("expert_cache_bytes", engine.weights.expert_cache_bytes, "The room for streamed experts.") +
         simple("weights_read_bytes_total", engine.weights.bytes_read,
                "Weights that were streamed from their files.") +
         simple("preemptions_total", engine.preemptions,
                "Sequences that were suspended for want of memory.") +
         simple("cache_snapshots", cache.snapshots, "Snapshots in memory.") +
         simple("cache_evictions_total", cache.evictions, "Snapshots that were dropped from memory.") +
         simple("state_bytes", cache.state_bytes, "Memory that snapshots and running sequences take.") +
         simple("state_limit_bytes", cache.state_limit, "The most that they may take.") +
         simple("disk_bytes", cache.disk.bytes, "The size of the disk cache at the last write.") +
         simple("disk_written_bytes_total", cache.disk.bytes_written, "Written to the disk cache.") +
         simple("disk_read_bytes_total", cache.disk.bytes_read, "Read from the disk cache.") +
         simple("disk_evictions_total", cache.disk.evictions, "Files that were removed to make room.") +
         simple("disk_failures_total", cache.disk.failures, "Writes and reads that failed.");
}

}  // namespace

void Metrics::Histogram::observe(double seconds) {
  ++counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum += seconds;
}

std::string Metrics::Histogram::lines(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    text += fmt::format("sluice_{}_bucket{{le=\"{}\"}} {}\n", name,
                        i < kBounds.size() ? fmt::format("{}", kBounds[i]) : "+Inf", total += counts[i]);
  }
  return text + fmt::format("sluice_{0}_sum {1}\nsluice_{0}_count {2}\n", name, sum, total);
}

void Metrics::count_request(std::string_view route, unsigned status) {
  const std::lock_guard lock(mutex_);
  ++requests_[{std::string(route), status}];
}

void Metrics::observe_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.observe(seconds);
}

void Metrics::observe_next_token(double seconds) {
  const std::lock_guard lock(mutex_);
  next_token_.observe(seconds);
}

std::string Metrics::exposition(const Counters& engine, const Load& load) const {
  std::string text = engine_lines(engine) + simple("connections", load.connections, "Open connections.") +
                     simple("queue_limit", load.queue_limit, "The most sequences that may run and wait.") +
                     simple("resident_bytes", resident_bytes(), "Memory that the process holds.") +
                     heading("requests_total", "counter", "HTTP requests; 499 if the client left first.");
  const std::lock_guard lock(mutex_);
  for (const auto& [labels, count] : requests_)
    text += fmt::format("sluice_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first,
                        labels.second, count);
  return text +
         first_token_.lines("first_token_seconds", "From a request's being queued to its first token.") +
         next_token_.lines("next_token_seconds", "From one token of a reply to the next.");
}

}  // namespace sluice::server
