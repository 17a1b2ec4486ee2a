#pragma once

#include <gtest/gtest.h>

namespace sluice::test {

struct Layout {
  const char* name;
  const char* model;
};

// Every family, and every kind of file.
inline auto all_layouts() {
  return testing::Values(Layout{"KimiLinear", "kimi"}, Layout{"KimiLinearMlx", "kimi-mlx"},
                         Layout{"KimiK3", "k3"}, Layout{"KimiK3Mlx", "k3-mlx"}, Layout{"Afmoe", "afmoe"},
                         Layout{"AfmoeMlx", "afmoe-mlx"}, Layout{"Qwen3Next", "qwen3-next"},
                         Layout{"Qwen3NextGguf", "qwen3-next.gguf"}, Layout{"Qwen35Moe", "qwen3.5-moe"},
                         Layout{"Qwen35", "qwen3.5"}, Layout{"Qwen3Compressed", "qwen3-compressed"},
                         Layout{"LlamaGguf", "llama.gguf"});
}

inline std::string layout_name(const testing::TestParamInfo<Layout>& each) { return each.param.name; }

}  // namespace sluice::test
