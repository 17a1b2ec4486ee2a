#include "cli/model_config.h"

#include "cli/command_line.h"
#include "jinja/field.h"
#include "jinja/json_value.h"
#include "loading/locate.h"
#include "loading/serving.h"

namespace sluice::cli {
namespace {

constexpr int kConfigVersion = 1;

// A path in the file starts from the file's folder, or with "~/" from the home folder.
std::string resolve_path(const std::string& path, const Path& folder) {
  const char* home = std::getenv("HOME");
  return path.starts_with("~/") && home != nullptr ? Path(home) / path.substr(2) : folder / path;
}

std::string resolve_model(const std::string& model, const Path& folder) {
  std::error_code ignored;
  const std::string path = resolve_path(model, folder);
  return names_hub_model(model) && !exists(Path(path), ignored) ? model : path;
}

std::string flag_value(const std::string& name, const Field& given, const Path& folder) {
  if (given.value().is_number()) return compact_json(given.value());
  given.require(given.value().is_string(), "a string or a number");
  std::string value(given.string());
  if (name == "chat-template" || name == "mmproj" || name == "cache-dir") return resolve_path(value, folder);
  return name == "speculate" && names_draft_model(value) ? resolve_model(value, folder) : value;
}

ModelConfig::Entry read_entry(const std::string& name, const Field& given, const Path& folder) {
  const std::string model(given["model"].is_absent() ? name : given["model"].string());
  ModelConfig::Entry entry{name, resolve_model(model, folder)};
  for (const Field& alias : given["aliases"].items()) entry.aliases.emplace_back(alias.string());
  for (const auto& member : given.object().entries()) {
    const std::string key(member.first.as_string());
    if (key != "model" && key != "aliases") entry.flags[key] = flag_value(key, given[key.c_str()], folder);
  }
  try {
    parse_model_flags(entry.flags);
  } catch (const Error& error) {
    fail("'{}': {}", given.path(), error.what());
  }
  return entry;
}

ModelConfig read_config(const Field& whole, const Path& folder) {
  if (!whole.value().is_mapping()) fail("must hold a JSON object");
  if (const Field version = whole["version"]; version.whole_number(1) != kConfigVersion)
    version.refuse(fmt::format("is not {}, so the file needs a newer release of Sluice", kConfigVersion));
  for (const auto& member : whole.object().entries()) {
    if (const std::string_view key = member.first.as_string();
        key != "version" && key != "default" && key != "models")
      fail("'{}' is unknown; the keys are version, default and models", key);
  }
  ModelConfig config;
  if (!whole["default"].is_absent()) config.default_model = whole["default"].string();
  const Field models = whole["models"];
  if (models.is_absent()) return config;
  for (const auto& member : models.object().entries()) {
    const std::string name(member.first.as_string());
    config.entries.push_back(read_entry(name, models[name.c_str()], folder));
  }
  return config;
}

}  // namespace

ModelConfig ModelConfig::read(const std::optional<std::string>& chosen) {
  const std::optional<Path> usual = user_folder("XDG_CONFIG_HOME", ".config");
  std::error_code ignored;
  if (!chosen && !(usual && exists(*usual / "models.json", ignored))) return {};
  const Path file = chosen ? Path(*chosen) : usual.value() / "models.json";
  const Field whole(parse_value(read_text_file(file), file.string(), {}, RepeatedKeys::kRefused), "");
  try {
    return read_config(whole, absolute(file).parent_path());
  } catch (const Error& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

}  // namespace sluice::cli
