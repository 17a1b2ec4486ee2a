#include "models/families.h"

#include "formats/gguf_export.h"
#include "formats/layouts.h"
#include "models/compose.h"

namespace sluice {

std::span<const Family> all_families() {
  constexpr FamilySampling kQwenSampling = {.temperature = 0.6F, .top_p = 0.95F, .top_k = 20};
  static const std::vector<Family> families = {
      {"Kimi Linear", kimi_linear_layout(), compose_kimi, {.temperature = 0.6F}},
      {"Kimi K3", kimi_k3_layout(), compose_kimi, {.temperature = 1, .top_p = 0.95F}, TowerKind::kKimi},
      {"Kimi K3.1", kimi_k31_layout(), compose_kimi, {.temperature = 1, .top_p = 0.95F}, TowerKind::kKimi},
      {"GLM-5.3-Flash", glm5_layout(), compose_glm5, {.temperature = 1, .top_p = 0.95F}},
      {"Inkling 2", inkling2_layout(), compose_inkling2, {}},
      {"Inkling-2-Mini", inkling2_loop_layout(), compose_inkling2, {}},
      {"AFMoE",
       afmoe_layout(),
       compose_afmoe,
       {.temperature = 0.15F, .top_p = 0.75F, .top_k = 50, .min_p = 0.06F}},
      {"Qwen3-Next", qwen3_next_layout(), compose_qwen3_next, kQwenSampling},
      {"Qwen3.5", qwen3_5_layout(), compose_qwen3_next, kQwenSampling, TowerKind::kQwen},
      {"Qwen3.5 MoE", qwen3_5_moe_layout(), compose_qwen3_next, kQwenSampling, TowerKind::kQwen},
      {"Qwen4 (Qwen3.8-Flash-Next)", qwen4_layout(), compose_qwen4, kQwenSampling, TowerKind::kQwen},
      {"Qwen3", qwen3_layout(), compose_qwen3, kQwenSampling},
      {"Qwen3 MoE", qwen3_moe_layout(), compose_qwen3_moe, kQwenSampling},
      {"Llama", llama_layout(), compose_llama, {.temperature = 0.6F, .top_p = 0.9F}}};
  return families;
}

const Family& family_of(const Checkpoint& checkpoint) {
  std::vector<const FileLayout*> layouts;
  for (const Family& family : all_families()) layouts.push_back(&family.layout);
  return all_families()[find_layout(checkpoint, layouts)];
}

std::unique_ptr<Model> read_model(Checkpoint& checkpoint, const ReadOptions& options) {
  const Family& family = family_of(checkpoint);
  ModelSource source(checkpoint, family.layout, options);
  auto model = std::make_unique<Model>();
  model->family = family.title;
  model->architecture = family.layout.architecture;
  family.compose(source, *model);
  source.finish(model->mtp_head != nullptr);
  return model;
}

ExportedModel export_model(Checkpoint& checkpoint, const Recipe& recipe, const Pooling& pooling) {
  // A file that is already in the export format is composed too, since one that cannot be run is not worth
  // converting.
  GgufContents composed;
  const std::size_t vocabulary =
      read_model(checkpoint, {.exported = checkpoint.is_gguf() ? nullptr : &composed})->vocabulary();
  if (!checkpoint.is_gguf()) export_pooling(pooling, composed);
  return {quantized_contents(checkpoint, std::move(composed), recipe), vocabulary};
}

}  // namespace sluice
