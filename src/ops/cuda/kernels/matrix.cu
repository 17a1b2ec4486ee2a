// The matmul kernels. An output is the sum, in order, of its slices of columns, and each of those is the sum
// of its groups in order. The slices depend only on the matrix, so both kernels give the same bits.
#include "ops/cuda/kernels/products.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMatrixThreads = kMatrixWarps * kLanes;
constexpr float kEmptySum = -0.0F;  // adding to it changes no bit, not even of a zero
constexpr int kStagedBytes = 2048;  // per batch of groups, for one tile of tokens

// A team is the set of threads that stage an input together. This team is a single warp.
struct OneWarp {
  static constexpr int kTokenTiles = 1;
  static constexpr int kWarps = 1;
  static constexpr int kGroupsAhead = 4;  // groups whose weights are fetched before they are needed
  static SLUICE_DEVICE int rank() { return 0; }
  static SLUICE_DEVICE void meet() { __syncwarp(); }
};

struct WholeBlock {
  static constexpr int kTokenTiles = static_cast<int>(Panel::kMany) / kTileTokens;
  static constexpr int kWarps = kMatrixWarps;
  static constexpr int kGroupsAhead = 2;  // the sums take the other registers
  static SLUICE_DEVICE int rank() { return warp(); }
  static SLUICE_DEVICE void meet() { __syncthreads(); }
};

// A block's tokens of a task.
struct Tokens {
  SLUICE_DEVICE Tokens(const Task& task, Panel panel)
      : first(block_z() * static_cast<int>(panel)),
        count(min(static_cast<int>(panel), task.tokens - first)) {}

  SLUICE_DEVICE float* row(Rows rows, const int* indices, int token) const {
    return rows[indices != nullptr ? indices[first + token] : first + token];
  }

  int first;
  int count;
};

SLUICE_DEVICE Inputs read_inputs(const float* row, int group, int cols) {
  const int first = group * kGroup + lane() % 4 * 4;
  if ((group + 1) * kGroup <= cols && reinterpret_cast<std::uintptr_t>(row) % 16 == 0)
    return {load<Vec<float, 4>>(row + first), load<Vec<float, 4>>(row + first + kGroup / 2)};
  Inputs in;
  SLUICE_UNROLL for (int i = 0; i < 8; ++i) {
    const int col = first + i / 4 * (kGroup / 2) + i % 4;
    in[i / 4][i % 4] = col < cols ? load<float>(row + col) : 0;
  }
  return in;
}

template <class Team>
using Sums = Vec<Vec<float, 4>, Team::kTokenTiles>;

// Adds groups [first, end) of this warp's strip. The columns of absent tokens get garbage.
template <class Product, class Team>
SLUICE_DEVICE void sweep(const Task& task, Tokens tokens, const Weights& w, Strip strip, int first, int end,
                         void* staging, Sums<Team>& sums) {
  constexpr int kBatch = Product::kBatch;
  constexpr int kAhead = kBatch < Team::kGroupsAhead ? kBatch : Team::kGroupsAhead;
  static_assert(sizeof(typename Product::Staged) * kBatch <= kStagedBytes &&
                arithmetic::kSliceUnit / kGroup % kBatch == 0);
  auto* staged = static_cast<typename Product::Staged*>(staging);
  SLUICE_KEEP_LOOP for (int group = first; group < end; group += kBatch) {
    typename Product::Format formats[kAhead];
    SLUICE_UNROLL for (int i = 0; i < kAhead; ++i) formats[i].fetch(w, strip, min(group + i, end - 1));

    Team::meet();
    SLUICE_KEEP_LOOP for (int pairs = 8 * Team::rank(); pairs < tokens.count * kBatch;
                          pairs += 8 * Team::kWarps) {
      const int pair = pairs + unhoisted(lane()) / 4;
      const int token = pair / kBatch;
      const int i = pair % kBatch;
      const bool is_live = token < tokens.count && group + i < end;
      const Inputs in =
          is_live ? read_inputs(tokens.row(task.in, task.in_rows, token), group + i, w.cols) : Inputs{};
      Product::stage(w, in, token % kTileTokens, is_live, staged[token / kTileTokens * kBatch + i]);
    }
    Team::meet();

    SLUICE_UNROLL for (int i = 0; i < kBatch; ++i) {
      if (group + i >= end) break;
      const auto weights = Product::prepare(w, formats[i % kAhead]);
      if (i + kAhead < kBatch) formats[i % kAhead].fetch(w, strip, min(group + i + kAhead, end - 1));
      SLUICE_UNROLL for (int j = 0; j < Team::kTokenTiles; ++j) {
        if (j * kTileTokens < tokens.count) Product::add(weights, staged[j * kBatch + i], sums[j]);
      }
    }
  }
}

template <class Team>
SLUICE_DEVICE Sums<Team> sum_slice(const Task& task, Tokens tokens, const Weights& w, int strip_index,
                                   int slice, void* staging) {
  const int first = slice * w.slice_groups;
  const int end = min(first + w.slice_groups, w.groups);
  Sums<Team> sums = {};
  if (first >= end) return sums;
  const Strip strip(w, strip_index);
  const int bytes = place_of(w, end - 1).group + w.group_bytes;
  for (int at = place_of(w, first).group + unhoisted(lane()) * 128; at < bytes; at += kLanes * 128)
    prefetch(strip.tile + at);
  with_product(w.form, task.is_exact != 0, [&](auto product) {
    sweep<decltype(product), Team>(task, tokens, w, strip, first, end, staging, sums);
  });
  return sums;
}

struct MultiplyCall {
  const Task* tasks;
};

struct FewMemory {
  Vec<std::uint8_t, kStagedBytes> staging[kMatrixWarps];
  Vec<float, 4> sums[2][kMatrixWarps][kLanes];
};

__global__ void __launch_bounds__(kMatrixThreads, 2) multiply_few(MultiplyCall call) {
  const Task& task = call.tasks[block_y()];
  const Tokens tokens(task, Panel::kFew);
  const auto strips = [&] { return strips_per_block(Panel::kFew, task.matrix, task.up); };
  if (tokens.count <= 0 || block_x() * strips() >= task.matrix.strips()) return;
  FewMemory& memory = *shared_memory<FewMemory>();
  const int matrices = task.up.rows != 0 ? 2 : 1;
  SLUICE_KEEP_LOOP for (int m = 0; m < matrices; ++m) {
    const Weights& w = m == 0 ? task.matrix : task.up;
    const int own = unhoisted(warp());
    const int strip = min(block_x() * strips() + own % strips(), w.strips() - 1);
    memory.sums[m][warp()][lane()] =
        sum_slice<OneWarp>(task, tokens, w, strip, own / strips(), &memory.staging[warp()])[0];
  }
  __syncthreads();

  const int rows = strips() * kStripRows;
  SLUICE_KEEP_LOOP for (int i = thread_index(); i < tokens.count * rows; i += kMatrixThreads) {
    const int token = i / rows;
    const int row = i % rows;
    if (block_x() * rows + row >= task.matrix.rows) continue;
    const auto total = [&](int m, const Weights& w) {
      float sum = kEmptySum;
      for (int slice = 0; slice < w.slices; ++slice) {
        sum += memory.sums[m][slice * strips() + row / kStripRows][row % kStripRows / 2 * 4 + token / 2]
                          [row % 2 * 2 + token % 2];
      }
      return sum;
    };
    const float first = total(0, task.matrix);
    tokens.row(task.out, task.out_rows, token)[block_x() * rows + row] =
        matrices == 2 ? Arithmetic::activate(task.activation, first, total(1, task.up)) : first;
  }
}

struct ManyMemory {
  Vec<std::uint8_t, WholeBlock::kTokenTiles * kStagedBytes> staging;
  Vec<float, 4> sums[2][WholeBlock::kTokenTiles][kMatrixThreads];  // each thread's own, to spare registers
};

__global__ void __launch_bounds__(kMatrixThreads, 2) multiply_many(MultiplyCall call) {
  const Task& task = call.tasks[block_y()];
  const Tokens tokens(task, Panel::kMany);
  if (tokens.count <= 0 || block_x() * kMatrixWarps >= task.matrix.strips()) return;
  ManyMemory& memory = *shared_memory<ManyMemory>();
  const auto strip = [] { return block_x() * kMatrixWarps + unhoisted(thread_index()) / kLanes; };
  const int matrices = task.up.rows != 0 ? 2 : 1;
  SLUICE_KEEP_LOOP for (int m = 0; m < matrices; ++m) {
    for (auto& totals : memory.sums[m]) totals[thread_index()] = {kEmptySum, kEmptySum, kEmptySum, kEmptySum};
    SLUICE_KEEP_LOOP for (int slice = 0; slice < (m == 0 ? task.matrix : task.up).slices; ++slice) {
      const Weights& w = m == 0 ? task.matrix : task.up;
      // A warp past the last strip still helps with the input.
      const Sums<WholeBlock> sums =
          sum_slice<WholeBlock>(task, tokens, w, min(strip(), w.strips() - 1), slice, &memory.staging);
      SLUICE_UNROLL for (int i = 0; i < 4 * WholeBlock::kTokenTiles; ++i) {
        memory.sums[m][i / 4][unhoisted(thread_index())][i % 4] += sums[i / 4][i % 4];
      }
    }
  }

  SLUICE_KEEP_LOOP for (int i = 0; i < 4 * WholeBlock::kTokenTiles; ++i) {
    const int token = i / 4 * kTileTokens + lane() % 4 * 2 + i % 2;
    const int row = strip() * kStripRows + lane() / 4 * 2 + i % 4 / 2;
    if (token >= tokens.count || row >= task.matrix.rows) continue;
    const auto total = [&](int m) { return memory.sums[m][i / 4][thread_index()][i % 4]; };
    tokens.row(task.out, task.out_rows, token)[row] =
        matrices == 2 ? Arithmetic::activate(task.activation, total(0), total(1)) : total(0);
  }
}

// A warp for each group of a token's row.
__global__ void __launch_bounds__(kMatrixThreads) embed(EmbedCall call) {
  const Weights& w = call.table;
  const int token = call.tokens[block_x()];
  const int group = block_y() * kMatrixWarps + warp();
  if (group >= w.groups || lane() / 4 != token % kStripRows / 2) return;
  AnyFormat format;
  format.fetch(w, Strip(w, token / kStripRows), group);
  const Dequantized weights = format.dequantize(w);
  SLUICE_UNROLL for (int i = 0; i < 16; ++i) {
    const int col = group * kGroup + i / 8 * (kGroup / 2) + lane() % 4 * 4 + i % 4;
    if (i / 4 % 2 == token % 2 && col < w.cols)
      call.out[block_x()][col] = weights[i / 4][i % 4] * static_cast<float>(call.scale);
  }
}

}  // namespace

Launch multiply(Panel panel, const Task* tasks, std::size_t count, std::size_t max_blocks,
                std::size_t max_tokens) {
  const Grid grid{max_blocks, count, ceil_div(max_tokens, static_cast<std::size_t>(panel))};
  const MultiplyCall call{tasks};
  if (panel == Panel::kFew) return {entry<multiply_few>(), grid, kMatrixThreads, sizeof(FewMemory), call};
  return {entry<multiply_many>(), grid, kMatrixThreads, sizeof(ManyMemory), call};
}

Launch embed_tokens(const EmbedCall& call, std::size_t rows) {
  return {entry<embed>(), {rows, ceil_div(call.table.groups, kMatrixWarps)}, kMatrixThreads, 0, call};
}

}  // namespace sluice::cuda
