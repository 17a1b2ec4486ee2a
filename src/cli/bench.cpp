#include <sys/resource.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <random>

#include "base/read_rate.h"
#include "cli/loading.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "engine/sampler.h"

namespace sluice::cli {
namespace {

// Runs random tokens through a batch of sequences, which all start each timing from the same depth.
class Workload {
 public:
  Workload(Runner& runner, Backend& backend, const BenchOptions& options) : runner_(runner) {
    for (std::size_t i = 0; i < options.batch; ++i) starts_.push_back(runner.new_sequence());
    const std::size_t computed = options.copy_depth ? std::min(options.depth, kPageTokens) : options.depth;
    ProgressLine line("Filling the context", ProgressLine::Unit::kTokens);
    for (std::size_t done = 0; done < computed; done += step()) {
      line.update(done * options.batch, computed * options.batch);
      pass(starts_, std::min(step(), computed - done), false);
    }
    for (Sequence& start : starts_) {
      while (start.position() < options.depth)
        repeat_page(backend, start, std::min(kPageTokens, options.depth - start.position()));
    }
  }

  // Each returns tokens a second over the whole batch.
  double prefill(std::size_t tokens) { return time(tokens, step()); }
  double decode(std::size_t tokens) { return time(tokens, 1); }

 private:
  std::size_t step() const { return runner_.chunk() / starts_.size(); }

  // Moves a sequence that ends with a full page on by `count` positions, whose rows are copies of that
  // page's.
  void repeat_page(Backend& backend, Sequence& sequence, std::size_t count) const {
    sequence.reserve(count);
    const SpanState span = sequence.begin(0, count);
    const StateLayout& layout = runner_.model().state;
    for (const auto& [pages, cache] :
         {std::pair{span.pages, layout.full()}, {span.window_pages, layout.sliding()}}) {
      if (pages.empty() || pages[pages.size() - 2] == Address()) continue;
      backend.copy(pages[pages.size() - 2], pages.back(), cache.page_bytes(backend));
    }
    sequence.commit(count);
  }

  double time(std::size_t tokens, std::size_t per_pass) {
    std::vector<Sequence> sequences;
    sequences.reserve(starts_.size());
    for (const Sequence& start : starts_)
      sequences.emplace_back(start.fork()).reserve(0);  // which makes the copy
    const Stopwatch stopwatch;
    for (std::size_t done = 0; done < tokens; done += per_pass) {
      pass(sequences, std::min(per_pass, tokens - done), per_pass == 1 || done + per_pass >= tokens);
    }
    return static_cast<double>(tokens * sequences.size()) / stopwatch.seconds();
  }

  void pass(std::vector<Sequence>& sequences, std::size_t count, bool samples) {
    std::vector<Token> tokens(sequences.size() * count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % runner_.model().vocabulary());
    const LogitSink sample = [&](std::span<const float> logits) { sampler_.next(logits); };
    std::vector<Span> batch;
    for (std::size_t i = 0; i < sequences.size(); ++i) {
      batch.push_back(
          {&sequences[i], std::span(tokens).subspan(i * count, count), samples ? 1U : 0U, sample});
    }
    runner_.forward(batch);
  }

  Runner& runner_;
  std::vector<Sequence> starts_;
  std::mt19937 random_;
  Sampler sampler_{{.temperature = 0}, {}};
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::int64_t major_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

// Adds the median of `repeats` rates to the report, and the milliseconds a token in each operation.
void measure(const std::string& phase, std::size_t tokens, const BenchOptions& options, Backend& backend,
             const std::function<double(std::size_t)>& rate, OrderedJson& report) {
  report[phase + "_tokens_per_s"] = nullptr;
  if (tokens == 0) return;
  backend.profile().take();
  std::vector<double> rates(options.repeats);
  for (double& sample : rates) sample = rate(tokens);
  report[phase + "_tokens_per_s"] = median(rates);
  report[phase + "_samples"] = rates;
  if (!options.profile) return;
  const auto all_tokens = static_cast<double>(tokens * options.batch * options.repeats);
  for (const Profile::Entry& zone : backend.profile().take()) {
    const std::string name(zone.name);
    report[phase + "_ms_per_token"][name] = 1e3 * zone.seconds / all_tokens;
    if (zone.phases == 0) continue;
    report[phase + "_barriers_per_token"][name] = static_cast<double>(zone.phases) / all_tokens;
    report[phase + "_fewest_tasks"][name] = zone.fewest_tasks;
  }
}

// Of matrices and attention, for the average token of a prompt. Only the last token needs the head.
std::uint64_t prefill_multiply_adds(const Model& model, const BenchOptions& options) {
  auto count =
      static_cast<std::uint64_t>(model.weights.weights_per_token()) - model.head->rows * model.head->cols;
  const std::size_t middle = options.depth + options.prompt_tokens / 2;
  for (const auto& [shape, layers] : {model.state.full(), model.state.sliding()})
    count +=
        layers * (middle + 1 - shape.first_seen(middle)) * shape.heads * (shape.key_dim + shape.value_dim);
  return count;
}

OrderedJson measure_model(const BenchOptions& options) {
  const Stopwatch stopwatch;
  const OpenModel open(options.model);
  const std::size_t longest = options.depth + std::max(options.prompt_tokens, options.decode_tokens);
  if (longest > open.model->context_length) {
    fail("{} tokens do not fit in the model's context of {}", longest, open.model->context_length);
  }
  Runner runner = open.load();
  OrderedJson report = {
      {"backend", open.backend->description()},
      {"depth", options.depth},
      {"batch", options.batch},
      {"load_s", stopwatch.seconds()},
      {"multiply_adds_per_token", prefill_multiply_adds(*open.model, options)},
      {"bytes_per_token", static_cast<std::uint64_t>(open.model->weights.bytes_per_token())}};

  Workload workload(runner, *open.backend, options);
  if (options.decode_tokens + options.prompt_tokens > 0) workload.decode(1);  // wakes the threads
  const std::int64_t faults_before = major_faults();
  measure(
      "prefill", options.prompt_tokens, options, *open.backend,
      [&](std::size_t n) { return workload.prefill(n); }, report);
  measure(
      "decode", options.decode_tokens, options, *open.backend,
      [&](std::size_t n) { return workload.decode(n); }, report);
  report["major_faults"] = major_faults() - faults_before;
  report["peak_rss_bytes"] = peak_resident_bytes();
  return report;
}

std::string as_text(const OrderedJson& report) {
  const auto bytes_per_token = report["bytes_per_token"].get<std::uint64_t>();
  const auto read_rate = report["read_gb_per_s"].get<double>();
  std::string text = fmt::format("backend  {}\nload     {:.2f} s, peak memory {}\n",
                                 report["backend"].get<std::string>(), report["load_s"].get<double>(),
                                 format_bytes(report["peak_rss_bytes"].get<std::uint64_t>()));
  for (const std::string phase : {"prefill", "decode"}) {
    if (report[phase + "_tokens_per_s"].is_null()) continue;
    const auto rate = report[phase + "_tokens_per_s"].get<double>();
    text += fmt::format("{:<9}{:.2f} tokens/s", phase, rate);
    if (phase == "prefill") {
      const auto ceiling = report["multiply_adds_per_s"].get<double>();
      text +=
          fmt::format(", {:.0f}% of the {:.0f} billion multiply-adds a second that the cores can do",
                      100 * rate * report["multiply_adds_per_token"].get<double>() / ceiling, ceiling / 1e9);
    }
    if (phase == "decode" && report["batch"] == 1) {
      text += fmt::format(", {} a token, {:.0f}% of the {:.1f} GB/s that memory delivers",
                          format_bytes(bytes_per_token),
                          100 * rate * static_cast<double>(bytes_per_token) / 1e9 / read_rate, read_rate);
    }
    text += '\n';
    const OrderedJson zones = report.value(phase + "_ms_per_token", OrderedJson::object());
    for (const auto& zone : zones.items()) {
      text += fmt::format("  {:<12}{:8.3f} ms a token", zone.key(), zone.value().get<double>());
      if (report.value(phase + "_fewest_tasks", OrderedJson::object()).contains(zone.key())) {
        text += fmt::format(", {:.3g} barriers, at least {} tasks before each",
                            report[phase + "_barriers_per_token"][zone.key()].get<double>(),
                            report[phase + "_fewest_tasks"][zone.key()].dump());
      }
      text += '\n';
    }
  }
  return text;
}

}  // namespace

void bench(const BenchOptions& options) {
  if (options.batch > options.model.chunk)
    fail("--batch {} exceeds --chunk {}", options.batch, options.model.chunk);
  OrderedJson report = measure_model(options);
  // After the model has been freed, so that this adds nothing to the peak of a large one.
  report["read_gb_per_s"] =
      measure_read_rate(options.model.cpu.threads, options.model.memory.value_or(usable_memory_bytes())) /
      1e9;
  report["multiply_adds_per_s"] = measure_multiply_rate(options.model.cpu);
  print(options.json ? report.dump(2) + "\n" : as_text(report));
}

}  // namespace sluice::cli
