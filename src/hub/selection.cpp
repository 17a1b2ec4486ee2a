#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <iterator>

#include "base/error.h"
#include "base/gguf_names.h"
#include "hub/documents.h"
#include "hub/gguf_choice.h"

namespace sluice::hub {
namespace {

constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kSingleFile = "model.safetensors";
constexpr std::array kCompanions = {"config.json",        "generation_config.json",  "hf_quant_config.json",
                                    "tokenizer.json",     "tiktoken.model",          "tokenizer_config.json",
                                    "added_tokens.json",  "special_tokens_map.json", "chat_template.jinja",
                                    "chat_template.json", "quantize_config.json",    "quant_config.json"};

bool is_shard(const std::string& path) {
  return path.starts_with("model") && path.ends_with(".safetensors") && path.find('/') == std::string::npos;
}

void require(const ModelName& name, const std::vector<std::string>& files, const PathSet& paths) {
  std::string missing;
  for (const std::string& file : files) {
    if (!paths.contains(file)) missing += (missing.empty() ? "" : ", ") + file;
  }
  if (!missing.empty()) fail("{}: the repository lacks {}", name.repo, ascii_excerpt(missing));
}

std::vector<std::string> shards_of(const Path& index, const ModelName& name, const PathSet& paths) {
  std::vector<std::string> named =
      parse_shard_names(read_text_file(index), fmt::format("{}: {}", name.repo, kIndex));
  if (std::any_of(named.begin(), named.end(), [&](const auto& file) { return paths.contains(file); })) {
    return named;
  }
  // MLX uploads can carry the index of the checkpoint that they were converted from.
  std::vector<std::string> present;
  std::copy_if(paths.begin(), paths.end(), std::back_inserter(present), is_shard);
  return present.empty() ? named : present;
}

Selection select_gguf(const ModelName& name, Parts parts, const PathSet& paths) {
  std::vector<std::string> files = choose_gguf(name, paths);
  if (parts == Parts::kTokenizerOnly) files.resize(1);
  require(name, files, paths);
  Selection selection{{}, files, files.front()};
  if (parts != Parts::kWithVision) return selection;
  if (const std::vector<std::string> towers = mmproj_files_for(selection.gguf, paths); !towers.empty()) {
    selection.weights.push_back(towers.front());
    selection.optional = {towers.front()};
  }
  return selection;
}

}  // namespace

bool has_safetensors(const PathSet& paths) { return paths.contains(kIndex) || paths.contains(kSingleFile); }

bool has_tokenizer(const PathSet& paths) {
  return paths.contains("tokenizer.json") || paths.contains("tiktoken.model");
}

// The presence of config.json is ignored, because GGUF repositories often have one.
bool is_gguf_repository(const PathSet& paths) {
  return !has_safetensors(paths) && std::any_of(paths.begin(), paths.end(), is_gguf_model);
}

Selection select_files(const ModelName& name, Parts parts, const PathSet& paths,
                       const std::function<Path(const std::string&)>& locate) {
  if (!name.tag.empty() || is_gguf_repository(paths)) return select_gguf(name, parts, paths);

  Selection selection;
  std::copy_if(kCompanions.begin(), kCompanions.end(), std::back_inserter(selection.companions),
               [&](const char* file) { return paths.contains(file); });
  if (parts == Parts::kTokenizerOnly) {
    if (!has_tokenizer(paths)) fail("{}: the repository has no tokenizer.json or tiktoken.model", name.repo);
    return selection;
  }

  for (const char* file : {"preprocessor_config.json", "processor_config.json"}) {
    if (paths.contains(file)) selection.optional.insert(selection.companions.emplace_back(file));
  }
  // These declare an embedder or a reranker, so without one of them the model would give other results.
  for (const char* file : {"modules.json", "config_sentence_transformers.json", "sentence_bert_config.json",
                           "1_Pooling/config.json", "1_LogitScore/config.json"}) {
    if (paths.contains(file)) selection.companions.emplace_back(file);
  }
  if (!has_safetensors(paths))
    fail("{}: the repository has no {}, {} or GGUF model", name.repo, kSingleFile, kIndex);
  require(name, {"config.json"}, paths);
  if (paths.contains(kIndex)) {
    selection.weights = shards_of(locate(kIndex), name, paths);
    require(name, selection.weights, paths);
    selection.companions.emplace_back(kIndex);
  } else {
    selection.weights.emplace_back(kSingleFile);
  }
  return selection;
}

}  // namespace sluice::hub
