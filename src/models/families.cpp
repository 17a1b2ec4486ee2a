#include "models/families.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "models/afmoe/afmoe.h"
#include "models/kimi/kimi.h"
#include "models/llama/llama.h"
#include "models/qwen/qwen.h"

namespace sluice {
namespace {

struct Family {
  const char* title;
  Name type;  // config.json's model_type, and GGUF's architecture
  void (*compose)(const Settings& settings, const Scope& root, Model& model);
};

const std::array kFamilies = {
    Family{"Kimi Linear", {"kimi_linear", "kimi-linear"}, compose_kimi},
    Family{"Kimi K3", {"kimi_k3", "kimi-k3"}, compose_kimi},
    Family{"AFMoE", {"afmoe", "afmoe"}, compose_afmoe},
    Family{"Qwen3-Next", {"qwen3_next", "qwen3next"}, compose_qwen},
    Family{"Qwen3.5", {"qwen3_5", "qwen35"}, compose_qwen},
    Family{"Qwen3.5 MoE", {"qwen3_5_moe", "qwen35moe"}, compose_qwen},
    Family{"Qwen3", {"qwen3", "qwen3"}, compose_llama},
    Family{"Llama", {"llama", "llama"}, compose_llama},
};

const Family& find_family(const Settings& settings) {
  const Name name{"model_type", "general.architecture"};
  const auto type = settings.config().get<std::string>(settings.key(name));
  std::vector<std::string> supported;
  for (const Family& family : kFamilies) {
    supported.push_back(settings.key(family.type));
    if (type == supported.back() || type == supported.back() + "_text") return family;
  }
  settings.refuse(name, fmt::format("is '{}', which is not supported; supported are {}", type,
                                    fmt::join(supported, ", ")));
}

void ignore_other_parts(Checkpoint& checkpoint) {
  for (const char* prefix : {"vision_tower.", "mm_projector.", "model.visual.", "visual.", "v."})
    checkpoint.ignore_all(prefix, Checkpoint::Role::kVision);
  for (const char* prefix : {"mtp.", "language_model.mtp."})
    checkpoint.ignore_all(prefix, Checkpoint::Role::kDraftHead);
}

}  // namespace

std::unique_ptr<Model> read_model(Checkpoint& checkpoint, const ReadOptions& options) {
  const Config& config = checkpoint.config();
  const Family& family = find_family({config, checkpoint.is_gguf(), nullptr});
  auto model = std::make_unique<Model>();
  model->family = family.title;
  model->architecture = family.type.gguf;

  GgufKeys keys;
  const Config own = checkpoint.is_gguf()        ? config.prefixed(family.type.gguf + ".")
                     : config.has("text_config") ? config.section("text_config")
                                                 : config;
  family.compose({own, checkpoint.is_gguf(), options.exported != nullptr ? &keys : nullptr},
                 Scope({&checkpoint, &model->weights, options.recipe, options.exported, options.draft_head}),
                 *model);
  if (options.draft_head && !model->draft_head)
    fail("{}: has no multi-token head to speculate with", checkpoint.location().path.string());
  ignore_other_parts(checkpoint);
  checkpoint.check_all_used();

  if (options.exported != nullptr) {
    options.exported->keys["general.architecture"] = model->architecture;
    for (const auto& [key, value] : keys) options.exported->keys[model->architecture + "." + key] = value;
  }
  return model;
}

}  // namespace sluice
