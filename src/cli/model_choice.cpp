#include "cli/model_choice.h"

#include <set>

#include "cli/command_line.h"
#include "cli/model_config.h"
#include "hub/inventory.h"
#include "session/model_card.h"

namespace sluice::cli {
namespace {

using Entry = ModelConfig::Entry;

template <class Model>
bool has_name(const Model& model, const std::string& name) {
  return session::ModelCard{model.name, model.aliases}.is_called(name);
}

// Finds the config file's entry for a MODEL by its name, or else by its files.
Entry entry_for(const std::string& model, const ModelConfig& config) {
  const std::vector<Entry>& entries = config.entries;
  auto found = std::ranges::find_if(entries, [&](const Entry& entry) { return has_name(entry, model); });
  if (found == entries.end()) {
    found = std::ranges::find_if(entries, [&](const Entry& entry) {
      std::error_code ignored;
      return entry.model == model || equivalent(Path(entry.model), Path(model), ignored);
    });
  }
  return found == entries.end() ? Entry{served_name(model), model} : *found;
}

ChosenModel with_flags(const Entry& entry, const ServeOptions& options) {
  Flags flags = options.flags;
  flags.insert(entry.flags.begin(), entry.flags.end());  // which replaces none
  ChosenModel model{parse_model_flags(flags), options.name.value_or(entry.name), entry.aliases, flags};
  model.serving.model.model = entry.model;
  const ModelOptions own = parse_model_flags(entry.flags).serving.model;
  model.own_memory = own.memory;
  // For several models, --context is a ceiling, since their own contexts differ.
  if (ModelOptions& both = model.serving.model;
      options.models.size() != 1 && options.flags.contains("context")) {
    both.max_context = both.context;
    both.context = std::min(own.context, both.max_context);  // which is absent if the model's own is
  }
  model.has_own_device_memory =
      entry.flags.contains("device-memory") && !options.flags.contains("device-memory");
  return model;
}

std::vector<ChosenModel> all_models(const ModelConfig& config, const ServeOptions& options) {
  std::vector<ChosenModel> models;
  models.reserve(config.entries.size());
  for (const Entry& entry : config.entries) models.push_back(with_flags(entry, options));
  for (const hub::CachedRepository& repository : hub::list_cache(hub::Environment::read())) {
    for (const hub::CachedModel& pulled : repository.models) {
      const auto covers = [&](const Entry& entry) {
        return entry.model == pulled.name || has_name(entry, pulled.name);
      };
      if (pulled.is_complete && std::ranges::none_of(config.entries, covers))
        models.emplace_back(with_flags({pulled.name, pulled.name}, options)).is_optional = true;
    }
  }
  if (models.empty()) fail("there is no model to serve; name one, or see `sluice pull`");
  return models;
}

void require_distinct_names(const std::vector<ChosenModel>& models) {
  std::set<std::string_view> taken;
  for (const ChosenModel& model : models) {
    std::set<std::string_view> names = {session::ModelCard::without_latest(model.name)};
    for (const std::string& alias : model.aliases) names.insert(session::ModelCard::without_latest(alias));
    for (const std::string_view name : names) {
      if (!taken.insert(name).second)
        fail("two models are called '{}'; name them in a file for --config", name);
    }
  }
}

}  // namespace

std::vector<ChosenModel> choose_models(const ServeOptions& options) {
  if (options.name && options.models.size() != 1)
    fail("--name needs exactly one MODEL; name several in a file for --config");
  const ModelConfig config = ModelConfig::read(options.config);
  std::vector<ChosenModel> models =
      options.models.empty() ? all_models(config, options) : std::vector<ChosenModel>();
  models.reserve(options.models.size());
  for (const std::string& model : options.models)
    models.push_back(with_flags(entry_for(model, config), options));
  require_distinct_names(models);

  const std::optional<std::string> fallback =
      options.default_model ? options.default_model : config.default_model;
  if (!fallback) return models;
  for (ChosenModel& model : models)
    model.is_default = has_name(model, *fallback) || model.name == entry_for(*fallback, config).name;
  // The config file's default may be a model that this command leaves out.
  if (std::ranges::none_of(models, &ChosenModel::is_default) &&
      (options.default_model || options.models.empty()))
    fail("the default model '{}' is not one of those to serve", *fallback);
  return models;
}

std::string configured_name(const std::string& model) { return entry_for(model, ModelConfig::read({})).name; }

std::string served_name(const std::string& model) {
  std::error_code ignored;
  const Path path(model);
  if (!exists(path, ignored)) return model;
  return is_directory(path, ignored) ? canonical(path, ignored).filename() : path.stem();
}

}  // namespace sluice::cli
