#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

// Finds models by name on the Hugging Face hub, and keeps them in the cache that the Python tools also use.
namespace sluice::hub {

struct Environment;

// Which of a model's files are needed. kTokenizerOnly leaves out safetensors shards, and all but the first
// part of a GGUF. kWithVision adds a GGUF's mmproj file, if there is one.
enum class Parts { kWholeModel, kTokenizerOnly, kWithVision };

// A download's progress callback. `done` and `total` are bytes over the whole download, and `done` decreases
// if a file has to start again. Throwing stops the download, which a later pull resumes.
using DownloadProgress = std::function<void(std::string_view file, std::uint64_t done, std::uint64_t total)>;

// Thrown when the hub fails to deliver part of a file's header. It does not mean that the model is at fault.
class TransferError : public Error {
 public:
  using Error::Error;
};

// The disk space that a download needs, in bytes.
struct Space {
  std::uint64_t total = 0;
  std::uint64_t missing = 0;               // the bytes not on disk yet, counting partial downloads
  std::optional<std::uint64_t> free = {};  // some network file systems report no figure

  bool suffices() const { return missing <= free.value_or(missing); }
};

// Returns the snapshot folder, or the (first) .gguf file inside it, if the cache holds the complete model.
// Does not use the network.
std::optional<Path> find_cached(std::string_view name, Parts parts, const Environment& environment);
// Returns the cached model's path in offline mode. Unlike find_cached(), throws an Error that says what the
// cache lacks.
Path open_offline(std::string_view name, Parts parts, const Environment& environment);

}  // namespace sluice::hub
