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

// Sets `out` to the weighted sum of `count` runs of `width` values that lie side by side.
void sum_runs(const float* runs, const float* weights, std::size_t count, std::size_t width, float* out) {
  for (std::size_t i = 0; i < width; i += kLanes) {
    Floats sum{};
    for (std::size_t j = 0; j < count; ++j)
      sum = fma(load_first(runs + j * width + i, width - i), repeat(weights[j]), sum);
    store_first(sum, out + i, width - i);
  }
}

void attention_residual(const AttentionResidualArgs& op, std::size_t row, float* work) {
  const std::size_t width = op.out.cols;
  const std::size_t count = op.entries.cols / width;
  float* weights = work;
  float* factors = work + count;
  for (std::size_t j = 0; j < count; ++j) {
    const float* entry = op.entries.row(row) + j * width;
    factors[j] = inverse_rms(entry, width, op.epsilon);
    weights[j] = dot_floats(entry, op.query.row(0), width) * factors[j] * op.scale;
  }
  softmax(weights, count, weights);
  for (std::size_t j = 0; op.averages_normalized && j < count; ++j) weights[j] *= factors[j];
  sum_runs(op.entries.row(row), weights, count, width, op.out.row(row));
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

void layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values, std::size_t row) {
  float* all = values.row(row);
  Floats sums{};
  for (std::size_t i = 0; i < values.cols; i += kLanes) sums += load_first(all + i, values.cols - i);
  const float mean = sum_of(sums) / static_cast<float>(values.cols);
  for (std::size_t i = 0; i < values.cols; i += kLanes)
    store_first(load_first(all + i, values.cols - i) - mean, all + i, values.cols - i);
  rms_norm(all, weight.row(0), values.cols, epsilon, all);
  add(bias.row(0), values.cols, all);
}

void clip_heads(const ClipArgs& op, float position_factor, Tensor heads, std::size_t row) {
  const std::size_t dim = op.head_dim;
  for (std::size_t index = 0; index * dim < heads.cols; ++index) {
    float* head = heads.row(row) + index * dim;
    for (std::size_t i = 0; i < op.scales.cols; i += kLanes) {
      store_first(load_first(head + i, dim - i) * load_first(op.scales.row(index) + i, dim - i), head + i,
                  dim - i);
    }
    const float shortened = op.limit / (__builtin_sqrtf(dot_floats(head, head, dim)) + ClipArgs::kEpsilon);
    const float factor = (shortened > 1 ? 1 : shortened) * position_factor;
    for (std::size_t i = 0; i < dim; i += kLanes)
      store_first(load_first(head + i, dim - i) * factor, head + i, dim - i);
  }
}

void soft_cap(float cap, Tensor values, std::size_t row) {
  float* all = values.row(row);
  for (std::size_t i = 0; i < values.cols; i += kLanes)
    store_first(Arithmetic::capped(load_first(all + i, values.cols - i), cap), all + i, values.cols - i);
}

// Divides each line of a square matrix by its sum. The lines lie `apart`, and their entries `step` apart.
void normalize_lines(float* matrix, std::size_t side, std::size_t apart, std::size_t step, float epsilon) {
  for (float* line = matrix; line != matrix + side * apart; line += apart) {
    float sum = epsilon;
    for (std::size_t i = 0; i < side; ++i) sum += line[i * step];
    for (std::size_t i = 0; i < side; ++i) line[i * step] /= sum;
  }
}

void sinkhorn_read(const SinkhornArgs& op, std::size_t row) {
  const std::size_t count = op.streams.cols / op.out.cols;
  const float factor = inverse_rms(op.streams.row(row), op.streams.cols, op.norm_epsilon);
  const auto logit = [&](std::size_t run, std::size_t i) {
    return op.logits.row(row)[run * count + i] * factor * op.scales.row(0)[run] +
           op.shifts.row(0)[run * count + i];
  };
  float weights[SinkhornArgs::kMaxStreams];
  float* matrix = op.mixing.row(row) + count;
  for (std::size_t i = 0; i < count; ++i) {
    weights[i] = sigmoid(repeat(logit(0, i)))[0] + op.epsilon;
    op.mixing.row(row)[i] = 2 * sigmoid(repeat(logit(1, i)))[0];
    float* line = matrix + i * count;
    for (std::size_t j = 0; j < count; ++j) line[j] = logit(2, i * count + j);
    softmax(line, count, line);
    for (std::size_t j = 0; j < count; ++j) line[j] += op.epsilon;
  }
  for (std::size_t iteration = 0; iteration < op.iterations; ++iteration) {
    if (iteration != 0) normalize_lines(matrix, count, count, 1, op.epsilon);
    normalize_lines(matrix, count, 1, count, op.epsilon);
  }
  sum_runs(op.streams.row(row), weights, count, op.out.cols, op.out.row(row));
}

void sinkhorn_add(Tensor update, Tensor mixing, Tensor streams, std::size_t row) {
  const std::size_t width = update.cols;
  const std::size_t count = streams.cols / width;
  const float* shares = mixing.row(row);
  for (std::size_t i = 0; i < width; i += kLanes) {
    Floats old[SinkhornArgs::kMaxStreams];
    for (std::size_t from = 0; from < count; ++from)
      old[from] = load_first(streams.row(row) + from * width + i, width - i);
    for (std::size_t to = 0; to < count; ++to) {
      Floats sum = load_first(update.row(row) + i, width - i) * shares[to];
      for (std::size_t from = 0; from < count; ++from)
        sum = fma(old[from], repeat(shares[(1 + from) * count + to]), sum);
      store_first(sum, streams.row(row) + to * width + i, width - i);
    }
  }
}

void blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values, std::size_t row) {
  for (std::size_t i = 0; i < values.cols; i += kLanes) {
    const auto from = [&](Tensor tensor) { return load_first(tensor.row(row) + i, values.cols - i); };
    const Floats kept = (1.0F - Arithmetic::tanh(from(forget_logits))) * from(values);
    store_first(fma(Arithmetic::tanh(from(gain_logits)), from(message), kept), values.row(row) + i,
                values.cols - i);
  }
}

void gelu(Gelu kind, Tensor values, std::size_t row) {
  for (std::size_t i = 0; i < values.cols; i += kLanes) {
    float* at = values.row(row) + i;
    store_first(Arithmetic::gelu(kind, load_first(at, values.cols - i)), at, values.cols - i);
  }
}

void softmax_pool(const ConvolutionArgs& op, const float* const* taps, std::size_t row) {
  const std::size_t width = op.out.cols;
  for (std::size_t i = 0; i < width; i += kLanes) {
    const auto logits = [&](std::size_t tap) {
      return load_first(taps[tap] + width + i, width - i) + load_first(op.weight.row(tap) + i, width - i);
    };
    Floats top = logits(0);
    for (std::size_t tap = 1; tap < op.weight.rows; ++tap) top = larger(top, logits(tap));
    Floats sum{};
    Floats total{};
    for (std::size_t tap = 0; tap < op.weight.rows; ++tap) {
      const Floats weight = exp(logits(tap) - top);
      sum = fma(weight, load_first(taps[tap] + i, width - i), sum);
      total += weight;
    }
    store_first(sum / total, op.out.row(row) + i, width - i);
  }
}

RowKernels row_kernels() {
  return {rms_norm,           add,         add_scaled, activate, gate,          score_experts,
          attention_residual, add_product, silu_row,   gelu,     mix_streams,   add_to_streams,
          match_gate,         layer_norm,  clip_heads, soft_cap, sinkhorn_read, sinkhorn_add,
          blend_message,      softmax_pool};
}

}  // namespace

Kernels kernels() {
  return {matrix_kernels(),    short_matrix_kernels(), row_kernels(),
          attention_kernels(), delta_kernels(),        indexer_kernels()};
}

}  // namespace sluice::cpu::SLUICE_ISA
