// The indexer of sparse attention. The launches change only when the context doubles, so that a decode step's
// graph can be replayed.
#include <algorithm>

#include "ops/cuda/kernels/common.cuh"

namespace sluice::cuda {
namespace {

constexpr int kScoreThreads = 128;
constexpr std::size_t kWantedScoreBlocks = 256;
constexpr int kHeldHeads = 4;
constexpr int kSelectWarps = 8;

SLUICE_DEVICE int page_groups(const IndexerCall& call) { return static_cast<int>(kPageTokens) / call.group; }

SLUICE_DEVICE float* key_of(const IndexerCall& call, const IndexedRow& token, int group) {
  return reinterpret_cast<float*>(token.pages[group / page_groups(call)]) + call.first_float +
         group % page_groups(call);
}

// Returns 0 for a token that attends to all its groups.
SLUICE_DEVICE int groups_to_score(const IndexerCall& call, const IndexedRow& token) {
  const int groups = (token.position + 1) / call.group;
  return groups > call.top_k ? groups : 0;
}

__global__ void store(IndexerCall call) {
  const IndexedRow token = call.rows[block_x()];
  if ((token.position + 1) % call.group != 0) return;
  float* key = key_of(call, token, token.position / call.group);
  for (int i = thread_index(); i < call.dim; i += thread_count())
    key[i * page_groups(call)] = call.keys[token.row][i];
}

// A thread takes a group at a time, so that a warp reads neighboring values.
__global__ void __launch_bounds__(kScoreThreads) score(IndexerCall call) {
  const IndexedRow token = call.rows[block_x()];
  const float* queries = call.queries[token.row];
  const int groups = groups_to_score(call, token);
  const int stride = page_groups(call);
  for (int group = block_y() * kScoreThreads + thread_index(); group < groups;
       group += static_cast<int>(gridDim.y) * kScoreThreads) {
    const float* key = key_of(call, token, group);
    float total = 0;
    for (int first = 0; first < call.heads; first += kHeldHeads) {
      float sums[kHeldHeads] = {};
      SLUICE_UNROLL_BY_4 for (int d = 0; d < call.dim; ++d) {
        const auto value = load<float>(key + d * stride);
        SLUICE_UNROLL for (int i = 0; i < kHeldHeads; ++i) {
          sums[i] =
              fmaf(load<float>(queries + min(first + i, call.heads - 1) * call.dim + d), value, sums[i]);
        }
      }
      SLUICE_UNROLL for (int i = 0; i < kHeldHeads; ++i) {
        if (first + i >= call.heads) break;
        const float weight = call.head_weights.data == nullptr ? 1 : call.head_weights[token.row][first + i];
        total += (sums[i] > 0 ? sums[i] : 0) * weight;
      }
    }
    call.scores[block_x()][group] = total < 0 || total > 0 ? total : 0;  // which leaves no NaN and no -0
  }
}

struct Sums {
  int before;  // of the threads with lower numbers
  int all;
};

SLUICE_DEVICE Sums sum_threads(int value) {
  Sums sums{0, value};
  SLUICE_UNROLL for (int apart = 1; apart < kLanes; apart *= 2) {
    const int other = __shfl_xor_sync(kAllLanes, sums.all, apart);
    sums = {sums.before + ((lane() & apart) != 0 ? other : 0), sums.all + other};
  }
  int* of_warps = shared_memory<int>();
  __syncthreads();
  if (lane() == 0) of_warps[warp()] = sums.all;
  __syncthreads();
  sums.all = 0;
  SLUICE_UNROLL for (int i = 0; i < kSelectWarps; ++i)
      sums = {sums.before + (i < warp() ? of_warps[i] : 0), sums.all + of_warps[i]};
  return sums;
}

// The block finds the lowest selected score bit by bit. Each thread then lists the selected groups in one run
// of them.
__global__ void __launch_bounds__(kSelectWarps* kLanes) select_groups(IndexerCall call) {
  const IndexedRow token = call.rows[block_x()];
  const int groups = groups_to_score(call, token);
  if (groups == 0) return;
  const auto bits = [&](int group) { return sortable_bits(load<float>(call.scores[block_x()] + group)); };
  Word least = 0;
  for (Word bit = 1U << 31; bit != 0; bit /= 2) {
    int own = 0;
    SLUICE_UNROLL_BY_4 for (int group = thread_index(); group < groups; group += thread_count()) own +=
        bits(group) >= (least | bit) ? 1 : 0;
    const int found = sum_threads(own).all;
    if (found >= call.top_k) least |= bit;
    if (found == call.top_k) break;
  }

  const int run = (groups + thread_count() - 1) / thread_count();
  const int first = thread_index() * run;
  const int end = min(first + run, groups);
  int own_higher = 0;
  int own_ties = 0;
  for (int group = first; group < end; ++group) {
    own_higher += bits(group) > least ? 1 : 0;
    own_ties += bits(group) == least ? 1 : 0;
  }
  const Sums higher = sum_threads(own_higher);
  const int wanted_ties = call.top_k - higher.all;
  int ties = sum_threads(own_ties).before;
  Word* out = reinterpret_cast<Word*>(call.out[token.row]) + higher.before + min(ties, wanted_ties);
  for (int group = first; group < end; ++group) {
    if (bits(group) > least || (bits(group) == least && ties++ < wanted_ties)) *out++ = group;
  }
}

}  // namespace

Launch store_index_keys(const IndexerCall& call, std::size_t rows) {
  return {entry<store>(), {rows}, kLanes, 0, call};
}

std::array<Launch, 2> select_top_groups(const IndexerCall& call, std::size_t rows) {
  const std::size_t parts =
      std::min(ceil_div(kWantedScoreBlocks, rows), ceil_div(call.scores.stride, kScoreThreads));
  return {Launch(entry<score>(), {rows, parts}, kScoreThreads, 0, call),
          Launch(entry<select_groups>(), {rows}, std::size_t{kSelectWarps} * kLanes,
                 kSelectWarps * sizeof(int), call)};
}

}  // namespace sluice::cuda
