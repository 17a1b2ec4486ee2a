// The list of model families, and the reading of a checkpoint as one of them.
#pragma once

#include "formats/model_source.h"
#include "formats/stored_tower.h"
#include "models/model.h"

namespace sluice {

// The default sampling parameters that a family's publisher recommends, for files that state none.
// docs/commands.md has the sources.
struct FamilySampling {
  float temperature = 1;
  float top_p = 1;
  std::size_t top_k = 0;
  float min_p = 0;
};

struct Family {
  const char* title;
  FileLayout layout;
  void (*compose)(const ModelSource& source, Model& model);
  FamilySampling sampling;
  TowerKind tower = TowerKind::kNone;  // the vision tower that its models may have
};

std::span<const Family> all_families();
// Throws if the checkpoint is of no supported family.
const Family& family_of(const Checkpoint& checkpoint);

// Composes the model that `checkpoint` describes, and checks every tensor's name and shape against it. Only
// headers are read: the weights are in the model's store, but not yet loaded.
std::unique_ptr<Model> read_model(Checkpoint& checkpoint, const ReadOptions& options = {});

struct ExportedModel {
  GgufContents contents;
  std::size_t vocabulary = 0;  // without the embedding's padding
};

// Returns the model as the contents of one exported file, quantized by `recipe`. If the checkpoint is a
// folder, the caller gives its pooling, and adds the tokenizer.
ExportedModel export_model(Checkpoint& checkpoint, const Recipe& recipe, const Pooling& pooling = {});

}  // namespace sluice
