#pragma once

#include "engine/engine.h"
#include "loading/vision.h"

namespace sluice {

// Like work_for_leader(const ModelOptions&), for a command that runs an engine.
bool work_for_leader(const ServingOptions& options);

// The folder of the disk cache. Returns nothing if none was chosen and there is no home folder.
std::optional<Path> cache_folder(const std::optional<std::string>& chosen);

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
  // Loads the weights and starts the engine. Call it only once.
  Engine& start(std::size_t sequences, std::uint64_t request_bytes = 0);

 private:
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
