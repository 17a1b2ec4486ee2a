#include "ops/cuda/matmul_driver.h"

#include <algorithm>

#include "ops/cuda/thresholds.h"
#include "ops/cuda/weights.h"

namespace sluice::cuda {

void MatmulDriver::run(std::span<const Task> tasks) {
  std::size_t tokens = 0;
  for (const Task& task : tasks) tokens = std::max<std::size_t>(tokens, task.tokens);
  const Panel panel = tokens <= kMaxFewTokens ? Panel::kFew : Panel::kMany;
  std::size_t blocks = 0;
  for (const Task& task : tasks) blocks = std::max(blocks, blocks_for(panel, task.matrix, task.up));
  queue_.add(multiply(panel, queue_.stage(tasks), tasks.size(), blocks, tokens));
}

void MatmulDriver::matmul(std::span<const MatmulArgs> products) {
  tasks_.clear();
  for (const auto& [in, matrix, out, exact, may_round_floats] : products) {
    tasks_.push_back({describe(*matrix),
                      {},
                      in,
                      out,
                      nullptr,
                      nullptr,
                      {},
                      static_cast<int>(in.rows),
                      exact || is_exact_});
  }
  run(tasks_);
}

void MatmulDriver::mlp(const Mlp& weights, Tensor in, Tensor out) {
  const auto [gate, up, down, activation] = describe(weights);
  const std::size_t stride = round_up(gate.rows, 4);
  const Rows middle(queue_.work(in.rows * stride * sizeof(float)).as<float>(), stride);
  const auto tokens = static_cast<int>(in.rows);
  run(std::array{Task{gate, up, in, middle, nullptr, nullptr, activation, tokens, is_exact_}});
  run(std::array{Task{down, {}, middle, out, nullptr, nullptr, {}, tokens, is_exact_}});
}

}  // namespace sluice::cuda
