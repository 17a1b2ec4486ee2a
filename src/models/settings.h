#pragma once

#include <string>

#include "checkpoint/config.h"
#include "checkpoint/gguf_writer.h"

namespace sluice {

// What one thing is called in the Hugging Face layout, which MLX mostly shares, and in GGUF. Empty
// where a layout lacks it.
struct Name {
  std::string hf;
  std::string gguf;
};

// A model's settings, in either layout. When the model is being exported, each value that is read is
// also recorded under its GGUF name, so a family's config is described only once.
class Settings {
 public:
  // `record` may be null. GGUF's keys lack the architecture's prefix, there and in `config`.
  Settings(Config config, bool is_gguf, GgufKeys* record)
      : config_(std::move(config)), is_gguf_(is_gguf), record_(record) {}

  bool is_gguf() const { return is_gguf_; }
  const Config& config() const { return config_; }
  const std::string& key(const Name& name) const { return is_gguf_ ? name.gguf : name.hf; }
  bool has(const Name& name) const { return config_.has(key(name)); }
  // A nested object of config.json. GGUF's keys are flat.
  Settings section(const std::string& hf) const;

  // As Config's.
  std::size_t size(const Name& name) const;
  std::size_t size(const Name& name, std::size_t fallback) const;
  float positive(const Name& name, float fallback) const;
  bool flag(const Name& name, bool fallback) const;
  // A number of layers, heads, experts or taps, or a head's width: at most kMostParts, since each costs
  // memory before any tensor has vouched for it. For the kernels' sake it must be a multiple of `unit`.
  // Required unless there is a fallback.
  static constexpr std::size_t kMostParts = 4096;
  std::size_t count(const Name& name, std::size_t unit = 1, std::optional<std::size_t> fallback = {}) const;
  // The index of the string under `hf` among `choices`; 0 if there is none.
  std::size_t choice(const std::string& hf, std::initializer_list<std::string_view> choices) const;
  // Whichever of two spellings config.json uses for a setting. Throws if it has both, and they differ.
  std::string spelling(const std::string& usual, const std::string& other) const;

  // Throws unless the flag is absent or has the value that is supported.
  void require_flag(const Name& name, bool supported) const;
  void require(const Name& name) const;
  [[noreturn]] void refuse(const Name& name, std::string_view complaint) const {
    config_.refuse(key(name), complaint);
  }

  // For what GGUF states differently, or in addition.
  void record(const std::string& gguf, GgufValue value) const;
  void record_size(const std::string& gguf, std::size_t value) const {
    record(gguf, static_cast<std::uint32_t>(value));
  }
  // Throws if the model is being exported and the setting under `hf` has no form in GGUF.
  void check_exportable(bool holds, const std::string& hf) const;

 private:
  Config config_;
  bool is_gguf_;
  GgufKeys* record_;
};

}  // namespace sluice
