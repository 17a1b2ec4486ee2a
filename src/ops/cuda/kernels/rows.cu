// The operations that take one token's row at a time.
#include "ops/cuda/kernels/row_blocks.cuh"

namespace sluice::cuda {
namespace {

// Each thread reads and writes only its own columns.
SLUICE_DEVICE void normalize_run(const NormCall& call, int run) {
  const int first = run * call.width;
  const float* weight = call.weight + run % static_cast<int>(call.weight_rows) * call.weight_stride;
  const float* in = call.in[block_x()] + first;
  const float factor = inverse_rms(in, call.width, call.epsilon);
  SLUICE_UNROLL_BY_4 for (int i = thread_index(); i < call.width; i += thread_count()) {
    call.out[block_x()][first + i] = in[i] * factor * weight[i];
  }
}

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) norm(NormCall call) {
  normalize_run(call, block_y());
}

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) layer_norm(LayerNormCall call) {
  const int width = call.norm.width;
  float* values = call.norm.out[block_x()];
  float sum = 0;
  for (int i = thread_index(); i < width; i += thread_count()) sum += values[i];
  const float mean = sum_block(sum) / static_cast<float>(width);
  for (int i = thread_index(); i < width; i += thread_count()) values[i] -= mean;
  normalize_run(call.norm, 0);
  for (int i = thread_index(); i < width; i += thread_count()) values[i] += call.bias[i];
}

// Each thread reads and writes only its own columns.
__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) clip(ClipCall call) {
  float* head = call.heads[block_x()] + block_y() * call.head_dim;
  for (int i = thread_index(); call.scales.data != nullptr && i < call.head_dim; i += thread_count())
    head[i] *= call.scales[block_y()][i];
  const float shortened = call.limit / (sqrtf(dot_block(head, head, call.head_dim)) + ClipArgs::kEpsilon);
  const float factor = (shortened > 1 ? 1 : shortened) *
                       (call.position_factors == nullptr ? 1 : call.position_factors[block_x()]);
  for (int i = thread_index(); i < call.head_dim; i += thread_count()) head[i] *= factor;
}

template <Gelu kKind>
__global__ void gelu(ActivationCall call) {
  if (const std::size_t col = own_column(); col < static_cast<std::size_t>(call.cols))
    call.values[block_x()][col] = Arithmetic::gelu(kKind, call.values[block_x()][col]);
}

__global__ void soft_cap(ActivationCall call) {
  if (const std::size_t col = own_column(); col < static_cast<std::size_t>(call.cols))
    call.values[block_x()][col] = Arithmetic::capped(call.values[block_x()][col], call.scale);
}

__global__ void add(ElementwiseCall call) {
  if (const std::size_t col = own_column(); col < call.cols)
    call.to[block_x()][col] += call.from[block_x()][col];
}

__global__ void gate(ElementwiseCall call) {
  if (const std::size_t col = own_column(); col < call.cols)
    call.to[block_x()][col] *= sigmoid(call.from[block_x()][col]);
}

__global__ void silu(ActivationCall call) {
  if (const std::size_t col = own_column(); col < static_cast<std::size_t>(call.cols)) {
    const float value = call.values[block_x()][col] * call.scale;
    call.values[block_x()][col] = value * sigmoid(value);
  }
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

// One token of a convolution.
struct ConvolvedRow {
  float* history;
  int row;
  int position;
  int before;  // the rows of its span before it
  int after;
};

SLUICE_DEVICE ConvolvedRow own_row(const ConvolutionCall& call) {
  const ConvolvedSpan* span = call.spans;
  const int row = span->first_row + block_x();
  while (row >= span->end_row) ++span;
  const int before = row - span->first_row;
  return {span->history, row, static_cast<int>(span->position) + before, before, span->end_row - 1 - row};
}

// Returns the input that lies `back` positions before a token.
SLUICE_DEVICE const float* earlier_input(const ConvolutionCall& call, const ConvolvedRow& token, int back) {
  if (back <= token.before) return call.in[token.row - back];
  return token.history + (token.position - back) % call.history_rows * call.cols;
}

__global__ void convolve(ConvolutionCall call) {
  const auto col = static_cast<int>(own_column());
  if (col >= call.cols) return;
  const ConvolvedRow token = own_row(call);
  float sum = 0;
  for (int tap = 0; tap < call.taps; ++tap) {
    const int back = (call.taps - 1 - tap) * call.dilation;
    if (back > token.position) continue;
    float weight = call.weight[tap][col];
    if (call.dynamic_taps.data != nullptr)
      weight +=
          call.dynamic_scale * call.dynamic_taps[token.row][(col / call.head_dim + 1) * call.taps - 1 - tap];
    sum = fmaf(weight, earlier_input(call, token, back)[col], sum);
  }
  call.out[token.row][col] = sum;
}

__global__ void softmax_pool(ConvolutionCall call) {
  const auto col = static_cast<int>(own_column());
  const int width = call.cols / 2;
  const ConvolvedRow token = own_row(call);
  if (col >= width || (token.position + 1) % call.taps != 0) return;
  const auto input = [&](int tap) { return earlier_input(call, token, call.taps - 1 - tap) + col; };
  const auto logit = [&](int tap) { return input(tap)[width] + call.weight[tap][col]; };
  float top = minus_infinity();
  for (int tap = 0; tap < call.taps; ++tap) top = fmaxf(top, logit(tap));
  float sum = 0;
  float total = 0;
  for (int tap = 0; tap < call.taps; ++tap) {
    const float weight = expf(logit(tap) - top);
    sum = fmaf(weight, *input(tap), sum);
    total += weight;
  }
  call.out[token.row][col] = sum / total;
}

__global__ void advance_history(ConvolutionCall call) {
  const auto col = static_cast<int>(own_column());
  const ConvolvedRow token = own_row(call);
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
  return std::uint64_t{sortable_bits(is_finite(value) ? value : not_a_number())} << 32 | token;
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
  const Position position = call.positions[block_x()];
  const int pair = index % call.pairs;
  float sine = 0;
  float cosine = 0;
  float angle = static_cast<float>(position.time) * call.frequencies[0][pair];
  if (call.axes > 1) {
    angle += static_cast<float>(position.row) * call.frequencies[1][pair] +
             static_cast<float>(position.column) * call.frequencies[2][pair];
  }
  sincosf(angle, &sine, &cosine);
  sine *= call.attention_factor;
  cosine *= call.attention_factor;
  float* first = call.heads[block_x()] + index / call.pairs * call.head_dim + pair * call.pair_step;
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

Launch silu_rows(const ActivationCall& call, std::size_t rows) {
  return {entry<silu>(), {rows, ceil_div(call.cols, kRowThreads)}, kRowThreads, 0, call};
}

Launch gelu_rows(Gelu kind, const ActivationCall& call, std::size_t rows) {
  const void* kernel = kind == Gelu::kErf ? entry<gelu<Gelu::kErf>>() : entry<gelu<Gelu::kTanh>>();
  return {kernel, {rows, ceil_div(call.cols, kRowThreads)}, kRowThreads, 0, call};
}

Launch soft_cap_rows(const ActivationCall& call, std::size_t rows) {
  return {entry<soft_cap>(), {rows, ceil_div(call.cols, kRowThreads)}, kRowThreads, 0, call};
}

Launch match_gate_rows(const MatchGateCall& call, std::size_t rows, std::size_t streams) {
  return {entry<match_gate>(), {rows, streams}, threads_for(call.width), kMaxWarps * sizeof(float), call};
}

std::array<Launch, 2> convolve_rows(const ConvolutionCall& call, std::size_t rows) {
  const Grid grid{rows, ceil_div(call.cols, kRowThreads)};
  return {Launch(entry<convolve>(), grid, kRowThreads, 0, call),
          Launch(entry<advance_history>(), grid, kRowThreads, 0, call)};
}

std::array<Launch, 2> softmax_pool_rows(const ConvolutionCall& call, std::size_t rows) {
  const Grid grid{rows, ceil_div(call.cols / 2, kRowThreads)};
  return {Launch(entry<softmax_pool>(), grid, kRowThreads, 0, call), convolve_rows(call, rows).back()};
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

Launch layer_norm_rows(const LayerNormCall& call, std::size_t rows) {
  return {entry<layer_norm>(), {rows}, threads_for(call.norm.width), kMaxWarps * sizeof(float), call};
}

Launch clip_head_rows(const ClipCall& call, std::size_t rows, std::size_t heads) {
  return {entry<clip>(), {rows, heads}, threads_for(call.head_dim), kMaxWarps * sizeof(float), call};
}

Launch flag_non_finite(Rows values, std::size_t rows, std::size_t cols, std::uint8_t* flags) {
  return {entry<flag>(), {rows}, threads_for(cols), kMaxWarps * sizeof(float), FlagCall{values, cols, flags}};
}

Launch apply_rope(const RopeCall& call, std::size_t rows) {
  return {entry<rotate>(), {rows, ceil_div(call.head_count * call.pairs, kRowThreads)}, kRowThreads, 0, call};
}

}  // namespace sluice::cuda
