#pragma once

#include "chat/text_model.h"
#include "checkpoint/checkpoint.h"
#include "engine/memory_plan.h"
#include "engine/runner.h"
#include "formats/recipe.h"
#include "loading/locate.h"
#include "loading/options.h"

namespace sluice {

class Ranks;

TextModel read_text_model(const Checkpoint& checkpoint, const std::optional<std::string>& chat_template);

// Returns the pooling with a reranker's labels, which may be tokens. Throws if the model lacks them.
Pooling with_labels(Pooling pooling, const Tokenizer& tokenizer, std::size_t vocabulary);

// Returns warnings about parts of the checkpoint that Sluice does not use.
std::vector<std::string> warnings_for(const Checkpoint& checkpoint);

struct OpenModel;

// What the caller will run with a model, as far as that affects its memory plan.
struct LoadRequirements {
  std::size_t draft_rows = 0;
  std::size_t sequences = 1;
  // A draft model that shares the memory limit on this machine.
  const OpenModel* draft_model = nullptr;
  std::uint64_t request_bytes = 0;     // the memory that a server sets aside for its requests
  TowerPass::Memory image_bytes = {};  // all that images take
};

// The memory that a model takes with all its weights resident and one sequence, in bytes.
struct MemoryNeeds {
  std::size_t context = 0;  // the sequence's length, in tokens
  std::uint64_t weights = 0;
  std::uint64_t state = 0;
  std::uint64_t window = 0;           // the part of `state` that sliding-window layers hold
  std::uint64_t cache_per_token = 0;  // the KV cache of the layers with full attention
  std::uint64_t scratch = 0;

  std::uint64_t total() const { return weights + state + scratch; }
};

// A model that is opened from its headers alone, so that a command can check its input before the long
// download and load.
struct OpenModel {
  // A second model may share the first one's backend, and so its threads.
  explicit OpenModel(const ModelOptions& chosen, bool mtp_head = false,
                     std::shared_ptr<Backend> shared = nullptr);
  OpenModel(ModelOptions chosen, LocatedModel found, bool mtp_head = false,
            std::shared_ptr<Backend> shared = nullptr);
  ~OpenModel();

  MemoryPlan plan(const LoadRequirements& requirements = {}) const;
  // Estimates the memory for one sequence. `context` defaults to 32768 tokens, or the model's context length
  // if that is less.
  MemoryNeeds needs(std::optional<std::size_t> context, std::size_t chunk) const;
  // Downloads any missing weights, including the draft model's. Then loads this model's weights, or under
  // mpirun this rank's shard, and shows progress. This object must outlive the runner.
  Runner load(const LoadRequirements& requirements = {});
  // Loads this model as a draft model, which shares the memory budget of `first`.
  Runner load_beside(const Runner& first) const;

  // Identifies everything besides the files that the state's exact values depend on.
  std::string numerics_id() const;

  ModelOptions options;
  std::shared_ptr<Backend> backend;
  LocatedModel located;
  Checkpoint checkpoint;
  std::optional<Checkpoint> mtp_file;  // if the MTP head comes from a file of its own
  std::optional<Recipe> recipe;
  std::unique_ptr<Model> model;
  std::unique_ptr<Ranks> ranks;  // set by load() if there are several ranks
};

}  // namespace sluice
