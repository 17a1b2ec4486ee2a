#include "tokenizer/load/settings.h"

#include "base/error.h"

namespace sluice {
namespace {

void add_stop_ids(const Config& config, std::string_view key, TextSettings& settings) {
  const auto ids = config.get<std::vector<std::int64_t>>(key, {});
  settings.stop_ids.insert(settings.stop_ids.end(), ids.begin(), ids.end());
}

// Returns a named token's spelling, which the config gives as a string or as an object's `content`.
std::optional<std::string> find_token_name(const Config& config, std::string_view key) {
  return config.has_section(key) ? config.section(key).find<std::string>("content")
                                 : config.find<std::string>(key);
}

std::optional<TemplateSource> template_at(const Config& config, std::string_view key) {
  if (!config.has(key)) return std::nullopt;
  const std::string name = fmt::format("{}: '{}'", Path(config.source()).filename().string(), key);
  if (!config.has_list(key)) return TemplateSource{config.get<std::string>(key), name};
  for (const Config& entry : config.sections(key)) {
    if (entry.get<std::string>("name") == "default")
      return TemplateSource{entry.get<std::string>("template"), name};
  }
  config.refuse(key, "has no template named 'default'");
}

std::optional<TemplateSource> template_in_folder(const Path& folder, const Config& config) {
  const Path file = folder / "chat_template.jinja";
  std::error_code ignored;
  if (std::filesystem::exists(file, ignored)) return TemplateSource{read_text_file(file), file.filename()};
  if (config.has("chat_template")) return template_at(config, "chat_template");
  return template_at(Config::read_if_present(folder / "chat_template.json"), "chat_template");
}

}  // namespace

TextSettings read_folder_settings(const Path& folder, const Config& config) {
  TextSettings settings;
  settings.source = folder;
  const Config token_map = Config::read_if_present(folder / "special_tokens_map.json");
  for (const char* key : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
    if (auto name = find_token_name(config.has(key) ? config : token_map, key))
      settings.named_tokens[key] = *name;
  }
  settings.add_bos_token = config.get<bool>("add_bos_token", false);
  const Config model = Config::read_if_present(folder / "config.json");
  add_stop_ids(model, "eos_token_id", settings);
  if (model.has_section("text_config")) add_stop_ids(model.section("text_config"), "eos_token_id", settings);
  add_stop_ids(Config::read_if_present(folder / "generation_config.json"), "eos_token_id", settings);
  settings.find_template = [=] { return template_in_folder(folder, config); };
  return settings;
}

TextSettings read_gguf_settings(const Config& metadata, const Vocabulary& vocabulary) {
  TextSettings settings;
  settings.source = metadata.source();
  const Config keys = metadata.prefixed("tokenizer.ggml.");
  for (const auto& [name, key] : {std::pair{"bos_token", "bos_token_id"},
                                  {"eos_token", "eos_token_id"},
                                  {"pad_token", "padding_token_id"},
                                  {"unk_token", "unknown_token_id"}}) {
    if (const auto id = keys.find<std::int64_t>(key)) settings.named_tokens[name] = vocabulary.bytes(*id);
  }
  for (const char* key : {"eos_token_id", "eot_token_id", "eom_token_id", "eos_token_ids"})
    add_stop_ids(keys, key, settings);
  settings.rerank_template = metadata.get<std::string>("tokenizer.chat_template.rerank", "");
  settings.find_template = [=] { return template_at(metadata, "tokenizer.chat_template"); };
  return settings;
}

}  // namespace sluice
