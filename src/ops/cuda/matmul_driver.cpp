#include "ops/cuda/matmul_driver.h"

#include <algorithm>
#include <numeric>

#include "ops/cuda/thresholds.h"
#include "ops/cuda/weights.h"

namespace sluice::cuda {
namespace {

ExpertWeights weights_of(const Mlp& mlp) {
  return {describe(*mlp.gate), describe(*mlp.up), describe(*mlp.down), mlp.activation};
}

// Tensors of these shapes, one after another in the memory that take(bytes) returns.
template <std::size_t kCount, class Take>
std::array<Tensor, kCount> lay_out(const std::pair<std::size_t, std::size_t> (&shapes)[kCount], Take take) {
  const auto bytes_of = [](const auto& shape) {
    return shape.first * round_up(shape.second, 4) * sizeof(float);
  };
  std::size_t total = 0;
  for (const auto& shape : shapes) total += bytes_of(shape);
  Address next = take(total);
  std::array<Tensor, kCount> tensors;
  for (std::size_t i = 0; i < kCount; next = next + bytes_of(shapes[i++]))
    tensors[i] = {next, shapes[i].first, shapes[i].second, round_up(shapes[i].second, 4)};
  return tensors;
}

}  // namespace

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
  for (const auto& [in, matrix, out, exact] : products) {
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

void MatmulDriver::mlp_through(const Mlp& weights, Tensor in, Tensor middle, Tensor out) {
  const auto [gate, up, down, activation] = weights_of(weights);
  const auto tokens = static_cast<int>(in.rows);
  run(std::array{Task{gate, up, in, middle, nullptr, nullptr, activation, tokens, is_exact_}});
  run(std::array{Task{down, {}, middle, out, nullptr, nullptr, {}, tokens, is_exact_}});
}

void MatmulDriver::mlp(const Mlp& weights, Tensor in, Tensor out) {
  const auto [middle] =
      lay_out({{in.rows, weights.gate->rows}}, [&](std::size_t bytes) { return queue_.work(bytes); });
  mlp_through(weights, in, middle, out);
}

const ExpertWeights* MatmulDriver::resident_table(const ExpertProvider& provider) {
  auto found = tables_.find(&provider);
  if (found == tables_.end()) {
    std::vector<std::size_t> all(provider.count());
    std::iota(all.begin(), all.end(), 0);
    std::vector<ExpertWeights> entries(provider.count());
    provider.provide(all, [&](std::span<const std::size_t> held) {
      for (const std::size_t expert : held) entries[expert] = weights_of(provider.weights(expert));
    });
    Buffer table = queue_.allocate(entries.size() * sizeof(ExpertWeights));
    queue_.device().write_on_side_stream(std::as_bytes(std::span(entries)), table.address());
    found = tables_.emplace(&provider, std::move(table)).first;
  }
  return found->second.address().as<ExpertWeights>();
}

void MatmulDriver::run_experts(const PlanCall& call, std::size_t intermediate_size, std::size_t width) {
  const auto step = [&](const Task* tasks, std::size_t rows) {
    constexpr int kMaxInGrid = 65535;
    for (int first = 0; first < call.tasks; first += kMaxInGrid) {
      queue_.add(multiply(static_cast<Panel>(call.panel), tasks + first,
                          std::min(kMaxInGrid, call.tasks - first), ceil_div(rows, kStripRows), 1));
    }
  };
  queue_.add(plan_experts(call));
  step(call.first_steps, intermediate_size);
  step(call.second_steps, width);
}

void MatmulDriver::experts(const MoeArgs& op) {
  const ExpertProvider& provider = *op.provider;
  const std::size_t tokens = op.in.rows;
  const std::size_t top_k = op.routes.experts.cols;
  const std::size_t routes = tokens * top_k;
  const std::size_t width = op.out.cols;
  const std::size_t shared_width = op.shared != nullptr ? op.shared->gate->rows : 0;
  const auto panel =
      static_cast<std::size_t>(routes <= kMaxFewRoutes * provider.count() ? Panel::kFew : Panel::kMany);
  // Every expert but the shared one may leave a panel partly empty.
  const std::size_t tasks = std::min(routes, provider.count() + routes / panel) +
                            (op.shared != nullptr ? ceil_div(tokens, panel) : 0);
  const ExpertWeights* table = resident_table(provider);
  const auto [middle, outputs, shared_middle, shared_outputs, indices, steps] =
      lay_out({{routes, provider.intermediate_size()},
               {routes, width},
               {tokens, shared_width},
               {tokens, op.shared != nullptr ? width : 0},
               {2, routes},
               {2, tasks * sizeof(Task) / sizeof(float)}},
              [&](std::size_t bytes) { return queue_.work(bytes); });
  const PlanCall call{.table = table,
                      .shared = op.shared != nullptr ? weights_of(*op.shared) : ExpertWeights(),
                      .routes = op.routes.experts,
                      .in = op.in,
                      .middle = middle,
                      .outputs = outputs,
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
                      .is_exact = is_exact_};

  provider.dispatch(op);
  run_experts(call, std::max(provider.intermediate_size(), shared_width), width);
  provider.combine(op, outputs);
  queue_.add(sum_experts({outputs, op.routes.weights, shared_outputs, op.shared_gate, op.out, call.top_k,
                          static_cast<int>(width)},
                         tokens));
}

void MatmulDriver::offloaded_experts(const MoeArgs& op, Backend& host) {
  const std::size_t tokens = op.in.rows;
  const std::size_t top_k = op.routes.experts.cols;
  const std::size_t width = op.out.cols;
  const auto [in, chosen, weights, out] = lay_out(
      {{tokens, op.in.cols}, {tokens, top_k}, {tokens, top_k}, {tokens, width}}, [&](std::size_t bytes) {
        host_rows_.resize(bytes / sizeof(float));
        return Address(host_rows_.data());
      });
  queue_.download(op.in, in);
  queue_.download(op.routes.experts.holding<float>(), chosen);
  queue_.download(op.routes.weights, weights);

  Rows shared_outputs;
  if (op.shared != nullptr) {
    const auto [middle, outputs] = lay_out({{tokens, op.shared->gate->rows}, {tokens, width}},
                                           [&](std::size_t bytes) { return queue_.work(bytes); });
    mlp_through(*op.shared, op.in, middle, outputs);
    queue_.submit();
    shared_outputs = outputs;
  }
  host.experts({op.provider, {chosen.holding<std::uint32_t>(), weights}, nullptr, {}, in, out});
  queue_.upload(out, op.out);
  if (op.shared != nullptr)
    queue_.add(sum_experts({op.out, {}, shared_outputs, op.shared_gate, op.out, 1, static_cast<int>(width)},
                           tokens));
}

}  // namespace sluice::cuda
