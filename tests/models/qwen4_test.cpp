#include "models/edited_gguf.h"
#include "models/published.h"

namespace sluice::test {
namespace {

// These two differ from Flash-Next in every setting of the new layers, and GGUF can express neither.
TEST(Qwen4, OtherShapesMatchButCannotBeExported) {
  EXPECT_TRUE(gives_logits(model_path("narrow/qwen4"), "narrow/qwen4"));
  EXPECT_TRUE(gives_logits(model_path("narrow/qwen4-moe"), "narrow/qwen4-moe"));
  EXPECT_TRUE(gives_logits(model_path("narrow/qwen4-moe-fp8"), "narrow/qwen4-moe"));
  const TempDir folder;
  const auto exports = [&](const char* name) {
    return [&, name] { write_as_gguf(model_path(name), "F32", folder.path() / "model.gguf"); };
  };
  EXPECT_TRUE(fails_with(exports("narrow/qwen4"), {"model_type", "GGUF"}));
  EXPECT_TRUE(fails_with(exports("narrow/qwen4-moe"), {"GGUF"}));
}

TEST(Qwen4, TheMtpHeadMatchesInEveryLayout) {
  for (const char* name : {"qwen4-exp", "qwen4-exp.gguf"})
    EXPECT_LE(largest_head_error(model_path(name), "qwen4-exp-head"), kExactTolerance) << name;
  Checkpoint mtp_file({model_path("narrow/mtp-qwen4-exp.gguf"), true});
  EXPECT_LE(largest_head_error(model_path("qwen4-exp"), "qwen4-exp-head", &mtp_file), kExactTolerance);
  EXPECT_TRUE(is_refused(model_path("narrow/mtp-qwen4-exp.gguf"), {"only an MTP head"}));
}

TEST(Qwen4, AWrongBudgetGroupOrBoundaryIsCaught) {
  for (const char* patch :
       {R"({"indexer_budget": 72})", R"({"indexer_compress_ratio": 1})", R"({"eos_token_id": 257})"}) {
    const EditedModel edited("narrow/qwen4-moe");
    edited.patch_config(patch);
    EXPECT_FALSE(gives_logits(edited.path(), "narrow/qwen4-moe")) << patch;
  }
}

// The fixture states the ratio only for its MTP head, as the converter does under transformers 5.
TEST(Qwen4, CompressRatiosMayBeStatedOrLost) {
  for (const std::vector<std::int32_t>& ratios : {std::vector{0, 4, 0, 4, 4}, {0, 0, 0, 0, 0}}) {
    const EditedGguf edited("qwen4-exp.gguf", {{"qwen4exp.attention.compress_ratios", ratios}});
    EXPECT_TRUE(gives_logits(edited.path(), "qwen4-exp"));
  }
}

TEST(Qwen4, TheTableStaysInItsFile) {
  const TinyModel tiny(model_path("qwen4-exp"));
  // The four heads have 53, 59, 61 and 67 rows of 32 BF16 values.
  EXPECT_EQ(tiny.model->weights.table_bytes(), 240U * 32 * 2);
  for (const WeightGroup& group : tiny.model->weights.groups()) {
    for (const WeightHandle* handle : group.matrices) EXPECT_NE(handle->matrix.rows, 240U);
  }
}

TEST(Qwen4, UnsupportedSettingsAreNamed) {
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("indexer_compress_ratio": 3)",
                                  {"indexer_compress_ratio", "1, 2 and 4"}));
  EXPECT_TRUE(
      refuses_text_config("qwen4-exp", R"("indexer_budget": 50)", {"indexer_budget", "multiple of 4"}));
  EXPECT_TRUE(
      refuses_text_config("qwen4-exp", R"("indexer_budget": 1073741824)", {"indexer_budget", "at most"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("indexer_kv_heads": 2)", {"indexer_kv_heads"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("indexer_head_dim": 4)", {"indexer_head_dim", "RoPE"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("hc_count": 1)", {"hc_count"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("ple_layer_ids": [5])", {"ple_layer_ids"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("ngram_size": 1)", {"ngram_size"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("heads_per_ngram": 0)", {"heads_per_ngram"}));
  EXPECT_TRUE(refuses_text_config("qwen4-exp", R"("eos_token_id": null)", {"eos_token_id", "missing"}));
}

TEST(Qwen4, AHashThatLeavesTheTableIsRefused) {
  const auto with = [](const std::string& key, const GgufValue& value) {
    return EditedGguf("qwen4-exp.gguf", {{"qwen4exp." + key, value}});
  };
  using Numbers = std::vector<std::uint64_t>;
  EXPECT_TRUE(is_refused(with("ple.head_offsets", Numbers{0, 53, 112, 174}).path(), {"head 3", "240"}));
  EXPECT_TRUE(is_refused(with("ple.head_vocab_sizes", Numbers{53, 0, 61, 67}).path(), {"head 1"}));
  EXPECT_TRUE(
      is_refused(with("ple.layer_multipliers", Numbers{3, 5}).path(), {"layer_multipliers", "3 entries"}));
  EXPECT_TRUE(
      is_refused(with("attention.compress_ratios", std::vector{0, 4, 0, 2, 4}).path(), {"compress_ratios"}));
}

}  // namespace
}  // namespace sluice::test
