#pragma once

#include <unordered_map>

#include "ops/backend.h"
#include "ops/cuda/kernels.h"
#include "ops/cuda/queue.h"

namespace sluice::cuda {

// Turns products, MLPs and experts into tasks for the matrix kernels.
class Multiplier {
 public:
  Multiplier(Queue& queue, Precision precision) : queue_(queue), is_exact_(precision == Precision::kExact) {}

  void matmul(std::span<const Product> products);
  void mlp(const Mlp& weights, Tensor in, Tensor out);
  void experts(const ExpertSum& op);
  // The routed experts are `host`'s to compute, while the card does the shared one.
  void offloaded_experts(const ExpertSum& op, Backend& host);

  // New weights may come with a provider at an old one's address.
  void forget_tables() { tables_.clear(); }

 private:
  void run(std::span<const Task> tasks);
  void mlp_through(const Mlp& weights, Tensor in, Tensor middle, Tensor out);
  // Of the `ready` experts. The others are absent.
  void list_experts(const ExpertProvider& provider, std::span<const std::size_t> ready);
  const ExpertWeights* resident_table(const ExpertProvider& provider);
  void run_experts(const PlanCall& call, std::size_t inner_width, std::size_t width);
  void run_experts_as_they_come(const ExpertSum& op, PlanCall call, std::size_t inner_width);

  Queue& queue_;
  bool is_exact_;
  std::unordered_map<const ExpertProvider*, Buffer> tables_;
  std::vector<Task> tasks_;
  std::vector<ExpertWeights> listed_;
  std::vector<float> host_rows_;
};

}  // namespace sluice::cuda
