#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/file.h"

// Models by name, from the Hugging Face hub, kept in the cache that the Python tools also use.
namespace sluice::hub {

struct Environment;

// kTokenizerOnly leaves out safetensors shards, and all but the first part of a GGUF.
enum class Parts { kWholeModel, kTokenizerOnly };

// `done` and `total` are bytes over the whole download. `done` falls if a file has to start again.
// Throwing stops the download, which a later pull resumes.
using DownloadProgress = std::function<void(std::string_view file, std::uint64_t done, std::uint64_t total)>;

// The hub failed to deliver part of a header, which says nothing about the model.
class TransferError : public Error {
 public:
  using Error::Error;
};

// What a download takes of the disk, in bytes.
struct Space {
  std::uint64_t total = 0;
  std::uint64_t missing = 0;               // what is not there yet, whole or in part
  std::optional<std::uint64_t> free = {};  // some network file systems report no figure

  bool suffices() const { return missing <= free.value_or(missing); }
};

// The snapshot folder, or the (first) .gguf file inside it, if the cache holds it complete.
// Uses no network.
std::optional<Path> find_cached(std::string_view name, Parts parts, const Environment& environment);
// The same for offline mode. Throws an Error that says what the cache lacks.
Path open_offline(std::string_view name, Parts parts, const Environment& environment);

}  // namespace sluice::hub
