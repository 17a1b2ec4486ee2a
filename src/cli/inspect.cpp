#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/placement_report.h"
#include "cli/standard_streams.h"
#include "loading/open_model.h"

namespace sluice::cli {
namespace {

constexpr std::size_t kUsualContext = 32768;

// Every tensor in the files, by what becomes of it.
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

OrderedJson describe(const OpenModel& open, std::size_t context) {
  const Model& model = *open.model;
  OrderedJson sublayers = OrderedJson::object();
  for (const Block& block : model.blocks) {
    const std::string kind(block.sublayer->kind());
    sublayers[kind] = sublayers.value(kind, 0) + 1;
  }
  OrderedJson formats = OrderedJson::object();
  std::uint64_t parameters = 0;
  for (const auto& [name, use] : model.weights.encodings()) {
    formats[name] = {{"parameters", use.weights}, {"bytes", use.bytes}};
    parameters += use.weights;
  }
  const Allotment allotment = open.plan().foresee(open.options.chunk);
  const std::size_t cache_per_token = model.state.full().page_bytes(*open.backend) / kPageTokens;
  // A window seldom starts at a page's edge, and must last through a pass.
  const StateLayout::Cache& sliding = model.state.sliding();
  const std::size_t window_bytes =
      ceil_div(std::min(context, sliding.shape.window + allotment.chunk + kPageTokens), kPageTokens) *
      sliding.page_bytes(*open.backend);
  const std::uint64_t weights = model.weights.loaded_bytes(*open.backend);
  const std::uint64_t state =
      model.state.recurrent_bytes() + window_bytes + round_up(context, kPageTokens) * cache_per_token;
  const std::uint64_t scratch = MemoryPlan::scratch_bytes(model, *open.backend, allotment.chunk, 0, context);
  return {
      {"architecture", model.family},
      {"path", open.checkpoint.location().path.string()},
      {"parameters", parameters},
      {"hidden_size", model.hidden_size()},
      {"vocabulary", model.vocabulary()},
      {"context_length", model.context_length},
      {"sublayers", sublayers},
      {"tensors", account(open.checkpoint)},
      {"formats", formats},
      {"remarks", remarks_on(open.checkpoint)},
      {"bytes_per_token", static_cast<std::uint64_t>(model.weights.bytes_per_token())},
      {"context", context},
      {"recurrent_bytes", model.state.recurrent_bytes()},
      {"window_bytes", window_bytes},
      {"cache_bytes_per_token", cache_per_token},
      {"memory",
       {{"weights", weights}, {"state", state}, {"scratch", scratch}, {"total", weights + state + scratch}}},
      {"placement", describe_placement(allotment.weights)},
      {"chunk", allotment.chunk},
      {"state_limit_bytes", allotment.state_bytes},
      {"shortfall", allotment.shortfall},
      {"usable_memory_bytes",
       std::min(usable_memory_bytes(), open.options.memory.value_or(MemoryBudget::kUnlimited))},
      {"free_device_bytes", open.backend->device_room().value_or(0)}};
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
  }
  for (const OrderedJson& remark : facts["remarks"]) row("Note", remark.get<std::string>());
  return text;
}

}  // namespace

void inspect(const InspectOptions& options) {
  const std::string& name = options.model.model;
  // Inspecting is meant to be quick, so it must not start a download of many gigabytes.
  if (!std::filesystem::exists(name) && hub::is_model_name(name) &&
      !hub::find_cached(name, hub::Parts::kWholeModel)) {
    fail("{}: is neither a path nor a downloaded model; 'sluice pull {}' downloads it", name, name);
  }
  const OpenModel open(options.model);
  const OrderedJson facts =
      describe(open, options.context.value_or(std::min(kUsualContext, open.model->context_length)));
  print(options.json ? facts.dump(2, ' ', false, OrderedJson::error_handler_t::replace) + "\n"
                     : facts_as_text(facts));
}

}  // namespace sluice::cli
