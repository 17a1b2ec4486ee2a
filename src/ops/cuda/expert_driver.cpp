#include "ops/cuda/expert_driver.h"

#include <algorithm>

#include "ops/cuda/thresholds.h"
#include "ops/cuda/weights.h"

namespace sluice::cuda {
namespace {

// Returns tensors of these shapes, one after another in the queue's scratch memory.
template <std::size_t kCount>
std::array<Tensor, kCount> take_work(const std::pair<std::size_t, std::size_t> (&shapes)[kCount],
                                     Queue& queue) {
  const auto bytes_of = [](const auto& shape) {
    return shape.first * round_up(shape.second, 4) * sizeof(float);
  };
  std::size_t total = 0;
  for (const auto& shape : shapes) total += bytes_of(shape);
  Address next = queue.work(total);
  std::array<Tensor, kCount> tensors;
  for (std::size_t i = 0; i < kCount; next = next + bytes_of(shapes[i++]))
    tensors[i] = {next, shapes[i].first, shapes[i].second, round_up(shapes[i].second, 4)};
  return tensors;
}

auto shape_of(const ExpertWeights& expert) {
  return std::tuple(expert.gate.rows, expert.gate.slices, expert.up.slices, expert.down.rows,
                    expert.down.slices);
}

}  // namespace

void ExpertLaunches::for_each_step(const std::function<void(const Launch&)>& take) const {
  constexpr int kMaxInGrid = 65535;
  for (const auto& [tasks, blocks] :
       {std::pair(plan.first_steps, first_blocks), {plan.second_steps, second_blocks}}) {
    for (int first = 0; first < plan.tasks; first += kMaxInGrid)
      take(multiply(static_cast<Panel>(plan.panel), tasks + first, std::min(kMaxInGrid, plan.tasks - first),
                    blocks, 1));
  }
}

const ExpertDriver::Table& ExpertDriver::table_of(const ExpertProvider& provider) {
  if (const auto found = tables_.find(&provider); found != tables_.end()) return found->second;
  std::vector<ExpertWeights> entries(provider.count());
  Table table{queue_.allocate(entries.size() * sizeof(ExpertWeights)), {}};
  for (std::size_t expert = 0; expert < entries.size(); ++expert) {
    if (!provider.holds(expert)) continue;
    entries[expert] = describe(provider.weights(expert));
    if (std::ranges::count(table.shapes, shape_of(entries[expert]), shape_of) == 0)
      table.shapes.push_back(entries[expert]);
  }
  queue_.device().write_on_side_stream(std::as_bytes(std::span(entries)), table.on_gpu.address());
  return tables_.emplace(&provider, std::move(table)).first->second;
}

ExpertLaunches ExpertDriver::prepare(const MoeArgs& op) {
  const ExpertProvider& provider = *op.provider;
  const bool is_dense = op.routes.experts.empty();
  const std::size_t tokens = op.in.rows;
  const std::size_t top_k = is_dense ? 1 : op.routes.experts.cols;
  const std::size_t routes = tokens * top_k;
  const std::size_t width = op.out.cols;
  const ExpertWeights shared = op.shared != nullptr ? describe(*op.shared) : ExpertWeights();
  const Panel panel =
      routes <= std::max(kMaxFewTokens, kMaxFewRoutes * provider.count()) ? Panel::kFew : Panel::kMany;
  const auto panel_tokens = static_cast<std::size_t>(panel);
  // Every expert but the shared one may leave a panel partly empty.
  const std::size_t tasks = std::min(routes, provider.count() + routes / panel_tokens) +
                            (op.shared != nullptr ? ceil_div(tokens, panel_tokens) : 0);
  const Table& table = table_of(provider);
  const auto [middle, outputs, shared_middle, shared_outputs, indices, steps] =
      take_work({{routes, provider.intermediate_size()},
                 {routes, is_dense ? 0 : width},
                 {tokens, shared.gate.rows},
                 {tokens, shared.down.rows},
                 {2, routes},
                 {2, tasks * sizeof(Task) / sizeof(float)}},
                queue_);
  ExpertLaunches launches{.plan = {.table = table.on_gpu.address().as<ExpertWeights>(),
                                   .copies = nullptr,
                                   .wave = 0,
                                   .shared = shared,
                                   .routes = op.routes.experts,
                                   .in = op.in,
                                   .middle = middle,
                                   .outputs = is_dense ? op.out : outputs,
                                   .shared_middle = shared_middle,
                                   .shared_outputs = shared_outputs,
                                   .in_rows = indices.holding<int>().row(0),
                                   .out_rows = indices.holding<int>().row(1),
                                   .first_steps = steps.slice(0, 1).data.as<Task>(),
                                   .second_steps = steps.slice(1, 1).data.as<Task>(),
                                   .tasks = static_cast<int>(tasks),
                                   .experts = static_cast<int>(provider.count()),
                                   .tokens = static_cast<int>(tokens),
                                   .top_k = static_cast<int>(top_k),
                                   .panel = static_cast<int>(panel),
                                   .is_exact = is_exact_},
                          .first_blocks = blocks_for(panel, shared.gate, shared.up),
                          .second_blocks = blocks_for(panel, shared.down),
                          .outputs = is_dense ? op.out : outputs};
  for (const ExpertWeights& expert : table.shapes) {
    launches.first_blocks = std::max(launches.first_blocks, blocks_for(panel, expert.gate, expert.up));
    launches.second_blocks = std::max(launches.second_blocks, blocks_for(panel, expert.down));
  }
  return launches;
}

void ExpertDriver::finish(const MoeArgs& op, const ExpertLaunches& launches) {
  if (op.routes.experts.empty()) return;
  op.provider->combine(op, launches.outputs);
  queue_.add(sum_experts({launches.outputs, op.routes.weights, launches.plan.shared_outputs, op.shared_gate,
                          op.out, launches.plan.top_k, static_cast<int>(op.out.cols)},
                         op.in.rows));
}

void ExpertDriver::run(const MoeArgs& op) {
  const ExpertLaunches launches = prepare(op);
  op.provider->dispatch(op);
  queue_.add(plan_experts(launches.plan));
  launches.for_each_step([&](const Launch& launch) { queue_.add(launch); });
  finish(op, launches);
}

}  // namespace sluice::cuda
