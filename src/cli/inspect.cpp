#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/placement_report.h"
#include "cli/progress_line.h"
#include "cli/size_report.h"
#include "cli/standard_streams.h"
#include "hub/repository.h"
#include "loading/decode_speed.h"

namespace sluice::cli {
namespace {

// Counts the checkpoint's tensors and their bytes, in total and by role.
OrderedJson account(const Checkpoint& checkpoint) {
  constexpr std::array kRoleNames = {"weights", "vision", "draft_head", "unneeded"};
  std::uint64_t bytes = 0;
  for (const auto& entry : checkpoint.tensors()) bytes += entry.second.bytes.size;
  OrderedJson tensors = {{"total", {{"count", checkpoint.tensors().size()}, {"bytes", bytes}}}};
  for (const auto& [role, tally] : checkpoint.tally()) {
    tensors[kRoleNames.at(static_cast<std::size_t>(role))] = {{"count", tally.tensors},
                                                              {"bytes", tally.bytes}};
  }
  return tensors;
}

OrderedJson describe(const OpenModel& open, const MemoryAllocation& allocation,
                     std::optional<std::size_t> context) {
  const Model& model = *open.model;
  OrderedJson sublayers = OrderedJson::object();
  for (const SublayerBlock& block : model.blocks) {
    const std::string kind(block.sublayer->kind());
    sublayers[kind] = sublayers.value(kind, 0) + 1;
  }
  OrderedJson formats = OrderedJson::object();
  std::uint64_t parameters = 0;
  for (const auto& [name, use] : model.weights.encodings()) {
    formats[name] = {{"parameters", use.weights}, {"bytes", use.bytes}};
    parameters += use.weights;
  }
  const MemoryNeeds needs = open.needs(context, allocation.chunk);
  return {{"architecture", model.family},
          {"path", open.checkpoint.location().path.string()},
          {"parameters", parameters},
          {"hidden_size", model.hidden_size()},
          {"vocabulary", model.vocabulary()},
          {"context_length", model.context_length},
          {"sublayers", sublayers},
          {"tensors", account(open.checkpoint)},
          {"formats", formats},
          {"remarks", warnings_for(open.checkpoint)},
          {"bytes_per_token", static_cast<std::uint64_t>(model.weights.bytes_per_token())},
          {"table_bytes", model.weights.table_bytes()},
          {"context", needs.context},
          {"recurrent_bytes", model.state.recurrent_bytes()},
          {"window_bytes", needs.window},
          {"cache_bytes_per_token", needs.cache_per_token},
          {"memory",
           {{"weights", needs.weights},
            {"state", needs.state},
            {"scratch", needs.scratch},
            {"total", needs.total()}}},
          {"placement", describe_placement(allocation.weights)},
          {"chunk", allocation.chunk},
          {"state_limit_bytes", allocation.state_bytes},
          {"shortfall", allocation.shortfall},
          {"usable_memory_bytes",
           std::min(usable_memory_bytes(), open.options.memory.value_or(MemoryBudget::kUnlimited))},
          {"free_device_bytes", open.backend->gpu() != nullptr ? open.backend->gpu()->capacity() : 0},
          {"device_expert_cache_bytes", allocation.expert_cache_bytes},
          {"swap_bytes", allocation.swap_bytes}};
}

void predict_speeds(const OpenModel& open, const MemoryAllocation& allocation, OrderedJson& facts) {
  facts["predicted_decode_tokens_per_s"] = nullptr;
  if (!allocation.shortfall.empty() || !allocation.weights.is_resident()) return;
  DecodePredictor predictor;
  facts["predicted_decode_tokens_per_s"] = predictor.tokens_per_second(open, allocation);
  if (const std::optional<double> limit = predictor.gpu_prefill_limit(open, allocation))
    facts["predicted_prefill_limit_tokens_per_s"] = *limit;
}

// Adds the facts that matter for a model that has not been downloaded, such as its size.
void describe_download(const OpenModel& open, OrderedJson& facts) {
  facts["download"] = describe_space(open.located.download->space());
  try {
    if (!read_text_model(open.checkpoint, open.options.chat_template).has_chat_template())
      facts["remarks"].push_back("there is no chat template, so 'run' needs --chat-template or --raw");
  } catch (const Error& error) {
    facts["remarks"].push_back(fmt::format("it cannot run on text: {}", error.what()));
  }
}

std::string facts_as_text(const OrderedJson& facts) {
  std::string text;
  const auto row = [&](std::string_view label, std::string_view value) {
    text += fmt::format("{:<16}{}\n", label, value);
  };
  const auto bytes = [](const OrderedJson& count) { return format_bytes(count.get<std::uint64_t>()); };
  const auto billions = [](const OrderedJson& count) {
    const double value = count.get<double>() / 1e9;
    return value < 999.5 ? fmt::format("{:.3g} B", value) : fmt::format("{:.3g} T", value / 1e3);
  };

  row("Architecture", facts["architecture"].get<std::string>());
  row("Parameters", billions(facts["parameters"]));
  row("Hidden size", facts["hidden_size"].dump());
  row("Vocabulary", facts["vocabulary"].dump());
  row("Context", facts["context_length"].dump() + " tokens");
  const char* label = "Sublayers";
  for (const auto& kind : facts["sublayers"].items())
    row(std::exchange(label, ""), kind.value().dump() + " x " + kind.key());
  label = "Tensors";
  for (const auto& role : facts["tensors"].items()) {
    row(std::exchange(label, ""), fmt::format("{}: {} in {} bytes", role.key(), role.value()["count"].dump(),
                                              role.value()["bytes"].dump()));
  }
  label = "Formats";
  for (const auto& format : facts["formats"].items()) {
    row(std::exchange(label, ""), fmt::format("{}: {}", format.key(), bytes(format.value()["bytes"])));
  }
  row("Read per token", bytes(facts["bytes_per_token"]));
  if (facts["table_bytes"] != 0) row("Left on disk", bytes(facts["table_bytes"]) + ", the n-gram table");
  const OrderedJson& memory = facts["memory"];
  row("Memory",
      fmt::format("{} of the {} usable here{}", bytes(memory["total"]), bytes(facts["usable_memory_bytes"]),
                  facts["free_device_bytes"] == 0
                      ? ""
                      : " and the " + bytes(facts["free_device_bytes"]) + " free on the GPU"));
  row("  weights", bytes(memory["weights"]));
  row("  one sequence",
      fmt::format("{} at {} tokens ({}, and {} a token)", bytes(memory["state"]), facts["context"].dump(),
                  format_bytes(facts["recurrent_bytes"].get<std::uint64_t>() +
                               facts["window_bytes"].get<std::uint64_t>()),
                  bytes(facts["cache_bytes_per_token"])));
  row("  scratch", bytes(memory["scratch"]));
  if (const auto shortfall = facts["shortfall"].get<std::string>(); !shortfall.empty()) {
    row("Placement", "none: " + shortfall);
  } else {
    label = "Placement";
    for (const std::string& line : placement_lines(facts["placement"])) row(std::exchange(label, ""), line);
    row("", fmt::format("{} left for state, with chunks of {}", bytes(facts["state_limit_bytes"]),
                        facts["chunk"].dump()));
    if (facts["device_expert_cache_bytes"] != 0) {
      row("", fmt::format("up to {} of that caches offloaded weights, while state does not need it",
                          bytes(facts["device_expert_cache_bytes"])));
    }
    if (facts["swap_bytes"] != 0)
      row("", fmt::format("{} of main memory for idle state", bytes(facts["swap_bytes"])));
  }
  if (facts.contains("download")) {
    const OrderedJson& download = facts["download"];
    row("Download",
        fmt::format("{} of {} still to fetch{}", bytes(download["missing_bytes"]), bytes(download["bytes"]),
                    download["fits_disk"] == true
                        ? ""
                        : ", but the disk has only " + bytes(download["free_disk_bytes"]) + " free"));
  }
  if (const OrderedJson speed = facts.value("predicted_decode_tokens_per_s", OrderedJson()); !speed.is_null())
    row("Predicted speed", fmt::format("{:.1f} tokens/s in decode", speed.get<double>()));
  if (const double limit = facts.value("predicted_prefill_limit_tokens_per_s", 0.0); limit != 0)
    row("", fmt::format("at most {:.0f} tokens/s in prefill", limit));
  for (const OrderedJson& remark : facts["remarks"]) row("Note", printable(remark.get<std::string>()));
  return text;
}

void print_json(const OrderedJson& report) {
  print(report.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
}

void print_facts(const OpenModel& open, const InspectOptions& options) {
  const MemoryAllocation allocation = open.plan().estimate(open.options.chunk);
  OrderedJson facts = describe(open, allocation, options.context);
  if (open.located.download) describe_download(open, facts);
  if (open.located.download || open.backend->gpu() != nullptr) predict_speeds(open, allocation, facts);
  if (options.json) return print_json(facts);
  print(facts_as_text(facts));
}

void print_sizes(const std::shared_ptr<hub::Repository>& repository, const InspectOptions& options) {
  ProgressLine line("Reading headers", ProgressLine::Unit::kModels);
  const std::vector<GgufSize> sizes =
      survey_sizes(repository, options.model, options.context,
                   [&](std::uint64_t done, std::uint64_t total) { line.update(done, total); });
  if (options.json) return print_json(describe_sizes(repository->name(), sizes));
  print(sizes_as_text(repository->name(), sizes));
}

// Returns the hub repository to query, or null if the command needs no network request.
std::shared_ptr<hub::Repository> repository_to_ask(const InspectOptions& options) {
  const std::string& model = options.model.model;
  if (!options.sizes && !names_hub_model(model)) return nullptr;
  const hub::ModelName name = hub::require_model_name(model);
  const hub::Environment environment = hub::Environment::read();
  if (options.sizes) {
    if (!name.tag.empty()) fail("--sizes lists a whole repository, so name it without a tag: {}", name.repo);
    if (environment.offline) fail("--sizes asks the hub, but offline mode is on");
  } else if (environment.offline || hub::find_cached(model, hub::Parts::kWholeModel, environment)) {
    return nullptr;
  }
  return std::make_shared<hub::Repository>(name.repo, environment);
}

}  // namespace

void inspect(const InspectOptions& options) {
  const ModelOptions& model = options.model;
  const std::shared_ptr<hub::Repository> repository = repository_to_ask(options);
  if (!repository) return print_facts(OpenModel(model), options);
  const std::string tag = hub::require_model_name(model.model).tag;
  if (options.sizes || (tag.empty() && hub::is_gguf_repository(repository->paths())))
    return print_sizes(repository, options);
  print_facts(OpenModel(model, locate_in(repository, tag, model.display)), options);
}

}  // namespace sluice::cli
