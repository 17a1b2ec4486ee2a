#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/file.h"

namespace sluice {

class ImageProcessor;
class Runner;
struct VisionTower;

struct DiskOptions {
  static constexpr std::uint64_t kDefaultLimit = std::uint64_t{10} << 30;

  Path folder;
  // Identifies the weight files and how they were loaded. The same model in another layout may have the same
  // logits, but different state. The engine appends what it knows itself.
  std::string identity;
  std::uint64_t limit = kDefaultLimit;
  std::string draft_identity = {};  // the identity of a draft model
};

struct DraftOptions {
  enum class Source { kNone, kContext, kMtp, kModel };

  Source source = Source::kNone;
  Runner* model = nullptr;   // for kModel; it must use the same MemoryBudget as the main runner
  std::size_t length = 0;    // draft tokens per step; 0 adapts the number to the measured gain
  bool adds_ngrams = false;  // whether each step chooses between n-grams and the MTP head or draft model
};

// What the engine needs for images. Without a tower it refuses them.
struct VisionOptions {
  VisionTower* tower = nullptr;
  ImageProcessor* processor = nullptr;
  std::string identity = {};  // of the tower's files and the processor's settings, for the disk cache
};

struct EngineOptions {
  std::size_t sequences = 32;  // the most requests that run at once
  std::size_t snapshot_interval = 2048;
  std::optional<DiskOptions> disk = {};
  DraftOptions drafts = {};
  std::function<double()> clock = {};  // returns seconds; the default is the machine's clock
  // Snapshots at the ends of messages lie at least this far apart, except for a prompt's last few.
  std::size_t message_gap = 256;
  VisionOptions vision = {};
};

}  // namespace sluice
