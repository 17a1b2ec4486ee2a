#pragma once

#include <unordered_map>

#include "ops/backend.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// The launches that compute some of a layer's experts: plan_experts(plan), and then the steps.
struct ExpertLaunches {
  PlanCall plan;
  std::size_t first_blocks = 0;  // the most thread blocks that a task of each step needs
  std::size_t second_blocks = 0;
  Tensor outputs;  // a row for each route

  void for_each_step(const std::function<void(const Launch&)>& take) const;
};

// Runs layers of experts. An operation without routes is a dense MLP, which is a single expert that every
// token takes.
class ExpertDriver {
 public:
  ExpertDriver(Queue& queue, Precision precision)
      : queue_(queue), is_exact_(precision == Precision::kExact) {}

  // Runs experts that are on the GPU.
  void run(const MoeArgs& op);
  // Takes the operation's scratch memory, and so may wait.
  ExpertLaunches prepare(const MoeArgs& op);
  // Adds up each token's outputs, after those of other ranks have joined them.
  void finish(const MoeArgs& op, const ExpertLaunches& launches);

  // Clears the cached expert tables, because a provider of new weights may reuse an old provider's address.
  void forget_tables() { tables_.clear(); }

 private:
  struct Table {
    Buffer on_gpu;
    std::vector<ExpertWeights> shapes;  // one expert of each shape
  };

  const Table& table_of(const ExpertProvider& provider);

  Queue& queue_;
  bool is_exact_;
  std::unordered_map<const ExpertProvider*, Table> tables_;
};

}  // namespace sluice::cuda
