#include "formats/pooling.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/unicode.h"
#include "checkpoint/derived.h"

namespace sluice {
namespace {

using PoolingMode = Pooling::Mode;

constexpr const char* kGgufClassifier = "cls.output.weight";

PoolingMode mode_by_name(const ModelPath& location) {
  Path path = weakly_canonical(absolute(location.path).parent_path()) / location.path.filename();
  if (!location.is_gguf) path = weakly_canonical(path);
  // The hub's cache names a folder after its commit, below one that is named after the repository.
  if (!location.is_gguf && path.parent_path().filename() == "snapshots")
    path = path.parent_path().parent_path();
  std::string name = ascii_lower(path.filename().string());
  std::ranges::replace(name, '_', '-');
  if (name.find("qwen3-reranker") != std::string::npos) return PoolingMode::kRank;
  return name.find("qwen3-embedding") != std::string::npos ? PoolingMode::kLastToken : PoolingMode::kNone;
}

// Reads the settings of a Pooling module of sentence-transformers, in their old or new form.
PoolingMode mode_of_module(const Config& module) {
  constexpr std::string_view kFlag = "pooling_mode_";
  std::vector<std::string> modes;
  if (module.has_list("pooling_mode")) {
    modes = module.get<std::vector<std::string>>("pooling_mode");
  } else if (module.has("pooling_mode")) {
    modes = {module.get<std::string>("pooling_mode")};
  }
  for (const std::string& key : module.has("pooling_mode") ? std::vector<std::string>() : module.keys()) {
    if (key.starts_with(kFlag) && module.get<bool>(key, false)) modes.push_back(key.substr(kFlag.size()));
  }
  if (modes.size() == 1 && modes[0] == "lasttoken") return PoolingMode::kLastToken;
  if (modes.size() == 1 && (modes[0] == "mean" || modes[0] == "mean_tokens")) return PoolingMode::kMean;
  module.refuse("pooling_mode", "must be either lasttoken or mean");
}

struct Module {
  bool pools = false;  // or else it scores
  Path settings;
};

// Returns the module of sentence-transformers that pools or scores, if the folder lists one.
std::optional<Module> find_module(const Path& folder) {
  const Path list = folder / "modules.json";
  const Config file(Json{{"modules", parse_json(read_text_file(list), list.string())}}, list);
  std::optional<Module> found;
  for (const Config& module : file.sections("modules")) {
    const auto type = module.get<std::string>("type");
    if (type.ends_with(".Transformer") || type.ends_with(".Normalize")) continue;
    if (found || (!type.ends_with(".Pooling") && !type.ends_with(".LogitScore")))
      module.refuse("type", fmt::format("is '{}', which is not supported", type));
    found = {type.ends_with(".Pooling"), folder / module.get<std::string>("path") / "config.json"};
  }
  return found;
}

// Reads how sentence-transformers prepares the texts of a model whose mode is known.
void read_text_settings(const Path& folder, Pooling& pooling) {
  const Config model = Config::read_if_present(folder / "config_sentence_transformers.json");
  if (const std::optional<std::string> name = model.find<std::string>("default_prompt_name"))
    pooling.prompt = model.section("prompts").get<std::string>(*name, "");
  const Config decoder = Config::read_if_present(folder / "sentence_bert_config.json");
  if (decoder.get("do_lower_case", false)) decoder.refuse("do_lower_case", "is true, which is not supported");
  if (!pooling.embeds()) return;
  if (decoder.has("processing_kwargs") && !decoder.section("processing_kwargs").keys().empty())
    decoder.refuse("processing_kwargs", "is not supported");
  pooling.embeds_messages =
      decoder.has("modality_config") && decoder.section("modality_config").has("message");
  pooling.dimensions = model.size("truncate_dim", 0);
}

void read_modules(const Path& folder, bool is_chosen, Pooling& pooling) {
  if (!exists(folder / "modules.json")) return;
  const std::optional<Module> module = find_module(folder);
  const bool pools = module && module->pools;
  // An embedder's settings do not apply if it is made to rank, nor a reranker's if it is made to embed.
  if (is_chosen && pools != pooling.embeds()) return;
  // A conversion may keep the list of modules, and drop the folders with their settings.
  const bool has_settings = module && exists(module->settings);
  if (module && !has_settings && pooling.mode == PoolingMode::kNone)
    fail("{}: is missing; name the model's pooling with --pooling", module->settings.string());
  const Config settings = has_settings ? Config::read(module->settings) : Config();
  if (has_settings && !is_chosen) pooling.mode = pools ? mode_of_module(settings) : PoolingMode::kRank;
  if (has_settings && !pools) {
    pooling.labels = {settings.size("true_token_id", 0), {}};
    if (settings.has("false_token_id")) pooling.labels->irrelevant = settings.size("false_token_id", 0);
  }
  read_text_settings(folder, pooling);
  if (pooling.mode == PoolingMode::kMean && !pooling.prompt.empty() && !settings.get("include_prompt", true))
    settings.refuse("include_prompt", "is false, which is not supported with a default prompt");
}

std::optional<PoolingMode> mode_of_gguf(const Config& keys) {
  const std::optional<std::int64_t> code = keys.find<std::int64_t>("pooling_type");
  if (!code) return std::nullopt;
  for (const PoolingMode mode :
       {PoolingMode::kNone, PoolingMode::kMean, PoolingMode::kLastToken, PoolingMode::kRank}) {
    if (*code == static_cast<std::int64_t>(mode)) return mode;
  }
  keys.refuse("pooling_type", "must be 0 (none), 1 (mean), 3 (last) or 4 (rank); see --pooling");
}

// Of two labels, the first means relevant in a GGUF, and the second in transformers.
void read_classifier(const Checkpoint& checkpoint, Pooling& pooling) {
  const Shape shape = checkpoint.shape_of(checkpoint.is_gguf() ? kGgufClassifier : "score.weight");
  pooling.classifier_rows = shape.size() == 1 ? 1 : shape.front();
  if (pooling.classifier_rows == 1) {
    pooling.labels = Pooling::Labels{0, {}};
  } else if (pooling.classifier_rows == 2) {
    pooling.labels = checkpoint.is_gguf() ? Pooling::Labels{0, 1} : Pooling::Labels{1, 0};
  } else {
    fail("{}: classifies into {} labels, but a reranker has one or two", checkpoint.location().path.string(),
         pooling.classifier_rows);
  }
}

}  // namespace

void Pooling::require_lm_head() const {
  if (mode != Mode::kNone)
    fail("the model is {}, and cannot generate text", embeds() ? "an embedding model" : "a reranker");
}

Pooling read_pooling(const Checkpoint& checkpoint, std::optional<PoolingMode> chosen) {
  if (chosen == PoolingMode::kNone) return {};
  const bool has_classifier = checkpoint.has(checkpoint.is_gguf() ? kGgufClassifier : "score.weight");
  Pooling pooling{chosen.value_or(has_classifier ? PoolingMode::kRank : mode_by_name(checkpoint.location()))};
  if (!checkpoint.is_gguf()) {
    read_modules(checkpoint.location().path, chosen.has_value(), pooling);
  } else if (!chosen) {
    const Config& metadata = checkpoint.config();
    const Config keys = metadata.prefixed(metadata.get<std::string>("general.architecture") + ".");
    pooling.mode = mode_of_gguf(keys).value_or(pooling.mode);
  }
  // The first uploads of Qwen3-Embedding left this token to the caller.
  if (pooling.mode == PoolingMode::kLastToken && mode_by_name(checkpoint.location()) == pooling.mode)
    pooling.last_token = "<|endoftext|>";
  if (pooling.ranks() && has_classifier) read_classifier(checkpoint, pooling);
  return pooling;
}

void export_pooling(const Pooling& pooling, GgufContents& contents) {
  if (pooling.mode == PoolingMode::kNone) return;
  if (pooling.embeds() && !pooling.prompt.empty())
    fail("a GGUF file cannot express the model's 'default_prompt_name'");
  if (pooling.dimensions != 0) fail("a GGUF file cannot express the model's 'truncate_dim'");
  if (pooling.embeds_messages) fail("a GGUF file cannot express 'message' in the model's 'modality_config'");
  const std::string prefix = std::get<std::string>(contents.keys.at("general.architecture")) + ".";
  contents.keys[prefix + "pooling_type"] = static_cast<std::uint32_t>(pooling.mode);
  if (!pooling.ranks()) return;

  // Other engines take the softmax of two logits, so a lone label gets a second whose logit is 0.
  contents.keys[prefix + "classifier.output_labels"] = std::vector<std::string>{"yes", "no"};
  auto& tensors = contents.tensors;
  const StoredMatrix head =
      tensors.at(pooling.classifier_rows != 0 ? kGgufClassifier : "output.weight").values;
  const auto read = [head, labels = pooling.labels.value()] {
    std::vector<float> values = head.slice(labels.relevant, 1).read_floats();
    if (labels.irrelevant)
      std::ranges::copy(head.slice(*labels.irrelevant, 1).read_floats(), std::back_inserter(values));
    values.resize(2 * head.cols);
    return values;
  };
  tensors[kGgufClassifier] = {{2, head.cols}, computed_floats(2, head.cols, read)};
  if (tensors.contains("token_embd.weight")) tensors.erase("output.weight");
}

}  // namespace sluice
