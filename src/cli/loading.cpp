#include "cli/loading.h"

#include "cli/progress_line.h"
#include "engine/memory_plan.h"
#include "models/families.h"

namespace sluice::cli {

Path download(const std::string& name, hub::Parts parts) {
  ProgressLine line("Downloading " + name, ProgressLine::Unit::kBytes);
  return hub::pull(name, parts, [&](std::string_view /*file*/, std::uint64_t done, std::uint64_t total) {
    line.update(done, total);
  });
}

ModelPath locate(const std::string& model, hub::Parts parts) {
  std::error_code ignored;
  const Path path(model);
  // "models/typo.gguf" has the form of a hub name too, but a mistyped path should not go to the network.
  const bool is_local = exists(path, ignored) || path.extension() == ".gguf" || !hub::is_model_name(model);
  if (is_local) return ModelPath::locate(path);
  const std::optional<Path> cached = hub::find_cached(model, parts);
  return ModelPath::locate(cached ? *cached : download(model, parts));
}

TextModel read_text_model(const Checkpoint& checkpoint, const std::optional<std::string>& chat_template) {
  return checkpoint.is_gguf() ? TextModel::from_gguf(checkpoint.config(), chat_template)
                              : TextModel::from_folder(checkpoint.location().path, chat_template);
}

OpenModel::OpenModel(const ModelOptions& options, bool draft_head, std::shared_ptr<Backend> shared)
    : chunk(options.chunk),
      memory(options.memory),
      backend(shared ? std::move(shared) : make_cpu_backend(options.cpu)),
      checkpoint(locate(options.model)),
      recipe(options.quantize ? std::optional(Recipe(*options.quantize)) : std::nullopt),
      model(read_model(checkpoint, {.recipe = recipe ? &*recipe : nullptr, .draft_head = draft_head})) {}

std::vector<std::string> remarks_on(const Checkpoint& checkpoint) {
  std::vector<std::string> remarks;
  if (checkpoint.tally().contains(Checkpoint::Role::kVision))
    remarks.emplace_back("images are not supported, so the vision tensors are skipped");
  if (const std::string& scheme = checkpoint.quantisation().cache_scheme; !scheme.empty()) {
    remarks.push_back(fmt::format(
        "the declared kv_cache_scheme ({}) is not applied; the weights do not depend on it", scheme));
  }
  return remarks;
}

Runner OpenModel::load() const {
  MemoryPlan plan;
  plan.add(*model, *backend, chunk);
  return load(MemoryBudget(plan.state_bytes(memory)));
}

Runner OpenModel::load(const MemoryBudget& budget, std::size_t draft_rows) const {
  for (const std::string& remark : remarks_on(checkpoint)) warn(remark);
  ProgressLine line("Loading", ProgressLine::Unit::kBytes);
  model->weights.load(*backend, [&](std::uint64_t done, std::uint64_t total) { line.update(done, total); });
  return {*model, *backend, chunk, draft_rows, budget};
}

}  // namespace sluice::cli
