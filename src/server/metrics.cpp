#include "server/metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/system.h"

namespace sluice::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP sluice_{0} {2}\n# TYPE sluice_{0} {1}\n", name, type, help);
}

std::string engine_lines(const Counters& engine) {
  const CacheCounters& cache = engine.cache;
  std::string text =
      heading("cache_lookups_total", "counter", "Prompts, by where their reused state came from.");
  for (const auto& [tier, count] :
       {std::pair{"memory", engine.memory_hits}, {"disk", engine.disk_hits}, {"none", engine.misses}})
    text += fmt::format("sluice_cache_lookups_total{{tier=\"{}\"}} {}\n", tier, count);
  return text + metric("requests_running", engine.running, "Sequences that the engine is computing.") +
         metric("requests_waiting", engine.waiting, "Sequences that wait for it.") +
         metric("reused_tokens_total", engine.reused_tokens, "Prompt tokens that were not computed again.") +
         metric("prefilled_tokens_total", engine.prefilled_tokens,
                "Prompt tokens that were computed, also while idle.") +
         metric("generated_tokens_total", engine.generated_tokens, "Tokens of replies.") +
         metric("accepted_drafts_total", engine.accepted_drafts, "Drafts that sampling chose.") +
         metric("rejected_drafts_total", engine.rejected_drafts, "Drafts that it did not.") +
         metric("passes_total", engine.passes, "Forward passes.") +
         metric("decoded_images_total", engine.decoded_images, "Pictures that were decoded and resized.") +
         metric("encoded_images_total", engine.encoded_images, "Images that went through the vision tower.") +
         metric("weights_resident_bytes", engine.weights.resident_bytes, "Weights that stay in memory.") +
         metric("expert_cache_bytes", engine.weights.expert_cache_bytes, "The room for streamed experts.") +
         metric("weights_read_bytes_total", engine.weights.bytes_read,
                "Weights that were streamed from their files.") +
         metric("preemptions_total", engine.preemptions,
                "Sequences that were suspended for want of memory.") +
         metric("cache_snapshots", cache.snapshots, "Snapshots in memory.") +
         metric("cache_evictions_total", cache.evictions, "Snapshots that were dropped from memory.") +
         metric("state_bytes", cache.state_bytes, "Memory that snapshots and running sequences take.") +
         metric("state_limit_bytes", cache.state_limit, "The most that they may take.") +
         metric("disk_bytes", cache.disk.bytes, "The size of the disk cache at the last write.") +
         metric("disk_written_bytes_total", cache.disk.bytes_written, "Written to the disk cache.") +
         metric("disk_read_bytes_total", cache.disk.bytes_read, "Read from the disk cache.") +
         metric("disk_evictions_total", cache.disk.evictions, "Files that were removed to make room.") +
         metric("disk_failures_total", cache.disk.failures, "Writes and reads that failed.");
}

std::string with_model_label(std::string sample, std::string_view model) {
  std::string label = "model=\"";
  for (const char c : model) {
    if (c == '"' || c == '\\' || c == '\n') label += '\\';
    label += c == '\n' ? 'n' : c;
  }
  const std::size_t name_end = sample.find_first_of("{ ");
  return sample[name_end] == '{' ? sample.insert(name_end + 1, label + "\",")
                                 : sample.insert(name_end, '{' + label + "\"}");
}

}  // namespace

std::string metric(std::string_view name, std::uint64_t value, std::string_view help) {
  return heading(name, name.ends_with("_total") ? "counter" : "gauge", help) +
         fmt::format("sluice_{} {}\n", name, value);
}

std::string resident_metric() {
  return metric("resident_bytes", resident_bytes(), "Memory that the process holds.");
}

std::string join_metrics(const std::vector<std::pair<std::string, std::string>>& models) {
  std::map<std::string, std::string> samples;  // by heading
  for (const auto& [model, text] : models) {
    std::istringstream lines(text);
    std::string current;
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("# HELP")) current.clear();
      if (line.starts_with('#')) {
        current += line + '\n';
      } else {
        samples[current] += (model.empty() ? line : with_model_label(line, model)) + '\n';
      }
    }
  }
  std::string joined;
  for (const auto& [title, lines] : samples) (joined += title) += lines;
  return joined;
}

void RequestCounts::count(std::string_view route, unsigned status) {
  const std::lock_guard lock(mutex_);
  ++requests_[{std::string(route), status}];
}

std::string RequestCounts::exposition() const {
  std::string text = heading("requests_total", "counter", "HTTP requests; 499 if the client left first.");
  const std::lock_guard lock(mutex_);
  for (const auto& [labels, count] : requests_)
    text += fmt::format("sluice_requests_total{{route=\"{}\",status=\"{}\"}} {}\n", labels.first,
                        labels.second, count);
  return text;
}

void ModelMetrics::Histogram::observe(double seconds) {
  ++counts[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum += seconds;
}

std::string ModelMetrics::Histogram::lines(std::string_view name, std::string_view help) const {
  std::string text = heading(name, "histogram", help);
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    text += fmt::format("sluice_{}_bucket{{le=\"{}\"}} {}\n", name,
                        i < kBounds.size() ? fmt::format("{}", kBounds[i]) : "+Inf", total += counts[i]);
  }
  return text + fmt::format("sluice_{0}_sum {1}\nsluice_{0}_count {2}\n", name, sum, total);
}

void ModelMetrics::observe_first_token(double seconds) {
  const std::lock_guard lock(mutex_);
  first_token_.observe(seconds);
}

void ModelMetrics::observe_next_token(double seconds) {
  const std::lock_guard lock(mutex_);
  next_token_.observe(seconds);
}

std::string ModelMetrics::exposition(const Counters& engine) const {
  const std::lock_guard lock(mutex_);
  return engine_lines(engine) + resident_metric() +
         first_token_.lines("first_token_seconds", "From a request's being queued to its first token.") +
         next_token_.lines("next_token_seconds", "From one token of a reply to the next.");
}

}  // namespace sluice::server
