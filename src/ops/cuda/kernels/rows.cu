// The operations that take one token's row at a time.
#include <algorithm>

#include "ops/cuda/kernels/common.cuh"

namespace sluice::cuda {
namespace {

constexpr int kRowThreads = 256;
constexpr std::size_t kMaxWarps = 32;

// Returns the size of a block that reduces a row. It determines the order of the sums, so it depends only on
// the width.
std::size_t threads_for(std::size_t width) {
  return kLanes * std::min(ceil_div(width, std::size_t{4} * kLanes), kMaxWarps);
}

// Sums a value over the block, using the first kMaxWarps floats of shared memory.
SLUICE_DEVICE float sum_block(float value) {
  value = sum_lanes(value);
  if (thread_count() == kLanes) return value;
  float* sums = shared_memory<float>();
  __syncthreads();
  if (lane() == 0) sums[warp()] = value;
  __syncthreads();
  return sum_lanes(lane() * kLanes < thread_count() ? sums[lane()] : 0);
}

SLUICE_DEVICE float dot_block(const float* a, const float* b, int width) {
  float sum = 0;
  SLUICE_UNROLL_BY_4 for (int i = thread_index(); i < width; i += thread_count()) sum = fmaf(a[i], b[i], sum);
  return sum_block(sum);
}

SLUICE_DEVICE float inverse_rms(const float* values, const NormCall& call) {
  return 1 / sqrtf(dot_block(values, values, call.width) / static_cast<float>(call.width) + call.epsilon);
}

// Each thread reads and writes only its own columns.
SLUICE_DEVICE void normalize_run(const NormCall& call, int run) {
  const int first = run * call.width;
  const float* weight = call.weight + run % static_cast<int>(call.weight_rows) * call.weight_stride;
  const float* in = call.in[block_x()] + first;
  const float factor = inverse_rms(in, call);
  SLUICE_UNROLL_BY_4 for (int i = thread_index(); i < call.width; i += thread_count()) {
    call.out[block_x()][first + i] = in[i] * factor * weight[i];
  }
}

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) norm(NormCall call) {
  normalize_run(call, block_y());
}

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) mix(AttentionResidualCall call) {
  const int width = call.norm.width;
  const float* entries = call.entries[block_x()];
  float* scores = shared_memory<float>() + kMaxWarps;
  float top = minus_infinity();
  for (std::size_t i = 0; i < call.count; ++i) {
    const float* values = entries + i * width;
    const float factor = inverse_rms(values, call.norm);
    const float score = dot_block(values, call.score, width) * factor;
    top = fmaxf(top, score);
    if (thread_index() == 0) scores[i] = score;
  }
  __syncthreads();
  for (int col = thread_index(); col < width; col += thread_count()) {
    float mixed = 0;
    float total = 0;
    for (std::size_t i = 0; i < call.count; ++i) {
      const float weight = expf(scores[i] - top);
      total += weight;
      mixed = fmaf(weight, entries[i * width + col], mixed);
    }
    call.norm.out[block_x()][col] = mixed / total;
  }
  normalize_run(call.norm, 0);
}

SLUICE_DEVICE std::size_t own_column() { return std::size_t{blockIdx.y} * kRowThreads + threadIdx.x; }

__global__ void add(ElementwiseCall call) {
  if (const std::size_t col = own_column(); col < call.cols)
    call.to[block_x()][col] += call.from[block_x()][col];
}

__global__ void gate(ElementwiseCall call) {
  if (const std::size_t col = own_column(); col < call.cols)
    call.to[block_x()][col] *= sigmoid(call.from[block_x()][col]);
}

__global__ void silu(SiluCall call) {
  if (const std::size_t col = own_column(); col < static_cast<std::size_t>(call.cols)) {
    const float value = call.values[block_x()][col] * call.scale;
    call.values[block_x()][col] = value * sigmoid(value);
  }
}

__global__ void mix_streams(StreamsCall call) {
  const auto col = static_cast<int>(own_column());
  if (col >= call.width) return;
  float sum = 0;
  for (int at = col; at < call.count * call.width; at += call.width)
    sum = fmaf(call.streams[block_x()][at], sigmoid(call.logits[block_x()][at]), sum);
  call.single[block_x()][col] = sum / static_cast<float>(call.count);
}

__global__ void add_to_streams(StreamsCall call) {
  const auto col = static_cast<int>(own_column());
  if (col >= call.width) return;
  const float factor = 2 * sigmoid(call.logits[block_x()][block_z()] / static_cast<float>(call.count));
  float& sum = call.streams[block_x()][block_z() * call.width + col];
  sum = fmaf(call.single[block_x()][col], factor, sum);
}

// Each thread reads and writes only its own columns.
__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) match_gate(MatchGateCall call) {
  const auto width = static_cast<int>(call.width);
  const int first = block_y() * width;
  const float match = dot_block(call.keys[block_x()] + first, call.queries[block_x()] + first, width) /
                      sqrtf(static_cast<float>(width));
  const float root =
      sqrtf(fabsf(match) < MatchGateArgs::kLeastMatch ? MatchGateArgs::kLeastMatch : fabsf(match));
  const float factor = sigmoid(match == 0 ? 0 : copysignf(root, match));
  for (int i = thread_index(); i < width; i += thread_count())
    call.out[block_x()][first + i] = call.value[block_x()][i] * factor;
}

__global__ void convolve(ConvolutionCall call) {
  const auto col = static_cast<int>(own_column());
  if (col >= call.cols) return;
  const ConvolvedRow token = call.rows[block_x()];
  float sum = 0;
  for (int tap = 0; tap < call.taps; ++tap) {
    const int back = (call.taps - 1 - tap) * call.dilation;
    if (back > token.position) continue;
    const float* in = back <= token.before
                          ? call.in[token.row - back]
                          : token.history + (token.position - back) % call.history_rows * call.cols;
    sum = fmaf(call.weight[tap][col], in[col], sum);
  }
  call.out[token.row][col] = sum;
}

__global__ void advance_history(ConvolutionCall call) {
  const auto col = static_cast<int>(own_column());
  const ConvolvedRow token = call.rows[block_x()];
  if (col < call.cols && token.after < call.history_rows)
    token.history[token.position % call.history_rows * call.cols + col] = call.in[token.row][col];
}

struct CopyCall {
  const Copy* copy;
};

__global__ void copy(CopyCall call) {
  const Copy& it = *call.copy;
  if (const std::size_t col = own_column(); col < it.cols)
    it.to[block_x()][block_z() * it.to_step + col] = it.from[block_x()][block_z() * it.from_step + col];
}

__global__ void scatter(ScatterCall call) {
  if (const std::size_t col = own_column(); col < call.rows.cols) {
    const float value = load<float>(call.rows.from[block_x()] + col);
    call.rows.to[load<int>(call.places + block_x())][col] = value;
  }
}

// Returns a key that sorts by the value, and then by the token.
SLUICE_DEVICE std::uint64_t key_of(float value, Word token) {
  const Word bits = __float_as_uint(is_finite(value) ? value : not_a_number());
  return std::uint64_t{bits >> 31 == 0 ? bits | 0x80000000 : ~bits} << 32 | token;
}

SLUICE_DEVICE Logit logit_of(std::uint64_t key) {
  const auto bits = static_cast<Word>(key >> 32);
  const float value = __uint_as_float(bits >> 31 != 0 ? bits & 0x7FFFFFFF : ~bits);
  return {key == 0 ? minus_infinity() : value, static_cast<Token>(key)};
}

// A warp takes a bucket. Each lane keeps its own largest keys in order, and the warp then merges those lists.
__global__ void __launch_bounds__(kRowThreads) top(TopLogitsCall call) {
  const int bucket = block_y() * (kRowThreads / kLanes) + warp();
  std::uint64_t best[kBucketLogits] = {};
  SLUICE_UNROLL_BY_4 for (Word token = lane() * kLogitBuckets + bucket; token < call.cols;
                          token += kLanes * kLogitBuckets) {
    std::uint64_t key = key_of(call.logits[block_x()][token], token);
    SLUICE_UNROLL for (std::uint64_t& kept : best) {
      const std::uint64_t lower = min(key, kept);
      kept = max(key, kept);
      key = lower;
    }
  }
  std::uint64_t own = 0;
  std::uint64_t winner = 0;
  SLUICE_UNROLL for (int rank = 0; rank < kBucketLogits; ++rank) {
    winner = max_lanes(best[0]);
    if (lane() == rank) own = winner;
    if (best[0] != winner) continue;
    SLUICE_UNROLL for (int i = 0; i + 1 < kBucketLogits; ++i) best[i] = best[i + 1];
    best[kBucketLogits - 1] = 0;
  }
  const int place = block_x() * kLogitBuckets + bucket;
  if (lane() < kBucketLogits) call.largest[place * kBucketLogits + lane()] = logit_of(own);

  const float temperature = call.temperatures[block_x()];
  if (temperature == 0) return;
  const float last = logit_of(winner).value;
  float sum = 0;
  SLUICE_UNROLL_BY_4 for (Word token = lane() * kLogitBuckets + bucket; token < call.cols;
                          token += kLanes * kLogitBuckets) {
    const float value = call.logits[block_x()][token];
    if (key_of(value, token) < winner) sum += Arithmetic::exp((value - last) / temperature);
  }
  sum = sum_lanes(sum);
  if (lane() == 0) call.sums[place] = sum;
}

struct FlagCall {
  Rows values;
  std::size_t cols;
  std::uint8_t* flags;
};

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) flag(FlagCall call) {
  float bad = 0;
  for (std::size_t i = threadIdx.x; i < call.cols; i += blockDim.x)
    bad += is_finite(call.values[block_x()][i]) ? 0.0F : 1.0F;
  bad = sum_block(bad);
  if (thread_index() == 0) call.flags[block_x()] = bad != 0 ? 1 : 0;
}

__global__ void rotate(RopeCall call) {
  const int index = block_y() * kRowThreads + thread_index();
  if (index >= call.head_count * call.pairs) return;
  const RowPosition token = call.rows[block_x()];
  const int pair = index % call.pairs;
  float sine = 0;
  float cosine = 0;
  sincosf(static_cast<float>(token.position) * call.frequencies[pair], &sine, &cosine);
  sine *= call.attention_factor;
  cosine *= call.attention_factor;
  float* first = call.heads[token.row] + index / call.pairs * call.head_dim + pair * call.pair_step;
  const float x = first[0];
  const float y = first[call.gap];
  first[0] = x * cosine - y * sine;
  first[call.gap] = y * cosine + x * sine;
}

}  // namespace

Launch add_rows(const ElementwiseCall& pairing, std::size_t rows) {
  return {entry<add>(), {rows, ceil_div(pairing.cols, kRowThreads)}, kRowThreads, 0, pairing};
}

Launch gate_rows(const ElementwiseCall& pairing, std::size_t rows) {
  return {entry<gate>(), {rows, ceil_div(pairing.cols, kRowThreads)}, kRowThreads, 0, pairing};
}

Launch silu_rows(const SiluCall& call, std::size_t rows) {
  return {entry<silu>(), {rows, ceil_div(call.cols, kRowThreads)}, kRowThreads, 0, call};
}

Launch mix_stream_rows(const StreamsCall& call, std::size_t rows) {
  return {entry<mix_streams>(), {rows, ceil_div(call.width, kRowThreads)}, kRowThreads, 0, call};
}

Launch add_to_stream_rows(const StreamsCall& call, std::size_t rows) {
  return {entry<add_to_streams>(),
          {rows, ceil_div(call.width, kRowThreads), static_cast<std::size_t>(call.count)},
          kRowThreads,
          0,
          call};
}

Launch match_gate_rows(const MatchGateCall& call, std::size_t rows, std::size_t streams) {
  return {entry<match_gate>(), {rows, streams}, threads_for(call.width), kMaxWarps * sizeof(float), call};
}

std::array<Launch, 2> convolve_rows(const ConvolutionCall& call, std::size_t rows) {
  const Grid grid{rows, ceil_div(call.cols, kRowThreads)};
  return {Launch(entry<convolve>(), grid, kRowThreads, 0, call),
          Launch(entry<advance_history>(), grid, kRowThreads, 0, call)};
}

Launch copy_rows(const Copy* staged, std::size_t rows, std::size_t cols, std::size_t parts) {
  return {entry<copy>(), {rows, ceil_div(cols, kRowThreads), parts}, kRowThreads, 0, CopyCall{staged}};
}

Launch scatter_rows(const ScatterCall& call, std::size_t rows) {
  return {entry<scatter>(), {rows, ceil_div(call.rows.cols, kRowThreads)}, kRowThreads, 0, call};
}

Launch find_top_logits(const TopLogitsCall& call, std::size_t rows) {
  return {entry<top>(), {rows, kLogitBuckets / (kRowThreads / kLanes)}, kRowThreads, 0, call};
}

Launch normalize(const NormCall& call, std::size_t rows, std::size_t runs) {
  return {entry<norm>(), {rows, runs}, threads_for(call.width), kMaxWarps * sizeof(float), call};
}

Launch attention_residual_rows(const AttentionResidualCall& call, std::size_t rows) {
  return {entry<mix>(), {rows}, threads_for(call.norm.width), (kMaxWarps + call.count) * sizeof(float), call};
}

Launch flag_non_finite(Rows values, std::size_t rows, std::size_t cols, std::uint8_t* flags) {
  return {entry<flag>(), {rows}, threads_for(cols), kMaxWarps * sizeof(float), FlagCall{values, cols, flags}};
}

Launch apply_rope(const RopeCall& call, std::size_t rows) {
  return {entry<rotate>(), {rows, ceil_div(call.head_count * call.pairs, kRowThreads)}, kRowThreads, 0, call};
}

}  // namespace sluice::cuda
