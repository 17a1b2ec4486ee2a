#pragma once

#include "loading/open_model.h"

namespace sluice {

// Whether a model's own files have a vision tower of a kind that Sluice runs.
bool has_own_tower(const Checkpoint& checkpoint);

// A model's vision tower and image processor. Opening them reads only headers.
class Vision {
 public:
  // Returns null if images are off, or the model has no tower. With Use::kAuto, a tower that cannot be used
  // or does not fit gives a warning and null too, and otherwise an Error.
  static std::unique_ptr<Vision> open(const ImageOptions& options, OpenModel& model,
                                      const Tokenizer& tokenizer);

  // Without an mmproj file, the tower is the model's own.
  Vision(std::optional<Checkpoint> mmproj, OpenModel& model, std::size_t max_tokens);

  ImageProcessor& processor() { return processor_; }
  // The most that images take: the tower, its scratch, decoding and the cached embeddings.
  TowerPass::Memory memory() const;
  // Requires that the files have been downloaded.
  VisionOptions for_engine();

 private:
  const OpenModel& model_;
  std::optional<Checkpoint> mmproj_;
  VisionTower tower_;
  ImageProcessor processor_;
};

}  // namespace sluice
