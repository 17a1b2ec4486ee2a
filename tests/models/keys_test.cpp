// A setting that changes the mathematics is obeyed or refused.
#include <cmath>

#include "models/edited_gguf.h"
#include "models/published.h"
#include "support/families.h"

namespace sluice::test {
namespace {

using namespace std::string_literals;

// YaRN with a factor of 4, a gain of 1.3, and ramps that are not the usual.
constexpr const char* kYarnGguf = "narrow/llama-yarn-fused.gguf";
const float kUsualYarnGain = 1 + 0.1F * std::log(4.0F);

testing::AssertionResult gguf_refuses(const char* name, const std::string& key, const GgufValue& value) {
  return is_refused(EditedGguf(name, GgufKeys{{key, value}}).path(), {"model.gguf", key});
}

testing::AssertionResult patch_gives(const char* name, const char* patch, const char* logits) {
  const EditedModel edited(name);
  edited.patch_config(patch);
  return gives_logits(edited.path(), logits);
}

testing::AssertionResult patch_is_refused(const char* name, const char* patch,
                                          std::initializer_list<std::string_view> words) {
  const EditedModel edited(name);
  edited.patch_config(patch);
  return is_refused(edited.path(), words);
}

Logits logits_of(const Path& path) { return TinyModel(path).logits(prompt(0, 40)); }

TEST(Keys, RotatedWeightsAreRefusedInEitherLayout) {
  EXPECT_TRUE(gguf_refuses("narrow/qwen3.5.gguf", "prism.hadamard.version", 1U));
  EXPECT_TRUE(gguf_refuses("narrow/qwen3.gguf", "prism.hadamard.block_size", 128U));
  const EditedModel edited("narrow/qwen3");
  std::ofstream(edited.path() / "hadamard_packing.json") << "{}";
  EXPECT_TRUE(is_refused(edited.path(), {"hadamard_packing.json", "rotation"}));
}

TEST(Keys, AnUnknownKeyOfTheArchitectureIsRefusedInEveryFamily) {
  for (const std::string& file : checkpoints(&TestFamily::gguf)) {
    const char* name = file.c_str();
    const auto architecture =
        Checkpoint({model_path(file), true}).config().get<std::string>("general.architecture");
    EXPECT_TRUE(gguf_refuses(name, architecture + ".attention.indexer.block_size", 128U));
    EXPECT_TRUE(gguf_refuses(name, architecture + ".attention.causal", false));
    EXPECT_TRUE(gguf_refuses(name, architecture + ".attn_logit_softcapping", 30.0F));
  }
}

TEST(Keys, AKeyThatOnlyAnotherFamilyObeysIsRefused) {
  EXPECT_TRUE(gguf_refuses("llama.gguf", "llama.attention.sliding_window", 16U));
  EXPECT_TRUE(gguf_refuses("llama.gguf", "llama.final_logit_softcapping", 30.0F));
  EXPECT_TRUE(gguf_refuses("narrow/k3.gguf", "kimi-k3.attention.indexer.top_k", 16U));
  EXPECT_TRUE(gguf_refuses("narrow/qwen3.5.gguf", "qwen35.attention.sliding_window", 16U));
  EXPECT_TRUE(gguf_refuses("narrow/afmoe.gguf", "afmoe.rope.dimension_count", 8U));
  EXPECT_TRUE(gguf_refuses("narrow/kimi.gguf", "kimi-linear.activation.situ_beta", 4.0F));
  EXPECT_TRUE(gguf_refuses("qwen3-next.gguf", "qwen3next.ssm.v_head_reordered", true));
}

TEST(Keys, HarmlessKeysOfOtherWritersChangeNothing) {
  const GgufKeys older = {{"llama.expert_count", 0U},
                          {"llama.expert_used_count", 0U},
                          {"llama.tensor_data_layout", "Meta AI original pth"s},
                          {"llama.rope.scaling.finetuned", true},
                          {"llama.attention.causal", true},
                          {"llama.attention.sliding_window", 0U},
                          {"llama.pooling_type", 0U},
                          {"another.tool.key", 1U}};
  EXPECT_TRUE(gives_logits(EditedGguf("llama.gguf", older).path(), "llama"));
  const std::vector<std::int32_t> sections = {2, 1, 1};
  const GgufKeys ollama = {{"qwen35moe.attention.head_count_kv", std::vector<std::int32_t>{0, 2, 2}},
                           {"qwen35moe.feed_forward_length", 0U},
                           {"qwen35moe.image_token_id", 259U},
                           {"qwen35moe.mrope_sections", sections},
                           {"qwen35moe.norm_top_k_prob", true},
                           {"qwen35moe.rope.mrope_interleaved", true},
                           {"qwen35moe.rope.mrope_section", sections},
                           {"qwen35moe.ssm.v_head_reordered", true},
                           {"qwen35moe.vision.block_count", 27U},
                           {"qwen35moe.vision_start_token_id", 260U}};
  EXPECT_TRUE(gives_logits(EditedGguf("qwen3.5-moe.gguf", ollama).path(), "qwen3.5-moe"));
}

TEST(Keys, OllamasKeyForTheRoutersSumIsObeyed) {
  const auto without_norm = [](const char* key) {
    return logits_of(EditedGguf("qwen3-next.gguf", GgufKeys{{key, false}}).path());
  };
  EXPECT_TRUE(without_norm("qwen3next.norm_top_k_prob") == without_norm("qwen3next.expert_weights_norm"));
  EXPECT_FALSE(without_norm("qwen3next.norm_top_k_prob") == logits_of(model_path("qwen3-next.gguf")));
}

TEST(Keys, EachOfGgufsSpellingsOfLinearScalingIsObeyed) {
  const auto gives = [](const GgufKeys& keys, const char* logits) {
    return gives_logits(EditedGguf(kYarnGguf, keys, "llama.rope.scaling.").path(), logits);
  };
  const std::string type = "llama.rope.scaling.type";
  const std::string factor = "llama.rope.scaling.factor";
  EXPECT_TRUE(gives({{type, "linear"s}, {factor, 4.0F}}, "narrow/llama-linear"));
  EXPECT_TRUE(gives({{factor, 4.0F}}, "narrow/llama-linear"));
  EXPECT_TRUE(gives({{"llama.rope.scale_linear", 4.0F}}, "narrow/llama-linear"));
  EXPECT_TRUE(gives({{"llama.rope.scale_linear", 2.0F}, {factor, 4.0F}}, "narrow/llama-linear"));
  EXPECT_TRUE(gives({{type, "none"s}, {factor, 4.0F}}, "narrow/llama"));
  EXPECT_TRUE(gives({{factor, 0.0F}}, "narrow/llama"));
}

TEST(Keys, GgufsGainsOfTheRotationAreObeyed) {
  const std::string yarn_gain = "llama.rope.scaling.yarn_attn_factor";
  const GgufKeys multiplied = {{"llama.rope.scaling.attn_factor", 1.3F / kUsualYarnGain}};
  EXPECT_TRUE(gives_logits(EditedGguf(kYarnGguf, multiplied, yarn_gain).path(), "narrow/llama-yarn"));
  EXPECT_TRUE(logits_of(EditedGguf(kYarnGguf, GgufKeys{{yarn_gain, 1 / kUsualYarnGain}}).path()) ==
              logits_of(EditedGguf(kYarnGguf, GgufKeys{}, yarn_gain).path()));
  EXPECT_TRUE(gguf_refuses(kYarnGguf, "llama.rope.scaling.yarn_ext_factor", 0.5F));
  EXPECT_TRUE(gguf_refuses(kYarnGguf, "llama.rope.scaling.yarn_log_multiplier", 0.1F));
}

TEST(Keys, AfmoeRotatesByTheBaseOfItsSlidingLayers) {
  const GgufKeys keys = {{"afmoe.rope.freq_base", 100.0F}, {"afmoe.rope.freq_base_swa", 5000.0F}};
  EXPECT_TRUE(gives_logits(EditedGguf("narrow/afmoe.gguf", keys).path(), "narrow/afmoe"));
}

TEST(Keys, RopeScalingBesideRopeParametersIsObeyedUnlessItWouldLoseAValue) {
  EXPECT_TRUE(patch_gives("narrow/llama",
                          R"({"rope_theta": 5000, "rope_scaling": {"type": "linear", "factor": 4}})",
                          "narrow/llama-linear"));
  EXPECT_TRUE(patch_gives("narrow/llama", R"({"rope_scaling": {}})", "narrow/llama"));
  EXPECT_TRUE(patch_is_refused("narrow/llama", R"({"rope_scaling": {"type": "linear", "factor": 4}})",
                               {"rope_scaling", "rope_parameters"}));
  EXPECT_TRUE(patch_is_refused("llama", R"({"rope_parameters": {"rope_type": "linear", "factor": 2}})",
                               {"rope_scaling", "rope_parameters"}));
  EXPECT_TRUE(patch_is_refused("narrow/qwen3.5", R"({"rope_scaling": {"type": "linear", "factor": 4}})",
                               {"rope_scaling", "text_config"}));
}

TEST(Keys, YarnTakesItsLengthAndFactorWhereTransformersDoes) {
  EXPECT_TRUE(patch_gives("llama", R"({"original_max_position_embeddings": 128, "rope_scaling":
      {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64}})",
                          "llama-yarn"));
  EXPECT_TRUE(
      patch_gives("llama", R"({"rope_scaling": {"rope_type": "yarn", "factor": null}})", "llama-yarn"));
}

TEST(Keys, AConfigThatAsksForOtherMathematicsIsRefused) {
  EXPECT_TRUE(patch_is_refused("narrow/qwen3", R"({"is_causal": false})", {"is_causal"}));
  EXPECT_TRUE(patch_is_refused("kimi", R"({"use_bidirectional_attention": true})", {"bidirectional"}));
  EXPECT_TRUE(patch_is_refused("narrow/qwen3", R"({"layer_types": ["full_attention", "sliding_attention"]})",
                               {"layer_types", "sliding_attention"}));
  EXPECT_TRUE(patch_is_refused("llama", R"({"rope_traditional": true})", {"rope_traditional"}));
  EXPECT_TRUE(patch_is_refused("llama", R"({"partial_rotary_factor": 0.5})", {"partial_rotary_factor"}));
  EXPECT_TRUE(patch_is_refused("afmoe", R"({"rope_parameters": {"sliding_attention": {"rope_theta": 100}}})",
                               {"rope_parameters.sliding_attention"}));
  EXPECT_TRUE(patch_is_refused("llama",
                               R"({"rope_scaling": {"rope_type": "yarn", "extrapolation_factor": 0}})",
                               {"extrapolation_factor"}));
}

TEST(Keys, AStoredHeadIsUsedEvenIfTheConfigTiesIt) {
  EXPECT_TRUE(patch_gives("narrow/llama", R"({"tie_word_embeddings": true})", "narrow/llama"));
  EXPECT_TRUE(patch_gives("qwen3.5-moe", R"({"tie_word_embeddings": true})", "qwen3.5-moe"));
}

TEST(Keys, AfmoesEpsilonDefaultsAsInTransformers) {
  EXPECT_TRUE(patch_gives("afmoe", R"({"rms_norm_eps": null})", "afmoe"));
}

TEST(Keys, KimiLinearMayUseTransformersOwnSpellings) {
  EXPECT_TRUE(patch_gives("narrow/kimi", R"({"linear_attn_config": null, "mla_use_nope": null,
      "first_k_dense_replace": null, "num_experts": null, "num_local_experts": 3, "num_shared_experts": null,
      "n_shared_experts": 1, "num_experts_per_token": null, "num_experts_per_tok": 2})",
                          "narrow/kimi"));
  EXPECT_TRUE(
      patch_is_refused("narrow/kimi", R"({"norm_topk_prob": false})", {"norm_topk_prob", "moe_renormalize"}));
  EXPECT_TRUE(patch_is_refused("kimi", R"({"n_group": 4})", {"n_group", "equal groups"}));
}

}  // namespace
}  // namespace sluice::test
