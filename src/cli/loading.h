#pragma once

#include "checkpoint/checkpoint.h"
#include "cli/commands.h"
#include "hub/hub.h"
#include "text/text_model.h"
#include "weights/recipe.h"

namespace sluice::cli {

// Downloads a model from the hub, showing progress.
Path download(const std::string& name, hub::Parts parts);

// A path that exists wins over a hub name. A name is downloaded unless the cache holds it whole.
ModelPath locate(const std::string& model, hub::Parts parts = hub::Parts::kWholeModel);

TextModel read_text_model(const Checkpoint& checkpoint, const std::optional<std::string>& chat_template);

// What a user should know that Sluice does not use.
std::vector<std::string> remarks_on(const Checkpoint& checkpoint);

// A model as far as its headers tell, so that a command can check its input before the long load.
struct OpenModel {
  // A second model may share the first one's backend, and so its threads.
  explicit OpenModel(const ModelOptions& options, bool draft_head = false,
                     std::shared_ptr<Backend> shared = nullptr);

  // Reads the weights, showing progress. The runner needs this object.
  Runner load(const MemoryBudget& budget, std::size_t draft_rows = 0) const;
  // For a model that has the memory limit to itself.
  Runner load() const;

  std::size_t chunk;
  std::optional<std::uint64_t> memory;
  std::shared_ptr<Backend> backend;
  Checkpoint checkpoint;
  std::optional<Recipe> recipe;
  std::unique_ptr<Model> model;
};

}  // namespace sluice::cli
