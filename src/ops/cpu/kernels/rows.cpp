#include "ops/cpu/kernels/parts.h"
#include "ops/cpu/kernels/vector.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

void rms_norm(const float* in, const float* weight, std::size_t count, float epsilon, float* out) {
  const Floats factor = repeat(inverse_rms(in, count, epsilon));
  for (std::size_t i = 0; i < count; i += kLanes) {
    store_first(load_first(in + i, count - i) * factor * load_first(weight + i, count - i), out + i,
                count - i);
  }
}

void add(const float* term, std::size_t count, float* sum) {
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) store(load(sum + i) + load(term + i), sum + i);
  for (; i < count; ++i) sum[i] += term[i];
}

void add_scaled(const float* term, float factor, std::size_t count, float* sum) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    const std::size_t left = count - i;
    store_first(exact_fma(load_first(term + i, left), repeat(factor), load_first(sum + i, left)), sum + i,
                left);
  }
}

void activate(Activation activation, float* gate, const float* up, std::size_t count) {
  for (std::size_t i = 0; i < count; i += kLanes)
    store(Arithmetic::activate(activation, load(gate + i), load(up + i)), gate + i);
}

void gate(const float* logits, std::size_t count, float* values) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    const std::size_t left = count - i;
    store_first(load_first(values + i, left) * sigmoid(load_first(logits + i, left)), values + i, left);
  }
}

void softmax(const float* in, std::size_t count, float* out) {
  float top = in[0];
  for (std::size_t i = 1; i < count; ++i) top = larger(top, in[i]);
  for (std::size_t i = 0; i < count; i += kLanes)
    store_first(exp(load_first(in + i, count - i) - top), out + i, count - i);
  float sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += out[i];
  for (std::size_t i = 0; i < count; i += kLanes)
    store_first(load_first(out + i, count - i) / sum, out + i, count - i);
}

void score_experts(Routing::Score kind, const float* logits, std::size_t count, float* scores) {
  if (kind == Routing::Score::kSoftmax) return softmax(logits, count, scores);
  for (std::size_t i = 0; i < count; i += kLanes)
    store_first(sigmoid(load_first(logits + i, count - i)), scores + i, count - i);
}

void attention_residual(const AttentionResidualArgs& op, std::size_t row, float* weights) {
  const std::size_t width = op.out.cols;
  const std::size_t count = op.entries.cols / width;
  const float* entries = op.entries.row(row);
  for (std::size_t j = 0; j < count; ++j) {
    const float* entry = entries + j * width;
    weights[j] = dot_floats(entry, op.score.row(0), width) * inverse_rms(entry, width, op.epsilon);
  }
  softmax(weights, count, weights);
  float* out = op.out.row(row);
  for (std::size_t i = 0; i < width; i += kLanes) {
    Floats sum{};
    for (std::size_t j = 0; j < count; ++j)
      sum = fma(load_first(entries + j * width + i, width - i), repeat(weights[j]), sum);
    store_first(sum, out + i, width - i);
  }
  rms_norm(out, op.weight.row(0), width, op.epsilon, out);
}

void add_product(const float* a, const float* b, std::size_t count, float* sum) {
  for (std::size_t i = 0; i < count; i += kLanes) {
    const std::size_t left = count - i;
    store_first(fma(load_first(a + i, left), load_first(b + i, left), load_first(sum + i, left)), sum + i,
                left);
  }
}

void silu_row(float scale, Tensor values, std::size_t row) {
  float* all = values.row(row);
  for (std::size_t i = 0; i < values.cols; i += kLanes)
    store_first(silu(load_first(all + i, values.cols - i) * scale), all + i, values.cols - i);
}

void mix_streams(Tensor logits, Tensor streams, Tensor out, std::size_t row) {
  const float share = static_cast<float>(out.cols) / static_cast<float>(streams.cols);
  for (std::size_t i = 0; i < out.cols; i += kLanes) {
    const std::size_t left = out.cols - i;
    Floats sum{};
    for (std::size_t at = i; at < streams.cols; at += out.cols)
      sum =
          fma(load_first(streams.row(row) + at, left), sigmoid(load_first(logits.row(row) + at, left)), sum);
    store_first(sum * share, out.row(row) + i, left);
  }
}

void add_to_streams(Tensor update, Tensor logits, Tensor streams, std::size_t row) {
  for (std::size_t stream = 0; stream < logits.cols; ++stream) {
    const float factor = 2 * sigmoid(repeat(logits.row(row)[stream] / static_cast<float>(logits.cols)))[0];
    add_scaled(update.row(row), factor, update.cols, streams.row(row) + stream * update.cols);
  }
}

void match_gate(const MatchGateArgs& op, std::size_t row) {
  const std::size_t width = op.value.cols;
  for (std::size_t at = 0; at < op.out.cols; at += width) {
    const float match = dot_floats(op.keys.row(row) + at, op.queries.row(row) + at, width) /
                        __builtin_sqrtf(static_cast<float>(width));
    const float root = __builtin_sqrtf(larger(MatchGateArgs::kLeastMatch, __builtin_fabsf(match)));
    const Floats gate = sigmoid(repeat(match == 0 ? 0 : __builtin_copysignf(root, match)));
    for (std::size_t i = 0; i < width; i += kLanes)
      store_first(load_first(op.value.row(row) + i, width - i) * gate, op.out.row(row) + at + i, width - i);
  }
}

RowKernels row_kernels() {
  return {rms_norm,           add,         add_scaled, activate,    gate,           score_experts,
          attention_residual, add_product, silu_row,   mix_streams, add_to_streams, match_gate};
}

}  // namespace

Kernels kernels() {
  return {matrix_kernels(), row_kernels(), attention_kernels(), delta_kernels(), indexer_kernels()};
}

}  // namespace sluice::cpu::SLUICE_ISA
