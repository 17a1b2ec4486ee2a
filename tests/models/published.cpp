#include "models/published.h"

#include <algorithm>
#include <cmath>

namespace sluice::test {
namespace {

std::vector<double> log_softmax(std::span<const float> logits) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(double{logit});
  std::vector<double> result;
  for (const float logit : logits) result.push_back(logit - std::log(sum));
  return result;
}

std::vector<float> read_logits(const std::string& name) {
  const File file(model_path(name + ".logits"));
  std::vector<float> logits(file.size() / sizeof(float));
  file.read(0, std::as_writable_bytes(std::span(logits)));
  return logits;
}

std::unique_ptr<Backend> exact_backend() {
  return make_cpu_backend({.threads = 2, .precision = Precision::kExact});
}

}  // namespace

Errors compare(const Path& path, const std::string& expected_name, std::unique_ptr<Backend> backend) {
  const std::vector<float> expected = read_logits(expected_name);
  TinyModel tiny(path, std::move(backend));
  const std::size_t width = tiny.model->vocabulary();
  Sequence sequence = tiny.runner.new_sequence();
  Logits rows;
  tiny.runner.feed({&sequence, prompt_tokens(), expected.size() / width, collect(rows)});

  Errors errors;
  std::vector<double> divergences(rows.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    const std::span<const float> wanted = std::span(expected).subspan(row * width, width);
    const std::vector<double> p = log_softmax(wanted);
    const std::vector<double> q = log_softmax(rows[row]);
    for (std::size_t i = 0; i < width; ++i) {
      errors.largest = std::max<double>(errors.largest, std::abs(rows[row][i] - wanted[i]));
      divergences[row] += std::exp(p[i]) * (p[i] - q[i]);
    }
  }
  std::sort(divergences.begin(), divergences.end());
  errors.median_divergence = divergences.at(divergences.size() / 2);
  return errors;
}

testing::AssertionResult gives_logits(const Path& path, const std::string& expected_name) {
  const double largest = compare(path, expected_name, exact_backend()).largest;
  if (largest <= kExactTolerance) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "a logit differs from " << expected_name << " by " << largest;
}

testing::AssertionResult is_refused(const Path& path, std::initializer_list<std::string_view> words) {
  return fails_with(
      [&] {
        Checkpoint checkpoint(ModelPath::locate(path));
        read_model(checkpoint);
      },
      words);
}

testing::AssertionResult refuses_text_config(const std::string& name, const std::string& members,
                                             std::initializer_list<std::string_view> words) {
  const EditedModel edited(name);
  edited.patch_config(R"({"text_config": {)" + members + "}}");
  return is_refused(edited.path(), words);
}

testing::AssertionResult text_config_gives_logits(const std::string& name, const std::string& members) {
  const EditedModel edited(name);
  edited.patch_config(R"({"text_config": {)" + members + "}}");
  return gives_logits(edited.path(), name);
}

double largest_head_error(const Path& path, const std::string& expected_name, Checkpoint* mtp_file) {
  constexpr std::array<std::size_t, 5> kLengths = {2, 3, 64, 65, 300};
  TinyModel tiny(path, exact_backend(), 50, {.mtp_head = true, .mtp_file = mtp_file});
  std::vector<Sequence> sequences;
  sequences.reserve(kLengths.size());
  std::array<std::vector<Token>, kLengths.size()> draft_tokens;
  std::array<Logits, kLengths.size()> logits;
  std::vector<MtpProposal> batch;
  for (std::size_t i = 0; i < kLengths.size(); ++i) {
    tiny.runner.feed({&sequences.emplace_back(tiny.runner.new_sequence()), prompt(0, kLengths[i] - 1)});
    batch.push_back(
        {&sequences[i], prompt_tokens()[kLengths[i] - 1], 3, &draft_tokens[i], collect(logits[i])});
  }
  tiny.runner.propose(batch);

  const std::vector<float> expected = read_logits(expected_name);
  std::size_t at = 0;
  float largest = 0;
  for (const Logits& rows : logits) {
    for (const std::vector<float>& row : rows) {
      for (const float logit : row) largest = std::max(largest, std::abs(logit - expected.at(at++)));
    }
  }
  EXPECT_EQ(at, expected.size());
  return largest;
}

std::vector<PublishedCase> all_checkpoints() {
  return {{"kimi", "kimi", "kimi"},
          {"kimi_mlx", "kimi-mlx", "kimi-mlx"},
          {"kimi_mlx_with_kv_b_proj", "kimi-mlx-joined", "kimi-mlx-joined"},
          {"kimi_split_gguf", "kimi-00002-of-00002.gguf", "kimi-gguf"},
          {"k3", "k3", "k3"},
          {"k3_mlx", "k3-mlx", "k3-mlx", nullptr, kQuantizedK3Tolerance},
          {"k3_mxfp4_declared_by_its_properties", "k3", "k3",
           R"({"text_config": {"quantization_config": {"format": null}}})"},
          {"k31", "k31", "k31"},
          {"k31_gguf", "k31.gguf", "k31"},
          {"glm5", "glm5", "glm5"},
          {"glm5_gguf", "glm5.gguf", "glm5"},
          {"glm5_mlx", "glm5-mlx", "glm5-mlx"},
          {"glm5_imatrix_gguf", "quantised/glm5.gguf", "quantised/glm5"},
          {"glm5_unusual", "narrow/glm5", "narrow/glm5"},
          {"inkling", "inkling", "inkling"},
          {"inkling_gguf", "inkling.gguf", "inkling"},
          {"inkling_mlx", "inkling-mlx", "inkling-mlx"},
          {"inkling_imatrix_gguf", "quantised/inkling.gguf", "quantised/inkling"},
          {"inkling_deep", "narrow/inkling-deep", "narrow/inkling-deep"},
          {"inkling_without_loop", "inkling2", "inkling2"},
          {"inkling_without_loop_gguf", "inkling2.gguf", "inkling2"},
          {"afmoe", "afmoe", "afmoe"},
          {"afmoe_mlx", "afmoe-mlx", "afmoe-mlx"},
          {"afmoe_by_period", "afmoe", "afmoe", R"({"layer_types": null})"},
          {"qwen3_next", "qwen3-next", "qwen3-next"},
          {"qwen3_next_gguf", "qwen3-next.gguf", "qwen3-next"},
          {"qwen35", "qwen3.5", "qwen3.5"},
          {"qwen35_moe", "qwen3.5-moe", "qwen3.5-moe"},
          {"qwen35_moe_gguf", "qwen3.5-moe.gguf", "qwen3.5-moe"},
          {"qwen35_moe_mlx", "qwen3.5-moe-mlx", "qwen3.5-moe-mlx"},
          {"flash_next", "qwen4-exp", "qwen4-exp"},
          {"flash_next_gguf", "qwen4-exp.gguf", "qwen4-exp"},
          {"flash_next_mlx", "qwen4-exp-mlx", "qwen4-exp-mlx"},
          {"qwen3", "qwen3", "qwen3"},
          {"qwen3_int4_int8_and_fp8", "qwen3-compressed", "qwen3-compressed"},
          {"qwen3_moe", "qwen3-moe", "qwen3-moe"},
          {"qwen3_moe_gguf", "qwen3-moe.gguf", "qwen3-moe"},
          {"qwen3_moe_mlx", "qwen3-moe-mlx", "qwen3-moe-mlx"},
          {"llama_with_biases", "narrow/llama-bias", "narrow/llama-bias"},
          {"llama_with_biases_gguf", "narrow/llama-bias.gguf", "narrow/llama-bias"},
          {"llama", "llama", "llama"},
          {"llama_gguf", "llama.gguf", "llama"},
          {"llama_yarn", "llama", "llama-yarn",
           R"({"rope_scaling": null, "rope_theta": 1, "rope_parameters": {"rope_type": "yarn",
                             "rope_theta": 5000, "factor": 4, "original_max_position_embeddings": 128}})"},
          {"llama_saved_by_transformers", "narrow/llama", "narrow/llama"},
          {"llama_mlx", "narrow/llama-mlx", "narrow/llama-mlx"},
          {"llama_yarn_fused_gguf", "narrow/llama-yarn-fused.gguf", "narrow/llama-yarn"},
          {"llama_imatrix_gguf", "quantised/llama.gguf", "quantised/llama"},
          {"qwen3_saved_by_transformers", "narrow/qwen3", "narrow/qwen3"},
          {"qwen3_mlx", "narrow/qwen3-mlx", "narrow/qwen3-mlx"},
          {"qwen3_gguf", "narrow/qwen3.gguf", "narrow/qwen3"},
          {"qwen3_fused_gguf", "narrow/qwen3-fused.gguf", "narrow/qwen3"},
          {"qwen3_imatrix_gguf", "quantised/qwen3.gguf", "quantised/qwen3"},
          {"afmoe_saved_by_transformers", "narrow/afmoe", "narrow/afmoe"},
          {"afmoe_gguf", "narrow/afmoe.gguf", "narrow/afmoe"},
          {"afmoe_fused_gguf", "narrow/afmoe-fused.gguf", "narrow/afmoe"},
          {"afmoe_imatrix_gguf", "quantised/afmoe.gguf", "quantised/afmoe"},
          {"qwen3_next_saved_by_transformers", "narrow/qwen3-next", "narrow/qwen3-next"},
          {"qwen3_next_mlx", "qwen3-next-mlx", "qwen3-next-mlx"},
          {"qwen3_next_fused_gguf", "narrow/qwen3-next-fused.gguf", "narrow/qwen3-next"},
          {"qwen3_next_imatrix_gguf", "quantised/qwen3-next.gguf", "quantised/qwen3-next"},
          {"qwen35_saved_by_transformers", "narrow/qwen3.5", "narrow/qwen3.5"},
          {"qwen35_mlx", "narrow/qwen3.5-mlx", "narrow/qwen3.5-mlx"},
          {"qwen35_gguf", "narrow/qwen3.5.gguf", "narrow/qwen3.5"},
          {"qwen35_fused_gguf", "narrow/qwen3.5-fused.gguf", "narrow/qwen3.5"},
          {"qwen35_imatrix_gguf", "quantised/qwen3.5.gguf", "quantised/qwen3.5"},
          {"qwen35_moe_saved_by_transformers", "narrow/qwen3.5-moe", "narrow/qwen3.5-moe"},
          {"qwen35_moe_fused_gguf", "narrow/qwen3.5-moe-fused.gguf", "narrow/qwen3.5-moe"},
          {"qwen35_moe_imatrix_gguf", "quantised/qwen3.5-moe.gguf", "quantised/qwen3.5-moe"},
          {"kimi_saved_by_transformers", "narrow/kimi", "narrow/kimi"},
          {"kimi_gguf", "narrow/kimi.gguf", "narrow/kimi"},
          {"kimi_fused_gguf", "narrow/kimi-fused.gguf", "narrow/kimi"},
          {"kimi_imatrix_gguf", "quantised/kimi.gguf", "quantised/kimi"},
          {"k3_gguf", "narrow/k3.gguf", "narrow/k3"},
          {"k3_imatrix_gguf", "quantised/k3.gguf", "quantised/k3"}};
}

Published::Published() {
  if (GetParam().config_patch != nullptr)
    edited_.emplace(GetParam().model).patch_config(GetParam().config_patch);
}

}  // namespace sluice::test
