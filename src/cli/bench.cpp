#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/placement_report.h"
#include "cli/standard_streams.h"
#include "cli/workload.h"
#include "loading/devices.h"
#include "loading/ranks.h"

namespace sluice::cli {
namespace {

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::int64_t major_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

struct IoCounters {
  std::uint64_t disk_bytes = 0;
  cluster::Link::Traffic sent = {};
};

// Returns the bytes read from disk and the traffic sent so far, summed over all ranks.
IoCounters io_counters_of(const OpenModel& open) {
  if (!open.ranks) return {open.model->weights.bytes_read()};
  IoCounters sum;
  for (const cluster::Report& rank : open.ranks->leader().reports())
    sum = {sum.disk_bytes + rank.bytes_read,
           {sum.sent.messages + rank.sent.messages, sum.sent.bytes + rank.sent.bytes}};
  return sum;
}

GpuCounters gpu_counters_of(const Backend& backend) {
  return backend.gpu() != nullptr ? backend.gpu()->counters() : GpuCounters();
}

OrderedJson gpu_counts_per_token(const GpuCounters& before, const GpuCounters& after, double tokens) {
  OrderedJson counts;
  for (const auto& [name, count] : {std::pair{"kernels", &GpuCounters::kernels},
                                    {"launches", &GpuCounters::launches},
                                    {"waits", &GpuCounters::waits},
                                    {"bytes_to_gpu", &GpuCounters::bytes_to_gpu},
                                    {"bytes_to_host", &GpuCounters::bytes_to_host},
                                    {"cached_routes", &GpuCounters::cached_routes},
                                    {"copied_routes", &GpuCounters::copied_routes},
                                    {"cpu_routes", &GpuCounters::cpu_routes}})
    counts[name] = static_cast<double>(after.*count - before.*count) / tokens;
  return counts;
}

// Adds one phase to the report: the median of `repeats` rates, what was read and sent, and the milliseconds
// per token spent in each operation.
void measure(const std::string& phase, std::size_t tokens, const BenchOptions& options, const OpenModel& open,
             const std::function<double(std::size_t)>& rate, OrderedJson& report) {
  report[phase + "_tokens_per_s"] = nullptr;
  if (tokens == 0) return;
  Backend& backend = *open.backend;
  backend.profile().take();
  const IoCounters before = io_counters_of(open);
  const GpuCounters gpu_before = gpu_counters_of(backend);
  const Stopwatch stopwatch;
  std::vector<double> rates(options.repeats);
  for (double& sample : rates) sample = rate(tokens);
  const double seconds = stopwatch.seconds();
  const IoCounters after = io_counters_of(open);
  report[phase + "_tokens_per_s"] = median(rates);
  report[phase + "_samples"] = rates;
  const auto all_tokens = static_cast<double>(tokens * options.batch * options.repeats);
  const auto disk_bytes = static_cast<double>(after.disk_bytes - before.disk_bytes);
  report[phase + "_disk_bytes_per_token"] = std::llround(disk_bytes / all_tokens);
  report[phase + "_disk_bytes_per_s"] = std::llround(disk_bytes / seconds);
  if (backend.gpu() != nullptr)
    report[phase + "_gpu_per_token"] = gpu_counts_per_token(gpu_before, gpu_counters_of(backend), all_tokens);
  if (open.ranks) {
    report[phase + "_messages_per_token"] =
        static_cast<double>(after.sent.messages - before.sent.messages) / all_tokens;
    report[phase + "_sent_bytes_per_token"] =
        std::llround(static_cast<double>(after.sent.bytes - before.sent.bytes) / all_tokens);
  }
  if (!options.model.profile) return;
  double parallel_seconds = 0;
  for (const Profile::Entry& zone : backend.profile().take()) {
    const std::string name(zone.name);
    report[phase + "_ms_per_token"][name] = 1e3 * zone.seconds / all_tokens;
    if (zone.phases == 0) continue;
    // State is copied before the timing starts.
    if (name != "copy") parallel_seconds += zone.parallel_seconds;
    report[phase + "_barriers_per_token"][name] = static_cast<double>(zone.phases) / all_tokens;
    report[phase + "_fewest_tasks"][name] = zone.min_tasks;
  }
  double timed_seconds = 0;
  for (const double sample : rates) timed_seconds += static_cast<double>(tokens * options.batch) / sample;
  if (parallel_seconds > 0) report[phase + "_serial_share"] = 1 - parallel_seconds / timed_seconds;
}

std::uint64_t weights_in(const WeightList& matrices) {
  std::uint64_t count = 0;
  for (const WeightHandle* handle : matrices) count += handle->matrix.rows * handle->matrix.cols;
  return count;
}

// Counts the multiply-adds of matrix products and attention for an average prompt token. The LM head and the
// blocks after the last one with state are left out, since only the last token needs them.
std::uint64_t prefill_multiply_adds(const Model& model, const BenchOptions& options) {
  auto count = static_cast<std::uint64_t>(model.weights.weights_per_token()) - model.lm_head_weights();
  for (std::size_t block = model.stateful_end(); block < model.blocks.size(); ++block) {
    const WeightGroup& group = model.weights.groups()[model.blocks[block].group];
    count -= weights_in(group.matrices);
    if (group.experts) count -= group.experts->top_k() * weights_in(group.experts->all().front());
  }
  const std::size_t middle = options.depth + options.prompt_tokens / 2;
  for (const auto& [shape, layers, is_indexer] : model.state.groups()) {
    const IndexerShape& indexer = shape.indexer;
    if (!is_indexer) {
      count += layers * (indexer.attended(middle) - shape.first_seen(middle)) * shape.heads *
               (shape.key_dim + shape.value_dim);
    } else if (indexer.selects(middle)) {
      count += layers * indexer.complete_groups(middle) * indexer.heads * indexer.dim;
    }
  }
  return count;
}

OrderedJson measure_model(const BenchOptions& options) {
  const Stopwatch stopwatch;
  OpenModel open(options.model);
  const std::size_t longest = options.depth + std::max(options.prompt_tokens, options.decode_tokens);
  if (longest > open.model->context_length) {
    fail("{} tokens do not fit in the model's context of {}", longest, open.model->context_length);
  }
  Runner runner = open.load();
  OrderedJson report = {
      {"backend", open.backend->description()},
      {"depth", options.depth},
      {"batch", options.batch},
      {"chunk", runner.chunk()},
      {"placement", describe_placement(open.model->weights.placement())},
      {"load_s", stopwatch.seconds()},
      {"multiply_adds_per_token", prefill_multiply_adds(*open.model, options)},
      {"bytes_per_token", static_cast<std::uint64_t>(open.model->weights.bytes_per_token())}};

  Workload workload(runner, options);
  if (options.decode_tokens + options.prompt_tokens > 0) workload.decode(1);  // wakes the threads
  const std::int64_t faults_before = major_faults();
  measure(
      "prefill", options.prompt_tokens, options, open, [&](std::size_t n) { return workload.prefill(n); },
      report);
  measure(
      "decode", options.decode_tokens, options, open, [&](std::size_t n) { return workload.decode(n); },
      report);
  report["major_faults"] = major_faults() - faults_before;
  report["peak_rss_bytes"] = peak_resident_bytes();
  if (!open.ranks) return report;
  for (const cluster::Report& rank : open.ranks->leader().reports())
    report["ranks"].push_back(
        {{"weight_bytes", rank.weight_bytes}, {"peak_rss_bytes", rank.peak_resident_bytes}});
  return report;
}

std::string gpu_counts_as_text(const OrderedJson& counts) {
  const auto count = [&](const char* name) { return counts[name].get<double>(); };
  std::string text = fmt::format(
      "  a token has {:.4g} kernels in {:.4g} launches, {:.4g} waits, {} to the GPU and {} back\n",
      count("kernels"), count("launches"), count("waits"), format_bytes(std::llround(count("bytes_to_gpu"))),
      format_bytes(std::llround(count("bytes_to_host"))));
  const double routes = count("cached_routes") + count("copied_routes") + count("cpu_routes");
  if (routes == 0) return text;
  return text + fmt::format(
                    "  of the routes to offloaded weights, {:.0f}% were cached, {:.0f}% copied and {:.0f}% "
                    "on the CPU\n",
                    100 * count("cached_routes") / routes, 100 * count("copied_routes") / routes,
                    100 * count("cpu_routes") / routes);
}

std::string speeds_as_text(const OrderedJson& report) {
  const auto bytes_per_token = report["bytes_per_token"].get<std::uint64_t>();
  const auto read_rate = report["read_gb_per_s"].get<double>();
  std::string text = fmt::format("backend  {}\nload     {:.2f} s, peak memory {}\n",
                                 report["backend"].get<std::string>(), report["load_s"].get<double>(),
                                 format_bytes(report["peak_rss_bytes"].get<std::uint64_t>()));
  const auto bytes = [](const OrderedJson& count) { return format_bytes(count.get<std::uint64_t>()); };
  const char* label = "weights";
  for (const std::string& line : placement_lines(report["placement"]))
    text += fmt::format("{:<9}{}\n", std::exchange(label, ""), line);
  std::size_t number = 0;
  for (const OrderedJson& rank : report.value("ranks", OrderedJson::array())) {
    text += fmt::format("rank {:<4}{} of weights, peak memory {}\n", number++, bytes(rank["weight_bytes"]),
                        bytes(rank["peak_rss_bytes"]));
  }
  // The hardware ceilings apply only to a single process with all its weights in one device's memory.
  const OrderedJson& placement = report["placement"];
  const bool has_ceilings = !report.contains("ranks") && placement["streams"] == false &&
                            (placement["device_bytes"] == 0 || placement["resident_bytes"] == 0);
  for (const std::string phase : {"prefill", "decode"}) {
    if (report[phase + "_tokens_per_s"].is_null()) continue;
    const auto rate = report[phase + "_tokens_per_s"].get<double>();
    text += fmt::format("{:<9}{:.2f} tokens/s", phase, rate);
    if (has_ceilings && phase == "prefill") {
      const auto ceiling = report["multiply_adds_per_s"].get<double>();
      text +=
          fmt::format(", {:.0f}% of the {:.0f} billion multiply-adds a second that the cores can do",
                      100 * rate * report["multiply_adds_per_token"].get<double>() / ceiling, ceiling / 1e9);
    }
    if (has_ceilings && phase == "decode" && report["batch"] == 1) {
      text += fmt::format(", {} a token, {:.0f}% of the {:.1f} GB/s that memory delivers",
                          format_bytes(bytes_per_token),
                          100 * rate * static_cast<double>(bytes_per_token) / 1e9 / read_rate, read_rate);
    }
    if (report[phase + "_disk_bytes_per_token"] != 0) {
      text += fmt::format(", {} a token from disk at {}/s", bytes(report[phase + "_disk_bytes_per_token"]),
                          bytes(report[phase + "_disk_bytes_per_s"]));
    }
    if (report.contains("ranks")) {
      text += fmt::format(", {} a token between ranks in {:.3g} messages",
                          bytes(report[phase + "_sent_bytes_per_token"]),
                          report[phase + "_messages_per_token"].get<double>());
    }
    text += '\n';
    if (report.contains(phase + "_gpu_per_token"))
      text += gpu_counts_as_text(report[phase + "_gpu_per_token"]);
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
    if (report.contains(phase + "_serial_share"))
      text += fmt::format("  {:.2f}% of the time is on one thread\n",
                          100 * report[phase + "_serial_share"].get<double>());
  }
  return text;
}

}  // namespace

void bench(const BenchOptions& options) {
  if (work_for_leader(options.model)) return;
  OrderedJson report = measure_model(options);
  // The ceilings are measured after the model has been freed, so that they add nothing to peak memory.
  const PeakRates ceilings =
      report["placement"]["device_bytes"] != 0
          ? measure_gpu_ceilings(options.model)
          : measure_cpu_ceilings(options.model, options.model.memory.value_or(usable_memory_bytes()));
  report["read_gb_per_s"] = ceilings.bytes_per_s / 1e9;
  report["multiply_adds_per_s"] = ceilings.multiply_adds_per_s;
  print(options.json ? report.dump(2) + "\n" : speeds_as_text(report));
}

}  // namespace sluice::cli
