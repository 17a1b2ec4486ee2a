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

}  // namespace

Errors compare(const Path& path, const std::string& expected_name, std::unique_ptr<Backend> backend) {
  const File file(model_path(expected_name + ".logits"));
  std::vector<float> expected(file.size() / sizeof(float));
  file.read(0, std::as_writable_bytes(std::span(expected)));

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

std::vector<PublishedCase> all_checkpoints() {
  return {{"kimi", "kimi", "kimi"},
          {"kimi_mlx", "kimi-mlx", "kimi-mlx"},
          {"kimi_mlx_with_kv_b_proj", "kimi-mlx-joined", "kimi-mlx-joined"},
          {"kimi_split_gguf", "kimi-00002-of-00002.gguf", "kimi-gguf"},
          {"k3", "k3", "k3"},
          {"k3_mlx", "k3-mlx", "k3-mlx", nullptr, kQuantisedK3Tolerance},
          {"k3_mxfp4_declared_by_its_properties", "k3", "k3",
           R"({"text_config": {"quantization_config": {"format": null}}})"},
          {"afmoe", "afmoe", "afmoe"},
          {"afmoe_mlx", "afmoe-mlx", "afmoe-mlx"},
          {"afmoe_by_period", "afmoe", "afmoe", R"({"layer_types": null})"},
          {"qwen3_next", "qwen3-next", "qwen3-next"},
          {"qwen3_next_gguf", "qwen3-next.gguf", "qwen3-next"},
          {"qwen35", "qwen3.5", "qwen3.5"},
          {"qwen35_moe", "qwen3.5-moe", "qwen3.5-moe"},
          {"qwen35_moe_gguf", "qwen3.5-moe.gguf", "qwen3.5-moe"},
          {"qwen35_moe_mlx", "qwen3.5-moe-mlx", "qwen3.5-moe-mlx"},
          {"qwen3", "qwen3", "qwen3"},
          {"qwen3_int4_int8_and_fp8", "qwen3-compressed", "qwen3-compressed"},
          {"llama", "llama", "llama"},
          {"llama_gguf", "llama.gguf", "llama"},
          {"llama_yarn", "llama", "llama-yarn",
           R"({"rope_scaling": null, "rope_theta": 1, "rope_parameters": {"rope_type": "yarn",
                             "rope_theta": 5000, "factor": 4, "original_max_position_embeddings": 128}})"}};
}

Published::Published() {
  if (GetParam().config_patch != nullptr)
    edited_.emplace(GetParam().model).patch_config(GetParam().config_patch);
}

}  // namespace sluice::test
