#include "hub/gguf_choice.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/unicode.h"

namespace sluice::hub {
namespace {

constexpr std::string_view kDefaultRecipe = "q4_k_m";

struct Model : GgufName {
  std::string recipe;  // the quantization type, such as Q4_K_M; empty if the path names none
};

Model describe(std::string_view path) {
  const GgufName name = GgufName::parse(path);
  return {name, find_quant_type(name.stem)};
}

// Returns one model for each stem. If a model was uploaded both whole and split, the whole file sorts last
// and wins.
std::vector<Model> find_models(const PathSet& paths) {
  std::map<std::string, Model> by_stem;
  for (const std::string& path : paths) {
    if (!is_gguf_model(path)) continue;
    const Model model = describe(path);
    by_stem[model.stem] = model;
  }
  std::vector<Model> models;
  models.reserve(by_stem.size());
  for (const auto& [stem, model] : by_stem) models.push_back(model);
  return models;
}

// Returns the models that a tag selects. A tag is a quantization type, or else a path or file name, with or
// without part number and extension.
std::vector<Model> matching(const std::vector<Model>& models, std::string_view tag) {
  std::string wanted = ascii_lower(tag);
  const bool is_file = wanted.ends_with(kGgufExtension);
  if (is_file) wanted = describe(wanted).stem;
  const auto having = [&](auto key) {
    std::vector<Model> found;
    for (const Model& model : models) {
      if (ascii_lower(key(model)) == wanted) found.push_back(model);
    }
    return found;
  };
  std::vector<Model> found;
  if (!is_file) found = having([](const Model& model) { return model.recipe; });
  if (found.empty()) found = having([](const Model& model) { return model.stem; });
  if (found.empty()) found = having([](const Model& model) { return file_name(model.stem); });
  return found;
}

std::set<std::string> tags_of(const std::vector<Model>& models) {
  std::map<std::string, int> uses;
  for (const Model& model : models) ++uses[ascii_lower(model.recipe)];
  std::set<std::string> tags;
  for (const Model& model : models) {
    const bool unique = !model.recipe.empty() && uses[ascii_lower(model.recipe)] == 1;
    tags.insert(unique ? model.recipe : model.stem + std::string(kGgufExtension));
  }
  return tags;
}

std::string list_tags(const std::vector<Model>& models) {
  std::string list;
  for (const std::string& tag : tags_of(models)) list += (list.empty() ? "" : ", ") + ascii_excerpt(tag);
  return list;
}

// Returns a file's name without its quantization type, the word mmproj and separators.
std::string base_name(const std::string& path) {
  const Model model = describe(path);
  std::string name = ascii_lower(file_name(model.stem));
  for (const std::string& word : {ascii_lower(model.recipe), std::string("mmproj")}) {
    if (const std::size_t at = name.rfind(word); at != std::string::npos) name.erase(at, word.size());
  }
  std::erase_if(name, [](char c) { return c == '-' || c == '_' || c == '.'; });
  return name;
}

}  // namespace

std::vector<std::string> mmproj_files_for(const std::string& model, const PathSet& paths) {
  constexpr std::array kPreferred = {"f16", "bf16", "q8_0", "f32"};
  if (!model.ends_with(kGgufExtension)) return {};
  const std::string name = base_name(model);
  const bool is_only_model = std::ranges::all_of(
      paths, [&](const std::string& path) { return !is_gguf_model(path) || base_name(path) == name; });
  std::vector<std::string> found;
  for (const std::string& path : paths) {
    if (!is_mmproj(path)) continue;
    const bool is_above = model.starts_with(path.substr(0, path.size() - file_name(path).size()));
    if (base_name(path) == name || (is_only_model && is_above)) found.push_back(path);
  }
  std::ranges::stable_sort(found, {}, [&](const std::string& path) {
    return std::pair(base_name(path) != name,
                     std::ranges::find(kPreferred, ascii_lower(describe(path).recipe)));
  });
  return found;
}

std::set<std::string> gguf_tags(const PathSet& paths) { return tags_of(find_models(paths)); }

std::vector<std::string> choose_gguf(const ModelName& name, const PathSet& paths) {
  const std::vector<Model> models = find_models(paths);
  if (models.empty()) fail("{}: the repository has no GGUF model for ':{}' to select", name.repo, name.tag);
  if (name.tag.empty() && models.size() == 1) return models.front().files();

  const std::vector<Model> found = matching(models, name.tag.empty() ? kDefaultRecipe : name.tag);
  if (found.size() == 1) return found.front().files();
  if (name.tag.empty()) {
    fail("{0}: the repository has several models; use {0}:TAG with one of: {1}", name.repo,
         list_tags(models));
  }
  if (found.empty())
    fail("{}: no model has the tag '{}'; use one of: {}", name.repo, name.tag, list_tags(models));
  fail("{}: several models have the tag '{}'; use one of: {}", name.repo, name.tag, list_tags(found));
}

}  // namespace sluice::hub
