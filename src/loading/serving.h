#pragma once

#include "engine/engine.h"
#include "loading/vision.h"

namespace sluice {

// Like work_for_leader(const ModelOptions&), for a command that runs an engine.
bool work_for_leader(const ServingOptions& options);

// Whether a value of --speculate is a model, and not a keyword.
bool names_draft_model(const std::string& speculate);

// Sluice's folder within the one that an XDG variable names, or else within `below_home`. Returns nothing if
// there is no home folder either.
std::optional<Path> user_folder(const char* variable, const char* below_home);
// The folder of the disk cache. Returns nothing if none was chosen and there is no home folder.
std::optional<Path> cache_folder(const std::optional<std::string>& chosen);

// The part of a memory limit that one of several models takes.
struct MemoryShare {
  std::uint64_t bytes = 0;
  std::size_t chunk = 0;
  std::size_t context = 0;  // the most tokens that a sequence can then hold
};

// An engine and all that it runs on, as the flags describe them. At first only headers are read, so that a
// command can check its input before the long load.
class Serving {
 public:
  explicit Serving(const ServingOptions& options);

  const OpenModel& open() const { return *open_; }
  // Requires start(). Only the engine's thread may run forward passes with the runner.
  Runner& runner() { return runner_.value(); }
  // Throws if a draft model's vocabulary differs too much from `tokenizer`'s, since its drafts would only
  // cost time.
  void check_draft_model(const Tokenizer& tokenizer) const;
  // Opens the vision tower, if there is one to use, and returns its processor or null. Call it before
  // start().
  ImageProcessor* open_vision(const Tokenizer& tokenizer);
  // Downloads any missing weights, and loads none.
  void download() const;
  // Returns the least memory that holds the weights, `context` tokens and some snapshots, or else the whole
  // limit. `request_bytes` gives what a server sets aside within some memory. Throws if the model cannot run
  // within the limit.
  MemoryShare plan_share(std::size_t context, std::size_t sequences,
                         const std::function<std::uint64_t(std::uint64_t)>& request_bytes);
  // Loads the weights and starts the engine. Call it only once.
  Engine& start(std::size_t sequences, std::uint64_t request_bytes = 0);

 private:
  DraftOptions::Source draft_source() const;
  // Throws if --context is more than `longest`.
  void check_context(std::size_t longest) const;
  LoadRequirements requirements(std::size_t sequences, std::uint64_t request_bytes) const;

  // An MTP file that was given as `speculate` has been moved to the model's options.
  ServingOptions options_;
  std::unique_ptr<OpenModel> open_;
  std::optional<OpenModel> draft_;
  std::unique_ptr<Vision> vision_;
  std::optional<Runner> runner_;
  std::optional<Runner> draft_runner_;
  std::optional<Engine> engine_;
};

}  // namespace sluice
