#include "models/edited_gguf.h"
#include "models/published.h"

namespace sluice::test {
namespace {

TEST(Inkling2, EverySettingChangesTheLogits) {
  for (const char* members :
       {R"("loop_config": {"num_passes": 3})", R"("loop_config": {"num_passes": 1})",
        R"("log_scaling_n_floor": 101)", R"("log_scaling_alpha": 0)", R"("qk_l2_clip_threshold": 2.4)",
        R"("rel_l2_clip_threshold": 1.1)", R"("mlp_gate_softcap": 1.6)", R"("mlp_up_softcap": 2.6)",
        R"("final_logit_softcapping": 0)", R"("route_scale": null)"})
    EXPECT_FALSE(text_config_gives_logits("inkling", members)) << members;
}

TEST(Inkling2, SlidingLayersMayBeListedAsThePublisherDoes) {
  EXPECT_TRUE(text_config_gives_logits("inkling", R"("layer_types": null, "local_layer_ids": [0, 1, 3])"));
}

TEST(Inkling2, HfQuantConfigMayBeTheOnlyDeclaration) {
  const EditedModel edited("inkling");
  edited.patch_config(R"({"quantization_config": null})");
  EXPECT_TRUE(gives_logits(edited.path(), "inkling"));
}

TEST(Inkling2, PassesShareTheirWeightsButNotTheirState) {
  const auto read = [](std::size_t passes) {
    const EditedModel edited("inkling");
    edited.patch_config(fmt::format(R"({{"text_config": {{"loop_config": {{"num_passes": {}}}}}}})", passes));
    Checkpoint checkpoint(ModelPath::locate(edited.path()));
    return read_model(checkpoint);
  };
  const auto once = read(1);
  const auto thrice = read(3);
  EXPECT_EQ(once->blocks.size(), 2U * 4);
  EXPECT_EQ(thrice->blocks.size(), 2U * 8);
  EXPECT_EQ(thrice->block_groups().size(), once->block_groups().size());
  EXPECT_EQ(thrice->state.recurrent_bytes(), 2 * once->state.recurrent_bytes());
  // A looped layer has attention, a router, two experts for a token, and four message gates.
  const double shared = 5 * 32 + 2 * 3 * 64 * 32 + 4 * 4 * 5 * 32;
  const double sliding = (3 * 64 + 2 * 32 + 4 * 6 + 4) * 32;
  const double full = (3 * 96 + 2 * 32 + 3 * 6 + 3 + 2 * 4) * 32;
  EXPECT_NEAR(thrice->weights.weights_per_token() - once->weights.weights_per_token(),
              2 * (2 * shared + sliding + full), 1e-3);
}

TEST(Inkling2, ThePaddingOfTheVocabularyIsLeftOut) {
  for (const char* name : {"inkling", "inkling.gguf", "inkling-mlx"})
    EXPECT_EQ(TinyModel(model_path(name)).model->vocabulary(), 261U) << name;
}

TEST(Inkling2, UnsupportedSettingsAreNamed) {
  for (const auto& [members, key] :
       {std::pair{R"("loop_config": {"core_end": 5})", "core_end"},
        {R"("loop_config": {"core_start": 0})", "core_start"},
        {R"("loop_config": {"num_passes": 9})", "num_passes"},
        {R"("n_layers_per_attn_res_block": 2)", "core_start"},
        {R"("unpadded_vocab_size": 273)", "unpadded_vocab_size"},
        {R"("d_rel": 33)", "d_rel"},
        {R"("n_shared_experts": 1)", "n_shared_experts"},
        {R"("q_bias": true)", "q_bias"},
        {R"("attn_res_normalize_values": false)", "attn_res_normalize_values"},
        {R"("layer_types": ["hybrid", "linear", "hybrid", "hybrid"])", "layer_types"},
        {R"("layer_types": null, "local_layer_ids": [4])", "local_layer_ids"}})
    EXPECT_TRUE(refuses_text_config("inkling", members, {key}));
  EXPECT_TRUE(is_refused(
      EditedGguf("inkling.gguf", {{"inkling2_loop.attention.head_count", std::vector{4, 2, 3, 4}}}).path(),
      {"head_count", "one kind"}));
}

TEST(Inkling2, Nvfp4WithoutItsScalesIsRefused) {
  const EditedModel edited("inkling");
  edited.rename_tensors("model.llm.layers.1.mlp.experts.w2_weight_amax", "model.visual.other");
  EXPECT_TRUE(is_refused(edited.path(), {"w2_weight", "_amax", "missing"}));
}

}  // namespace
}  // namespace sluice::test
