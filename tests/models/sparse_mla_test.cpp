// GLM-5.3-Flash and Kimi K3.1.
#include "models/edited_gguf.h"
#include "models/published.h"

namespace sluice::test {
namespace {

TEST(Glm5, TheMtpHeadMatchesInEveryLayout) {
  for (const char* name : {"glm5", "glm5.gguf"})
    EXPECT_LE(largest_head_error(model_path(name), "glm5-head"), kExactTolerance) << name;
  Checkpoint mtp_file({model_path("narrow/mtp-glm5.gguf"), true});
  EXPECT_LE(largest_head_error(model_path("glm5"), "glm5-head", &mtp_file), kExactTolerance);
  EXPECT_TRUE(is_refused(model_path("narrow/mtp-glm5.gguf"), {"only an MTP head"}));
  EXPECT_TRUE(has_mtp_head(Checkpoint(ModelPath::locate(model_path("glm5")))));
  EXPECT_FALSE(has_mtp_head(Checkpoint(ModelPath::locate(model_path("glm5-mlx")))));
}

TEST(Glm5, EverySettingChangesTheLogits) {
  for (const char* members :
       {R"("index_topk": 44)", R"("hc_sinkhorn_iters": 2)", R"("hc_eps": 0.01)", R"("swiglu_limit": null)",
        R"("linear_attn_config": {"gate_lower_bound": null})", R"("routed_scaling_factor": null)",
        R"("norm_topk_prob": false)", R"("rms_norm_eps": 1e-3)"})
    EXPECT_FALSE(text_config_gives_logits("glm5", members)) << members;
}

TEST(Glm5, SharedIndexersMayBeStatedInEachOfTransformersWays) {
  for (const char* members :
       {R"("index_topk_pattern": "FFS")", R"("index_topk_pattern": ["full", "full", "shared"])",
        R"("index_topk_freq": 2)", R"("index_topk_freq": 2, "index_skip_topk_offset": 0)"})
    EXPECT_TRUE(text_config_gives_logits("glm5", std::string(R"("indexer_types": null, )") + members))
        << members;
}

TEST(Glm5, UnsupportedSettingsAreNamed) {
  EXPECT_TRUE(refuses_text_config("glm5", R"("index_kpool": 16)", {"index_kpool", "1, 2 and 4"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("index_topk": null)", {"index_topk", "missing"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("index_kpool_always_select_tail": false)", {"select_tail"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("indexer_types": ["full", "shared", "full"])",
                                  {"indexer_types", "first sparse layer"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("indexer_types": null, "index_topk_pattern": "FFX")",
                                  {"index_topk_pattern", "F and S"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("hc_mult": 5)", {"hc_mult", "at most 4"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("mhc": false)", {"mhc"}));
  EXPECT_TRUE(refuses_text_config("glm5", R"("qk_rope_head_dim": 8)", {"qk_rope_head_dim", "must be 0"}));
  EXPECT_TRUE(is_refused(EditedGguf("glm5.gguf", {{"glm5-next.swiglu_clamp_shexp", 7.0F}}).path(),
                         {"swiglu_clamp_shexp", "the same"}));
}

TEST(KimiK31, EverySettingOfTheIndexerChangesTheLogits) {
  for (const char* members :
       {R"("dsa_config": {"index_topk": 38})", R"("dsa_config": {"index_norm_eps": null})"})
    EXPECT_FALSE(text_config_gives_logits("k31", members)) << members;
}

TEST(KimiK31, IsKnownByItsIndexerUnderK3sType) {
  const EditedModel edited("k31");
  edited.patch_config(R"({"model_type": "kimi_k3"})");
  EXPECT_TRUE(gives_logits(edited.path(), "k31"));
}

TEST(KimiK31, UnsupportedSettingsAreNamed) {
  for (const auto& [key, value] : {std::pair{"index_rope_dim", "64"},
                                   {"index_topk_freq", "2"},
                                   {"index_k_norm_type", R"("rmsnorm")"},
                                   {"dsa_layers", "[2]"},
                                   {"index_topk", "null"}}) {
    EXPECT_TRUE(refuses_text_config("k31", fmt::format(R"("dsa_config": {{"{}": {}}})", key, value), {key}));
  }
}

}  // namespace
}  // namespace sluice::test
