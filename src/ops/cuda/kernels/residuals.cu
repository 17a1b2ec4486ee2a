// The operations that read and write residual streams.
#include "ops/cuda/kernels/row_blocks.cuh"

namespace sluice::cuda {
namespace {

constexpr int kMaxStreams = SinkhornArgs::kMaxStreams;

__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) attend_to_entries(AttentionResidualCall call) {
  const float* entries = call.entries[block_x()];
  float* scores = shared_memory<float>() + kMaxWarps;
  float* factors = scores + call.count;
  float top = minus_infinity();
  for (int i = 0; i < call.count; ++i) {
    const float* values = entries + i * call.width;
    const float factor = inverse_rms(values, call.width, call.epsilon);
    const float score = dot_block(values, call.query, call.width) * factor * call.scale;
    top = fmaxf(top, score);
    if (thread_index() != 0) continue;
    scores[i] = score;
    factors[i] = call.averages_normalized != 0 ? factor : 1;
  }
  __syncthreads();
  for (int col = thread_index(); col < call.width; col += thread_count()) {
    float mixed = 0;
    float total = 0;
    for (int i = 0; i < call.count; ++i) {
      const float weight = expf(scores[i] - top);
      total += weight;
      mixed = fmaf(weight * factors[i], entries[i * call.width + col], mixed);
    }
    call.out[block_x()][col] = mixed / total;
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

// The first warp's lanes hold the matrix of Sinkhorn's iteration, padded with zeros to kMaxStreams.
__global__ void __launch_bounds__(kMaxWarps* kLanes, 1) sinkhorn_read(SinkhornCall call) {
  const int width = call.read.width;
  const int count = call.read.count;
  const float* streams = call.read.streams[block_x()];
  const float factor = inverse_rms(streams, count * width, call.norm_epsilon);
  const auto logit = [&](int run, int i) {
    return call.read.logits[block_x()][run * count + i] * factor * call.scales[run] +
           call.shifts[run * count + i];
  };
  float weights[kMaxStreams];
  SLUICE_UNROLL for (int i = 0; i < kMaxStreams; ++i) weights[i] =
      i < count ? sigmoid(logit(0, i)) + call.epsilon : 0;
  for (int col = thread_index(); col < width; col += thread_count()) {
    float sum = 0;
    SLUICE_UNROLL for (int i = 0; i < kMaxStreams; ++i) {
      if (i < count) sum = fmaf(weights[i], streams[i * width + col], sum);
    }
    call.read.single[block_x()][col] = sum;
  }
  if (warp() != 0) return;

  const int from = lane() / kMaxStreams;
  const int to = lane() % kMaxStreams;
  const bool exists = from < count && to < count;
  const float own = exists ? logit(2, from * count + to) : minus_infinity();
  float share = expf(own - max_lanes<1, kMaxStreams>(own));
  share /= sum_lanes<1, kMaxStreams>(share);
  share = exists ? share + call.epsilon : 0;
  for (std::size_t iteration = 0; iteration < call.iterations; ++iteration) {
    if (iteration != 0) share /= sum_lanes<1, kMaxStreams>(share) + call.epsilon;
    share /= sum_lanes<kMaxStreams, kMaxStreams * kMaxStreams>(share) + call.epsilon;
  }
  if (exists) call.mixing[block_x()][(1 + from) * count + to] = share;
  if (lane() < count) call.mixing[block_x()][lane()] = 2 * sigmoid(logit(1, lane()));
}

__global__ void sinkhorn_add(StreamsCall call) {
  const auto col = static_cast<int>(own_column());
  if (col >= call.width) return;
  const float* shares = call.logits[block_x()];
  float* streams = call.streams[block_x()] + col;
  float old[kMaxStreams];
  SLUICE_UNROLL for (int i = 0; i < kMaxStreams; ++i) old[i] = i < call.count ? streams[i * call.width] : 0;
  for (int to = 0; to < call.count; ++to) {
    float sum = call.single[block_x()][col] * shares[to];
    SLUICE_UNROLL for (int from = 0; from < kMaxStreams; ++from) {
      if (from < call.count) sum = fmaf(old[from], shares[(1 + from) * call.count + to], sum);
    }
    streams[to * call.width] = sum;
  }
}

__global__ void blend_message(BlendCall call) {
  const std::size_t col = own_column();
  if (col >= call.message.cols) return;
  float& value = call.message.to[block_x()][col];
  value = fmaf(Arithmetic::tanh(call.gain_logits[block_x()][col]), call.message.from[block_x()][col],
               (1 - Arithmetic::tanh(call.forget_logits[block_x()][col])) * value);
}

}  // namespace

Launch attention_residual_rows(const AttentionResidualCall& call, std::size_t rows) {
  return {entry<attend_to_entries>(),
          {rows},
          threads_for(call.width),
          (kMaxWarps + std::size_t{2} * call.count) * sizeof(float),
          call};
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

Launch sinkhorn_read_rows(const SinkhornCall& call, std::size_t rows) {
  return {entry<sinkhorn_read>(), {rows}, threads_for(call.read.width), kMaxWarps * sizeof(float), call};
}

Launch sinkhorn_add_rows(const StreamsCall& call, std::size_t rows) {
  return {entry<sinkhorn_add>(), {rows, ceil_div(call.width, kRowThreads)}, kRowThreads, 0, call};
}

Launch blend_message_rows(const BlendCall& call, std::size_t rows) {
  return {entry<blend_message>(), {rows, ceil_div(call.message.cols, kRowThreads)}, kRowThreads, 0, call};
}

}  // namespace sluice::cuda
