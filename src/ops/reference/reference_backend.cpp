#include "ops/reference/reference_backend.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace sluice {
namespace {

using Vector = std::vector<double>;

Vector read(const float* values, std::size_t count) { return {values, values + count}; }

void write(const Vector& values, float* out) {
  std::transform(values.begin(), values.end(), out, [](double value) { return static_cast<float>(value); });
}

template <class T>
double dot(const Vector& a, const T* b) {
  return std::inner_product(a.begin(), a.end(), b, 0.0);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double silu(double x) { return x * sigmoid(x); }
double softplus(double x) { return x > 20 ? x : std::log1p(std::exp(x)); }
double capped(double x, double cap) { return cap == 0 ? x : cap * std::tanh(x / cap); }

Vector softmax(Vector x) {
  const double top = *std::max_element(x.begin(), x.end());
  double sum = 0;
  for (double& value : x) sum += value = std::exp(value - top);
  for (double& value : x) value /= sum;
  return x;
}

double rms(const Vector& x, double epsilon) {
  return std::sqrt(dot(x, x.data()) / static_cast<double>(x.size()) + epsilon);
}

Vector rms_normalized(Vector x, const float* weight, double epsilon) {
  const double root = rms(x, epsilon);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= weight[i] / root;
  return x;
}

Vector with_length(Vector x, double length) {
  const double root = std::sqrt(dot(x, x.data()) + 1e-6);
  for (double& value : x) value *= length / root;
  return x;
}

Vector multiply(const Matrix& matrix, const Vector& x) {
  Vector y(matrix.rows);
  for (std::size_t row = 0; row < y.size(); ++row)
    y[row] = dot(x, matrix.data.as<float>() + row * matrix.cols);
  return y;
}

Vector multiply(const Mlp& mlp, const Vector& x) {
  Vector hidden = multiply(*mlp.up, x);
  Vector gate = multiply(*mlp.gate, x);
  const auto [gate_cap, up_cap, gate_limit, up_limit] = mlp.activation;
  for (std::size_t i = 0; i < hidden.size(); ++i) {
    if (gate_limit != 0) gate[i] = std::min<double>(gate[i], gate_limit);
    if (up_limit != 0) hidden[i] = std::clamp<double>(hidden[i], -up_limit, up_limit);
    hidden[i] = capped(gate[i], gate_cap) * sigmoid(gate[i]) * capped(hidden[i], up_cap);
  }
  return multiply(*mlp.down, hidden);
}

// Takes the logits of a square matrix, row by row.
Vector doubly_stochastic(const SinkhornArgs& op, std::span<const double> logits, std::size_t side) {
  Vector matrix;
  for (std::size_t i = 0; i < side; ++i) {
    for (const double share : softmax(Vector(&logits[i * side], &logits[i * side] + side)))
      matrix.push_back(share + op.epsilon);
  }
  const auto normalize = [&](auto line_of) {
    Vector sums(side, op.epsilon);
    for (std::size_t i = 0; i < matrix.size(); ++i) sums[line_of(i, side)] += matrix[i];
    for (std::size_t i = 0; i < matrix.size(); ++i) matrix[i] /= sums[line_of(i, side)];
  };
  for (std::size_t iteration = 0; iteration < op.iterations; ++iteration) {
    if (iteration != 0) normalize(std::divides());
    normalize(std::modulus());
  }
  return matrix;
}

// Indices from the highest value to the lowest.
std::vector<std::uint32_t> ranking(const Vector& values) {
  std::vector<std::uint32_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::uint32_t a, std::uint32_t b) { return values[a] > values[b]; });
  return order;
}

void drop_weak_groups(const Routing& routing, Vector& selection_scores) {
  const std::size_t size = selection_scores.size() / routing.groups;
  Vector ratings;
  for (std::size_t first = 0; first < selection_scores.size(); first += size) {
    Vector members(&selection_scores[first], &selection_scores[first] + size);
    std::sort(members.rbegin(), members.rend());
    ratings.push_back(members[0] + members[1]);
  }
  const std::vector<std::uint32_t> order = ranking(ratings);
  for (std::size_t i = routing.top_groups; i < routing.groups; ++i) {
    std::fill_n(&selection_scores[order[i] * size], size, -std::numeric_limits<double>::infinity());
  }
}

// Convolves one head's channels at `row`, and moves them into `history` [conv_size - 1, dim].
Vector convolve(const DeltaRuleArgs::Input& stream, std::size_t row, std::size_t first, std::size_t dim,
                float* history) {
  const std::size_t conv_size = stream.conv_weight.rows;
  std::vector<float> window(history, history + (conv_size - 1) * dim);
  window.insert(window.end(), stream.in.row(row) + first, stream.in.row(row) + first + dim);
  std::copy_n(window.data() + dim, (conv_size - 1) * dim, history);
  Vector y(dim);
  for (std::size_t c = 0; c < dim; ++c) {
    for (std::size_t tap = 0; tap < conv_size; ++tap) {
      y[c] += double{stream.conv_weight.row(tap)[first + c]} * window[tap * dim + c];
    }
    y[c] = silu(y[c]);
  }
  return y;
}

double decay_factor(const DeltaRuleArgs& op, std::size_t row, std::size_t head, std::size_t channel) {
  const DeltaRuleArgs::Decay& decay = op.decay;
  const std::size_t column = decay.in.cols == op.shape.heads ? head : head * op.shape.key_dim + channel;
  const double z = double{decay.in.row(row)[column]} + decay.bias.row(0)[column];
  const double rate = decay.rate.row(0)[head];
  return std::exp(decay.bound == 0 ? rate * softplus(z) : decay.bound * sigmoid(-rate * z));
}

// `state` is this head's: three convolution histories, then the matrix [key, value].
void delta_step(const DeltaRuleArgs& op, std::size_t row, std::size_t head, float* state) {
  const std::size_t keys = op.shape.key_dim;
  const std::size_t values = op.shape.value_dim;
  const std::size_t first_key = op.shape.key_head(head) * keys;
  const std::size_t history = (op.shape.conv_size - 1) * keys;
  const Vector q = with_length(convolve(op.query, row, first_key, keys, state), 1 / std::sqrt(keys));
  const Vector k = with_length(convolve(op.key, row, first_key, keys, state + history), 1);
  const Vector v = convolve(op.value, row, head * values, values, state + 2 * history);
  const double beta = sigmoid(op.beta.row(row)[head]);

  Vector s = read(state + op.shape.history_floats(), keys * values);
  for (std::size_t i = 0; i < keys; ++i) {
    const double decay = decay_factor(op, row, head, i);
    for (std::size_t j = 0; j < values; ++j) s[i * values + j] *= decay;
  }
  Vector out(values);
  for (std::size_t j = 0; j < values; ++j) {
    double recalled = 0;
    for (std::size_t i = 0; i < keys; ++i) recalled += s[i * values + j] * k[i];
    for (std::size_t i = 0; i < keys; ++i) {
      s[i * values + j] += k[i] * beta * (v[j] - recalled);
      out[j] += s[i * values + j] * q[i];
    }
  }
  write(s, state + op.shape.history_floats());
  if (op.output_gate.empty()) return;

  out = rms_normalized(out, op.norm_weight.row(0), op.norm_epsilon);
  const auto activation = op.gate == DeltaRuleArgs::Gate::kSilu ? silu : sigmoid;
  for (std::size_t j = 0; j < values; ++j) out[j] *= activation(op.output_gate.row(row)[head * values + j]);
  write(out, op.out.row(row) + head * values);
}

std::vector<std::size_t> positions_seen(const AttentionArgs& op, std::size_t row, std::size_t position) {
  const IndexerShape& indexer = op.shape.indexer;
  std::vector<std::size_t> seen;
  for (std::size_t at = op.shape.first_seen(position); at <= position; ++at) {
    const std::size_t group = at / indexer.group;
    if (!indexer.selects(position) || group == indexer.complete_groups(position) ||
        std::binary_search(op.selection.row(row), op.selection.row(row) + indexer.top_k, group))
      seen.push_back(at);
  }
  return seen;
}

void attend(const AttentionArgs& op, const SpanState& span, std::size_t token, std::size_t head) {
  const AttentionShape& shape = op.shape;
  const std::size_t row = span.first_row + token;
  const std::size_t kv_head = head / (shape.heads / shape.kv_heads);
  const Vector query = read(op.queries.row(row) + head * shape.key_dim, shape.key_dim);
  const std::vector<std::size_t> seen = positions_seen(op, row, op.last_visible(span.position + token));
  Vector scores;
  const Tensor table = op.bias.table;
  for (const std::size_t at : seen) {
    scores.push_back(op.scale * dot(query, op.float_row(span, kv_head, at)));
    if (const std::size_t distance = span.position + token - at; distance < table.rows)
      scores.back() +=
          dot(read(table.row(distance), table.cols), op.bias.states.row(row) + head * table.cols);
  }
  if (!op.sinks.empty()) scores.push_back(op.sinks.row(row)[head]);
  const Vector weights = softmax(scores);
  Vector out(shape.value_dim);
  for (std::size_t at = 0; at < seen.size(); ++at) {
    const float* value = op.float_row(span, kv_head, seen[at]) + shape.value_start();
    for (std::size_t i = 0; i < out.size(); ++i) out[i] += weights[at] * value[i];
  }
  write(out, op.out.row(row) + head * shape.value_dim);
}

}  // namespace

std::string ReferenceBackend::description() const { return "reference"; }

std::size_t ReferenceBackend::page_bytes(const AttentionShape& shape) const {
  return shape.kv_heads * kPageTokens * shape.row_width() * sizeof(float);
}

std::size_t ReferenceBackend::loaded_bytes(const StoredMatrix& matrix) const {
  return matrix.rows * matrix.cols * sizeof(float);
}

LoadedMatrices ReferenceBackend::load(std::span<const StoredMatrix> matrices, const Progress& progress) {
  LoadedMatrices loaded = lay_out(matrices, allocate(total_bytes(matrices)));
  RowReader reader;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    fill(matrices[i], reader, loaded.matrices[i], 0);
    if (progress) progress(i + 1, matrices.size());
  }
  return loaded;
}

void ReferenceBackend::fill(const StoredMatrix& rows, RowReader& reader, const Matrix& into,
                            std::size_t first_row) const {
  dequantize(into.scheme, reader.read(rows),
             {into.data.as<float>() + first_row * into.cols, rows.rows * rows.cols});
}

void ReferenceBackend::embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) {
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    const float* stored = table.data.as<float>() + tokens[row] * table.cols;
    for (std::size_t i = 0; i < table.cols; ++i) out.row(row)[i] = stored[i] * scale;
  }
}

void ReferenceBackend::rms_norm(Tensor in, Tensor weight, float epsilon, Tensor out) {
  for (std::size_t row = 0; row < in.rows; ++row) {
    for (std::size_t at = 0; at < in.cols; at += weight.cols) {
      write(rms_normalized(read(in.row(row) + at, weight.cols), weight.row(at / weight.cols % weight.rows),
                           epsilon),
            out.row(row) + at);
    }
  }
}

void ReferenceBackend::layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    Vector x = read(values.row(row), values.cols);
    const double mean = std::accumulate(x.begin(), x.end(), 0.0) / static_cast<double>(x.size());
    for (double& value : x) value -= mean;
    x = rms_normalized(x, weight.row(0), epsilon);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += bias.row(0)[i];
    write(x, values.row(row));
  }
}

void ReferenceBackend::clip_heads(const ClipArgs& op, std::span<const Position> positions, Tensor heads) {
  for (std::size_t row = 0; row < heads.rows; ++row) {
    for (std::size_t at = 0; at < heads.cols; at += op.head_dim) {
      Vector x = read(heads.row(row) + at, op.head_dim);
      for (std::size_t i = 0; i < op.scales.cols; ++i) x[i] *= op.scales.row(at / op.head_dim)[i];
      const double shortened = std::min(op.limit / (std::sqrt(dot(x, x.data())) + ClipArgs::kEpsilon), 1.0);
      for (double& value : x) value *= shortened * op.factor_at(positions[row]);
      write(x, heads.row(row) + at);
    }
  }
}

void ReferenceBackend::gelu(Gelu kind, Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    for (float& value : std::span(values.row(row), values.cols)) {
      const double x = value;
      const double odd = kind == Gelu::kErf
                             ? std::erf(x / std::numbers::sqrt2)
                             : std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
      value = static_cast<float>(x * (1 + odd) / 2);
    }
  }
}

void ReferenceBackend::soft_cap(float cap, Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    for (float& value : std::span(values.row(row), values.cols))
      value = static_cast<float>(capped(value, cap));
  }
}

void ReferenceBackend::add(Tensor term, Tensor sum) {
  for (std::size_t row = 0; row < sum.rows; ++row) {
    for (std::size_t i = 0; i < sum.cols; ++i) sum.row(row)[i] += term.row(row)[i];
  }
}

void ReferenceBackend::gate(Tensor logits, Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    for (std::size_t i = 0; i < values.cols; ++i)
      values.row(row)[i] *= static_cast<float>(sigmoid(logits.row(row)[i]));
  }
}

void ReferenceBackend::attention_residual(const AttentionResidualArgs& op) {
  const std::size_t width = op.out.cols;
  for (std::size_t row = 0; row < op.out.rows; ++row) {
    Vector scores;
    Vector roots;
    for (std::size_t at = 0; at < op.entries.cols; at += width) {
      const Vector entry = read(op.entries.row(row) + at, width);
      scores.push_back(op.scale * dot(entry, op.query.row(0)) / roots.emplace_back(rms(entry, op.epsilon)));
    }
    const Vector weights = softmax(scores);
    Vector mixed(width);
    for (std::size_t i = 0; i < op.entries.cols; ++i) {
      mixed[i % width] +=
          weights[i / width] * op.entries.row(row)[i] / (op.averages_normalized ? roots[i / width] : 1);
    }
    write(mixed, op.out.row(row));
  }
}

void ReferenceBackend::silu(float scale, Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    for (float& value : std::span(values.row(row), values.cols))
      value = static_cast<float>(sluice::silu(double{value} * scale));
  }
}

void ReferenceBackend::mix_streams(Tensor logits, Tensor streams, Tensor out) {
  const double share = static_cast<double>(out.cols) / static_cast<double>(streams.cols);
  for (std::size_t row = 0; row < out.rows; ++row) {
    Vector mean(out.cols);
    for (std::size_t i = 0; i < streams.cols; ++i)
      mean[i % out.cols] += share * sigmoid(logits.row(row)[i]) * streams.row(row)[i];
    write(mean, out.row(row));
  }
}

void ReferenceBackend::add_to_streams(Tensor update, Tensor logits, Tensor streams) {
  for (std::size_t row = 0; row < streams.rows; ++row) {
    Vector sums = read(streams.row(row), streams.cols);
    for (std::size_t i = 0; i < streams.cols; ++i) {
      sums[i] += 2 * sigmoid(logits.row(row)[i / update.cols] / static_cast<double>(logits.cols)) *
                 update.row(row)[i % update.cols];
    }
    write(sums, streams.row(row));
  }
}

void ReferenceBackend::sinkhorn_read(const SinkhornArgs& op) {
  const std::size_t width = op.out.cols;
  const std::size_t count = op.streams.cols / width;
  for (std::size_t row = 0; row < op.out.rows; ++row) {
    const Vector streams = read(op.streams.row(row), op.streams.cols);
    const double root = rms(streams, op.norm_epsilon);
    Vector logits = read(op.logits.row(row), op.logits.cols);
    for (std::size_t i = 0; i < logits.size(); ++i)
      logits[i] =
          logits[i] / root * op.scales.row(0)[std::min<std::size_t>(i / count, 2)] + op.shifts.row(0)[i];
    Vector mixed(width);
    for (std::size_t i = 0; i < streams.size(); ++i)
      mixed[i % width] += (sigmoid(logits[i / width]) + op.epsilon) * streams[i];
    write(mixed, op.out.row(row));
    for (std::size_t i = 0; i < count; ++i)
      op.mixing.row(row)[i] = static_cast<float>(2 * sigmoid(logits[count + i]));
    write(doubly_stochastic(op, std::span(logits).subspan(2 * count), count), op.mixing.row(row) + count);
  }
}

void ReferenceBackend::sinkhorn_add(Tensor update, Tensor mixing, Tensor streams) {
  const std::size_t width = update.cols;
  const std::size_t count = streams.cols / width;
  for (std::size_t row = 0; row < streams.rows; ++row) {
    Vector sums(streams.cols);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      sums[i] = double{mixing.row(row)[i / width]} * update.row(row)[i % width];
      for (std::size_t from = 0; from < count; ++from) {
        sums[i] += double{mixing.row(row)[(1 + from) * count + i / width]} *
                   streams.row(row)[from * width + i % width];
      }
    }
    write(sums, streams.row(row));
  }
}

void ReferenceBackend::blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message,
                                     Tensor values) {
  for (std::size_t row = 0; row < values.rows; ++row) {
    Vector x = read(values.row(row), values.cols);
    for (std::size_t i = 0; i < x.size(); ++i) {
      x[i] = (1 - std::tanh(double{forget_logits.row(row)[i]})) * x[i] +
             std::tanh(double{gain_logits.row(row)[i]}) * message.row(row)[i];
    }
    write(x, values.row(row));
  }
}

void ReferenceBackend::match_gate(const MatchGateArgs& op) {
  const std::size_t width = op.value.cols;
  for (std::size_t row = 0; row < op.out.rows; ++row) {
    for (std::size_t at = 0; at < op.out.cols; at += width) {
      const double match =
          dot(read(op.keys.row(row) + at, width), op.queries.row(row) + at) / std::sqrt(width);
      const double root = std::sqrt(std::max<double>(std::abs(match), MatchGateArgs::kLeastMatch));
      Vector value = read(op.value.row(row), width);
      for (double& each : value) each *= sigmoid(match == 0 ? 0 : std::copysign(root, match));
      write(value, op.out.row(row) + at);
    }
  }
}

void ReferenceBackend::matmul(std::span<const MatmulArgs> products) {
  for (const MatmulArgs& product : products) {
    for (std::size_t row = 0; row < product.in.rows; ++row) {
      write(multiply(*product.matrix, read(product.in.row(row), product.in.cols)), product.out.row(row));
    }
  }
}

void ReferenceBackend::mlp(const Mlp& weights, Tensor in, Tensor out) {
  for (std::size_t row = 0; row < in.rows; ++row) {
    write(multiply(weights, read(in.row(row), in.cols)), out.row(row));
  }
}

void ReferenceBackend::route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) {
  for (std::size_t row = 0; row < logits.rows; ++row) {
    Vector scores = read(logits.row(row), logits.cols);
    if (routing.score == Routing::Score::kSoftmax) {
      scores = softmax(scores);
    } else {
      std::transform(scores.begin(), scores.end(), scores.begin(), sigmoid);
    }
    Vector selection_scores = scores;
    for (std::size_t i = 0; i < bias.cols; ++i) selection_scores[i] += bias.row(0)[i];
    if (!std::isfinite(std::accumulate(selection_scores.begin(), selection_scores.end(), 0.0))) {
      scores.assign(scores.size(), std::numeric_limits<double>::quiet_NaN());
      selection_scores.assign(selection_scores.size(), 0);
    }
    if (routing.groups > routing.top_groups) drop_weak_groups(routing, selection_scores);
    std::copy_n(ranking(selection_scores).begin(), routing.top_k, out.experts.row(row));

    Vector weights;
    for (std::size_t i = 0; i < routing.top_k; ++i) weights.push_back(scores[out.experts.row(row)[i]]);
    const double sum = routing.renormalize ? std::accumulate(weights.begin(), weights.end(), 1e-20) : 1;
    for (double& weight : weights) weight *= routing.scale / sum;
    write(weights, out.weights.row(row));
  }
}

void ReferenceBackend::experts(const MoeArgs& op) {
  for (std::size_t row = 0; row < op.in.rows; ++row) {
    const Vector x = read(op.in.row(row), op.in.cols);
    Vector sum(op.out.cols);
    const auto add_expert = [&](const Mlp& expert, double weight) {
      const Vector y = multiply(expert, x);
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += weight * y[i];
    };
    for (std::size_t slot = 0; slot < op.routes.experts.cols; ++slot) {
      const std::size_t index = op.routes.experts.row(row)[slot];
      op.provider->provide({&index, 1}, [&](std::span<const std::size_t> ready) {
        if (!ready.empty()) add_expert(op.provider->weights(index), op.routes.weights.row(row)[slot]);
      });
    }
    if (op.shared != nullptr)
      add_expert(*op.shared, op.shared_gate.empty() ? 1 : sigmoid(*op.shared_gate.row(row)));
    write(sum, op.out.row(row));
  }
}

void ReferenceBackend::delta_rule(const DeltaRuleArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t head = 0; head < op.shape.heads; ++head) {
      float* state = span.recurrent.as<float>() + op.state_offset + head * op.shape.head_floats();
      std::size_t token = 0;
      for (; token < span.committed_rows(); ++token) delta_step(op, span.first_row + token, head, state);
      std::vector<float> copy(state, state + op.shape.head_floats());
      for (; token < span.rows; ++token) delta_step(op, span.first_row + token, head, copy.data());
    }
  }
}

void ReferenceBackend::append_kv(const KvAppendArgs& op, Spans spans) {
  const AttentionShape& shape = op.shape;
  for (const SpanState& span : spans) {
    for (std::size_t token = 0; token < span.rows; ++token) {
      const std::size_t row = span.first_row + token;
      for (std::size_t head = 0; head < shape.kv_heads; ++head) {
        float* cached = op.float_row(span, head, span.position + token);
        std::copy_n(op.keys.row(row) + head * shape.key_dim, shape.key_dim, cached);
        if (shape.values_in_keys) continue;
        std::copy_n(op.values.row(row) + head * shape.value_dim, shape.value_dim, cached + shape.key_dim);
      }
    }
  }
}

void ReferenceBackend::convolve(const ConvolutionArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t token = 0; token < span.rows; ++token) {
      Vector sums(op.in.cols);
      for (std::size_t tap = 0; tap < op.weight.rows; ++tap) {
        const float* in = tap_input(op, span, token, tap);
        const std::size_t heads = op.dynamic_taps.cols / op.weight.rows;
        for (std::size_t i = 0; in != nullptr && i < sums.size(); ++i) {
          const double dynamic =
              heads == 0 ? 0 : dynamic_tap(op, span.first_row + token, i / (sums.size() / heads), tap);
          sums[i] += (op.weight.row(tap)[i] + dynamic) * in[i];
        }
      }
      write(sums, op.out.row(span.first_row + token));
    }
  }
  advance_history(op, spans);
}

void ReferenceBackend::softmax_pool(const ConvolutionArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t token = 0; token < span.rows; ++token) {
      if ((span.position + token + 1) % op.weight.rows != 0) continue;
      for (std::size_t i = 0; i < op.out.cols; ++i) {
        Vector values;
        Vector logits;
        for (std::size_t tap = 0; tap < op.weight.rows; ++tap) {
          const float* in = tap_input(op, span, token, tap);
          values.push_back(in[i]);
          logits.push_back(double{in[op.out.cols + i]} + op.weight.row(tap)[i]);
        }
        op.out.row(span.first_row + token)[i] = static_cast<float>(dot(softmax(logits), values.data()));
      }
    }
  }
  advance_history(op, spans);
}

void ReferenceBackend::select_groups(const IndexerArgs& op, Spans spans) {
  const IndexerShape& shape = op.shape;
  store_group_keys(op, spans);
  if (op.queries.empty()) return;
  for (const SpanState& span : spans) {
    for (std::size_t token = shape.dense_rows(span); token < span.rows; ++token) {
      const std::size_t row = span.first_row + token;
      Vector scores(shape.complete_groups(span.position + token));
      for (std::size_t group = 0; group < scores.size(); ++group) {
        Vector key(shape.dim);
        for (std::size_t i = 0; i < shape.dim; ++i) key[i] = op.key(span, group)[i * shape.page_groups()];
        for (std::size_t head = 0; head < shape.heads; ++head) {
          scores[group] += (op.head_weights.empty() ? 1 : op.head_weights.row(row)[head]) *
                           std::fmax(dot(key, op.queries.row(row) + head * shape.dim), 0);
        }
        if (std::isnan(scores[group])) scores[group] = 0;
      }
      std::sort(op.out.row(row), std::copy_n(ranking(scores).begin(), shape.top_k, op.out.row(row)));
    }
  }
}

void ReferenceBackend::attention(const AttentionArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t token = 0; token < span.rows; ++token) {
      for (std::size_t head = 0; head < op.shape.heads; ++head) attend(op, span, token, head);
    }
  }
}

}  // namespace sluice
