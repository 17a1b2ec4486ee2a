// Choosing experts, turning the choices into tasks for the matrix kernels, and adding up their outputs.
#include "ops/cuda/kernels/common.cuh"

namespace sluice::cuda {
namespace {

constexpr int kExpertThreads = 256;
constexpr int kAbsent = INT32_MIN;  // an expert's count, which stays negative however many routes are added

SLUICE_DEVICE int* as_indices(float* row) { return reinterpret_cast<int*>(row); }

SLUICE_DEVICE void score_experts(const RouteCall& call, float* scores) {
  const float* logits = call.logits[block_x()];
  if (call.is_softmax == 0) {
    SLUICE_UNROLL_BY_4 for (int i = lane(); i < call.count; i += kLanes) scores[i] = sigmoid(logits[i]);
    return;
  }
  float top = minus_infinity();
  SLUICE_UNROLL_BY_4 for (int i = lane(); i < call.count; i += kLanes) top = fmaxf(top, logits[i]);
  top = max_lanes(top);
  float sum = 0;
  for (int i = lane(); i < call.count; i += kLanes) sum += scores[i] = expf(logits[i] - top);
  sum = sum_lanes(sum);
  for (int i = lane(); i < call.count; i += kLanes) scores[i] /= sum;
}

SLUICE_DEVICE void drop_weak_groups(const RouteCall& call, float* selection_scores, float* ratings) {
  const int size = call.count / call.groups;
  for (int group = lane(); group < call.groups; group += kLanes) {
    float best = minus_infinity();
    float second = best;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, selection_scores[i]));
      best = fmaxf(best, selection_scores[i]);
    }
    ratings[group] = best + second;
  }
  __syncwarp();
  for (int group = lane(); group < call.groups; group += kLanes) {
    int stronger = 0;
    for (int other = 0; other < call.groups; ++other) {
      if (other < group ? ratings[other] >= ratings[group] : ratings[other] > ratings[group]) ++stronger;
    }
    if (stronger < call.top_groups) continue;
    for (int i = group * size; i < (group + 1) * size; ++i) selection_scores[i] = minus_infinity();
  }
  __syncwarp();
}

// Returns the index of the highest merit; ties go to the lowest index. Its lane sets that merit to NaN, which
// no later round can choose.
SLUICE_DEVICE int take_best(float* selection_scores, int count) {
  float best = minus_infinity();
  int index = count;
  for (int i = count - 1 - lane(); i >= 0; i -= kLanes) {
    if (!(selection_scores[i] >= best)) continue;
    best = selection_scores[i];
    index = i;
  }
  const int winner = -max_lanes(best == max_lanes(best) ? -index : -count);
  if (winner == index) selection_scores[index] = not_a_number();
  return winner;
}

// A warp for each token.
__global__ void route(RouteCall call) {
  float* scores = shared_memory<float>();
  float* selection_scores = scores + call.count;
  int* experts = as_indices(call.experts[block_x()]);
  float* weights = call.weights[block_x()];
  score_experts(call, scores);
  int bad = 0;
  SLUICE_UNROLL_BY_4 for (int i = lane(); i < call.count; i += kLanes) {
    selection_scores[i] = call.bias != nullptr ? scores[i] + call.bias[i] : scores[i];
    if (!is_finite(selection_scores[i])) bad = 1;
  }
  // A NaN cannot be ranked. It must propagate to the logits instead of just not being selected.
  if (max_lanes(bad) != 0) {
    for (int i = lane(); i < call.top_k; i += kLanes) {
      experts[i] = i;
      weights[i] = not_a_number();
    }
    return;
  }
  __syncwarp();
  if (call.groups > call.top_groups) drop_weak_groups(call, selection_scores, selection_scores + call.count);

  float sum = 0;
  for (int i = 0; i < call.top_k; ++i) {
    const int expert = take_best(selection_scores, call.count);
    sum += scores[expert];
    if (lane() == i % kLanes) experts[i] = expert;
  }
  const float divisor = call.renormalizes != 0 ? sum + 1e-20F : 1;
  for (int i = lane(); i < call.top_k; i += kLanes) weights[i] = scores[experts[i]] / divisor * call.scale;
}

// Returns the sum over the threads before this one, and the sum over all threads.
SLUICE_DEVICE Vec<int, 2> scan_block(int own, int* warp_sums) {
  int before = 0;
  int sum = own;  // the sum of ever longer aligned runs of lanes
  SLUICE_UNROLL for (int apart = 1; apart < kLanes; apart *= 2) {
    const int other = __shfl_xor_sync(kAllLanes, sum, apart);
    if ((lane() & apart) != 0) before += other;
    sum += other;
  }
  __syncthreads();
  if (lane() == 0) warp_sums[warp()] = sum;
  __syncthreads();
  int all = 0;
  SLUICE_UNROLL for (int i = 0; i < kExpertThreads / kLanes; ++i) {
    if (i < warp()) before += warp_sums[i];
    all += warp_sums[i];
  }
  return {before, all};
}

SLUICE_DEVICE Rows from_row(Rows rows, int first) { return {rows[first], rows.stride}; }

// Where the tokens of a pair of tasks are.
struct TaskRows {
  Rows in;
  const int* in_rows;
  Rows middle;
  Rows out;
  const int* out_rows;
};

SLUICE_DEVICE void write_tasks(const PlanCall& call, int index, const ExpertWeights& expert,
                               const TaskRows& rows, int left) {
  const int tokens = min(left, call.panel);
  call.first_steps[index] = {expert.gate, expert.up,         rows.in, rows.middle,  rows.in_rows,
                             nullptr,     expert.activation, tokens,  call.is_exact};
  call.second_steps[index] = {expert.down,   {}, rows.middle, rows.out,     nullptr,
                              rows.out_rows, {}, tokens,      call.is_exact};
}

SLUICE_DEVICE void point_at_copy(const PlanCall& call, int index, const std::uint8_t* data) {
  Task& first = call.first_steps[index];
  first.matrix.data = data;
  first.up.data = data + first.matrix.bytes();
  call.second_steps[index].matrix.data = first.up.data + first.up.bytes();
}

// This kernel runs as one block. The order of an expert's tokens is arbitrary, since no result depends on it.
__global__ void __launch_bounds__(kExpertThreads) plan(const __grid_constant__ PlanCall call) {
  int* warp_sums = shared_memory<int>();
  int* counts = warp_sums + kLanes;
  const int routes = call.tokens * call.top_k;
  const auto count_of = [&](int index) {
    if (call.routes.data == nullptr) return counts;
    return counts + as_indices(call.routes[index / call.top_k])[index % call.top_k];
  };
  const auto panels_of = [&](int tokens) { return (tokens + call.panel - 1) / call.panel; };
  for (int i = thread_index(); i < call.experts; i += kExpertThreads) counts[i] = 0;
  __syncthreads();
  for (int i = thread_index(); i < routes; i += kExpertThreads) atomicAdd(count_of(i), 1);
  __syncthreads();

  int own_routes = 0;
  int own_tasks = 0;
  for (int i = thread_index(); i < call.experts; i += kExpertThreads) {
    if (counts[i] != 0 && call.copies != nullptr) {
      const auto copy = load<ExpertCopy>(call.copies + i);
      if (copy.data == nullptr || copy.wave != call.wave) {
        counts[i] = kAbsent;
        continue;
      }
    }
    own_routes += counts[i];
    own_tasks += panels_of(counts[i]);
  }
  const int shared_tasks = call.shared.gate.rows != 0 ? panels_of(call.tokens) : 0;
  int place = scan_block(own_routes, warp_sums)[0];
  const Vec<int, 2> tasks = scan_block(own_tasks, warp_sums);
  int task = shared_tasks + tasks[0];
  for (int i = thread_index(); i < call.experts; i += kExpertThreads) {
    if (counts[i] <= 0) continue;
    const int end = place + counts[i];
    const std::uint8_t* data = call.copies != nullptr ? load<ExpertCopy>(call.copies + i).data : nullptr;
    counts[i] = place;
    for (; place < end; place += call.panel, ++task) {
      write_tasks(
          call, task, call.table[i],
          {call.in, call.in_rows + place, from_row(call.middle, place), call.outputs, call.out_rows + place},
          end - place);
      if (data != nullptr) point_at_copy(call, task, data);
    }
    place = end;
  }
  for (int i = thread_index(); i < shared_tasks; i += kExpertThreads) {
    const int first = i * call.panel;
    write_tasks(call, i, call.shared,
                {from_row(call.in, first), nullptr, from_row(call.shared_middle, first),
                 from_row(call.shared_outputs, first), nullptr},
                call.tokens - first);
  }
  for (int i = shared_tasks + tasks[1] + thread_index(); i < call.tasks; i += kExpertThreads)
    write_tasks(call, i, {}, {}, 0);
  __syncthreads();

  for (int i = thread_index(); i < routes; i += kExpertThreads) {
    const int at = atomicAdd(count_of(i), 1);
    if (at < 0) continue;
    call.in_rows[at] = i / call.top_k;
    call.out_rows[at] = i;
  }
}

__global__ void sum_routes(SumCall call) {
  const int token = block_x();
  const int col = block_y() * kExpertThreads + thread_index();
  if (col >= call.width) return;
  float sum = 0;
  SLUICE_UNROLL_BY_4 for (int i = 0; i < call.top_k; ++i) {
    sum = fmaf(call.weights[token][i], call.outputs[token * call.top_k + i][col], sum);
  }
  if (call.shared.data != nullptr) {
    const float weight = call.shared_gate.data != nullptr ? sigmoid(*call.shared_gate[token]) : 1;
    sum = fmaf(weight, call.shared[token][col], sum);
  }
  call.out[token][col] = sum;
}

}  // namespace

Launch route_tokens(const RouteCall& call, std::size_t rows) {
  return {entry<route>(), {rows}, kLanes, (2 * call.count + call.groups) * sizeof(float), call};
}

Launch plan_experts(const PlanCall& call) {
  return {entry<plan>(), {}, kExpertThreads, (kLanes + call.experts) * sizeof(int), call};
}

Launch sum_experts(const SumCall& call, std::size_t rows) {
  return {entry<sum_routes>(), {rows, ceil_div(call.width, kExpertThreads)}, kExpertThreads, 0, call};
}

}  // namespace sluice::cuda
