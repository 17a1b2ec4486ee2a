#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/log.h"
#include "cluster/launch.h"
#include "cluster/protocol.h"
#include "engine/options.h"
#include "formats/pooling.h"
#include "image/image_processor.h"
#include "ops/cpu/cpu_backend.h"

namespace sluice {

// Returns the callback to which a download or a load reports its bytes. It may be empty.
using ProgressDisplay = std::function<Progress(const std::string& label)>;

inline constexpr std::size_t kMaxThreads = 1024;

enum class Device { kAuto, kCpu, kCuda };
enum class ExpertPlace { kAuto, kGpu, kCpu };

struct DeviceOptions {
  std::optional<Device> device;  // if the user has not chosen, the CPU
  CpuOptions cpu;                // its precision and KV cache type apply on any device
  bool profile = false;
  cluster::Launch launch;  // the default is a single process without mpirun
};

struct ModelOptions : DeviceOptions {
  std::string model;  // a folder, a GGUF file or a hub name
  ExpertPlace experts = ExpertPlace::kAuto;
  std::optional<std::uint64_t> device_memory;
  std::optional<std::uint64_t> expert_cache;
  std::optional<std::size_t> chunk;
  std::optional<std::size_t> context;      // in place of the model's own, which may not be shorter
  std::optional<std::size_t> max_context;  // the same, but leaves a shorter context as it is
  std::optional<Pooling::Mode> pooling;    // in place of what the files declare
  std::optional<std::string> quantize;     // the name of a Recipe
  std::optional<std::string> chat_template;
  std::optional<Path> mtp_file;  // holds the MTP head
  std::optional<std::uint64_t> memory;
  std::optional<std::uint64_t> resident;  // the most bytes of weights that are kept in memory
  cluster::Split split = cluster::Split::kLayers;
  double rank_timeout = 60;
  ProgressDisplay display;
};

struct ImageOptions {
  enum class Use { kAuto, kOn, kOff };

  Use use = Use::kAuto;
  std::optional<std::string> mmproj;  // a file that holds the vision tower
  std::size_t tokens = ImageLimits::kDefaultTokens;
};

// The options of an engine that serves requests.
struct ServingOptions {
  ModelOptions model;
  std::optional<std::string> cache_dir;
  std::uint64_t cache_size = DiskOptions::kDefaultLimit;
  std::string speculate = "auto";  // or "off", "ngram", "mtp", or a draft model
  std::size_t draft_tokens = 0;    // 0 adapts the number to the measured gain
  ImageOptions images = {};
};

}  // namespace sluice
