#include "models/settings.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace sluice {

Settings Settings::section(const std::string& hf) const {
  return {is_gguf_ ? config_ : config_.section(hf), is_gguf_, record_};
}

std::size_t Settings::size(const Name& name) const {
  require(name);
  return size(name, 1);
}

std::size_t Settings::size(const Name& name, std::size_t fallback) const {
  const std::size_t value = config_.size(key(name), fallback);
  record_size(name.gguf, value);
  return value;
}

float Settings::positive(const Name& name, float fallback) const {
  const float value = config_.positive(key(name), fallback);
  record(name.gguf, value);
  return value;
}

bool Settings::flag(const Name& name, bool fallback) const {
  const bool value = config_.get<bool>(key(name), fallback);
  record(name.gguf, value);
  return value;
}

std::size_t Settings::count(const Name& name, std::size_t unit, std::optional<std::size_t> fallback) const {
  const std::size_t value = fallback ? size(name, *fallback) : size(name);
  if (value > kMostParts) refuse(name, fmt::format("is {}, but at most {} are supported", value, kMostParts));
  if (value % unit != 0)
    refuse(name, fmt::format("is {}, but only multiples of {} are supported", value, unit));
  return value;
}

std::size_t Settings::choice(const std::string& hf, std::initializer_list<std::string_view> choices) const {
  const std::optional<std::string> value = config_.find<std::string>(hf);
  if (!value) return 0;
  const auto* found = std::ranges::find(choices, *value);
  if (found == choices.end())
    config_.refuse(hf, fmt::format("is '{}'; supported are {}", *value,
                                   fmt::join(choices.begin(), choices.end(), ", ")));
  return found - choices.begin();
}

std::string Settings::spelling(const std::string& usual, const std::string& other) const {
  if (!has({other, ""})) return usual;
  if (config_.has(usual) && config_.json().at(usual) != config_.json().at(other))
    config_.refuse(other, fmt::format("contradicts '{}'", usual));
  return other;
}

void Settings::require_flag(const Name& name, bool supported) const {
  if (config_.get<bool>(key(name), supported) != supported)
    refuse(name, fmt::format("is {}, which is not supported", !supported));
}

void Settings::require(const Name& name) const {
  if (!has(name)) refuse(name, "is missing");
}

void Settings::record(const std::string& gguf, GgufValue value) const {
  if (record_ != nullptr && !gguf.empty()) record_->insert_or_assign(gguf, std::move(value));
}

void Settings::check_exportable(bool holds, const std::string& hf) const {
  if (record_ != nullptr && !holds) config_.refuse(hf, "has a value that a GGUF file cannot express");
}

}  // namespace sluice
