// The softmax, which all KV cache types share.
#include "ops/cpu/kernels/attention.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

// Computes exp(x) for x up to 0, to within 2 parts in 10,000, which is finer than 8-bit weights. Like exp(),
// it is exactly 1 at 0, exactly 0 below -87 and NaN for NaN.
Floats coarse_exp(Floats x) {
  constexpr float kLog2E = 1.44269504F;
  constexpr float kBiasedRounder = kRounder + 127;  // its lowest bits become a float's exponent
  const Floats shifted = fma(x, repeat(kLog2E), repeat(kBiasedRounder));
  const Floats rest = fma(x, repeat(kLog2E), kBiasedRounder - shifted);
  Floats series = repeat(0.05501F);
  SLUICE_UNROLL for (const float term : {0.24221F, 0.69328F, 1.0F}) series = fma(series, rest, repeat(term));
  return x < -87.0F ? Floats{} : series * Floats(Words(shifted) << 23);
}

// The lanes share each distance's row of the table, and those of one token add their sums to one position.
void add_relative_bias(const QueryBlock& block, std::size_t lane, Positions positions, float* scores) {
  constexpr std::int32_t kHeldDistances = 8;
  const Tensor table = block.op->bias.table;
  const auto count = static_cast<std::int32_t>(positions.count);
  Ints own{};  // each lane's position within the segment, or after it
  std::int32_t tokens[kLanes];
  std::size_t token_count = 0;
  for (std::size_t i = 0; i < kLanes; ++i) {
    own[i] = static_cast<std::int32_t>(block.queries[smaller(lane + i, block.count - 1)].position -
                                       positions.start);
    bool is_new = true;
    for (std::size_t token = 0; token < token_count; ++token) is_new = is_new && tokens[token] != own[i];
    if (is_new) tokens[token_count++] = own[i];
  }
  const std::int32_t nearest = larger(0, -largest_of(-own) - (count - 1));
  const std::int32_t end = -larger(-static_cast<std::int32_t>(table.rows), -largest_of(own) - 1);
  if (nearest >= end) return;

  // The scores have yet to be scaled.
  Floats states[RelativeBias::kMaxDim];
  for (std::size_t i = 0; i < kLanes; ++i) {
    const float* state = lane_row(block, smaller(lane + i, block.count - 1), block.op->bias.states);
    for (std::size_t d = 0; d < table.cols; ++d) states[d][i] = state[d] / block.op->scale;
  }
  for (std::int32_t first = nearest; first < end; first += kHeldDistances) {
    const float* rows[kHeldDistances];
    SLUICE_UNROLL for (std::int32_t i = 0; i < kHeldDistances; ++i) rows[i] =
        table.row(smaller(first + i, end - 1));
    Floats sums[kHeldDistances] = {};
    for (std::size_t d = 0; d < table.cols; ++d) {
      SLUICE_UNROLL for (std::int32_t i = 0; i < kHeldDistances; ++i) sums[i] =
          fma(repeat(rows[i][d]), states[d], sums[i]);
    }
    for (std::size_t token = 0; token < token_count; ++token) {
      const Ints is_own = own == tokens[token];
      SLUICE_UNROLL for (std::int32_t i = 0; i < kHeldDistances; ++i) {
        const std::int32_t at = tokens[token] - first - i;
        if (at < 0 || at >= count || first + i >= end) continue;
        float* score = scores + at * kQueryLanes + lane;
        store(load(score) + Floats(Ints(sums[i]) & is_own), score);
      }
    }
  }
}

template <Floats (*kExp)(Floats)>
void weigh_lanes(const QueryBlock& block, std::size_t lane, std::size_t start, std::size_t count,
                 float* scores, float* partial) {
  Ints first_seen{};
  Ints last_seen{};
  for (std::size_t i = 0; i < kLanes; ++i) {
    const std::size_t position = block.queries[smaller(lane + i, block.count - 1)].position;
    first_seen[i] = static_cast<std::int32_t>(block.op->shape.first_seen(position) - start);
    last_seen[i] = static_cast<std::int32_t>(position - start);
  }
  // Most segments are seen whole by every lane.
  if (largest_of(first_seen) > 0 || -largest_of(-last_seen) < static_cast<std::int32_t>(count) - 1) {
    for (std::size_t at = 0; at < count; ++at) {
      float* score = scores + at * kQueryLanes + lane;
      const Ints here = repeat(static_cast<std::int32_t>(at));
      store(((here >= first_seen) & (here <= last_seen)) ? load(score) : repeat(-kInfinity), score);
    }
  }
  const float scale = block.op->scale;
  Floats top = repeat(-__FLT_MAX__);  // finite, for a lane that sees nothing here
  for (std::size_t at = 0; at < count; ++at)
    top = larger(top, load(scores + at * kQueryLanes + lane) * scale);
  Floats sum{};
  for (std::size_t at = 0; at < count; ++at) {
    float* score = scores + at * kQueryLanes + lane;
    const Floats weight = kExp(load(score) * scale - top);
    store(weight, score);
    sum += weight;
  }
  store(top, partial + kTop + lane);
  store(sum, partial + kWeight + lane);
  for (std::size_t i = 0; i < block.op->shape.value_dim; ++i)
    store(Floats{}, partial + kValues + i * kQueryLanes + lane);
}

void merge(const QueryBlock& block, ValueRange range, const float* earlier, const float* later,
           float* total) {
  for (std::size_t lane = 0; lane < block.count; lane += kLanes) {
    const Floats top = larger(load(earlier + kTop + lane), load(later + kTop + lane));
    const Floats earlier_share = exp(load(earlier + kTop + lane) - top);
    const Floats later_share = exp(load(later + kTop + lane) - top);
    const auto combine = [&](std::size_t at) {
      store(fma(load(later + at), later_share, load(earlier + at) * earlier_share), total + at);
    };
    store(top, total + kTop + lane);
    combine(kWeight + lane);
    for (std::size_t i = range.first; i < range.end; ++i) combine(kValues + i * kQueryLanes + lane);
  }
}

void write_output(const QueryBlock& block, ValueRange range, const float* total) {
  const AttentionArgs& op = *block.op;
  const bool are_scaled =
      block.cache == KvCacheType::kInt8 && op.shape.values_in_keys && !op.key_scales.empty();
  for (std::size_t lane = 0; lane < block.count; ++lane) {
    float* out = lane_row(block, lane, op.out);
    const float sink =
        op.sinks.empty() ? 0 : exp(repeat(*lane_row(block, lane, op.sinks) - total[kTop + lane]))[0];
    const float factor = 1 / (total[kWeight + lane] + sink);
    for (std::size_t i = range.first; i < range.end; ++i)
      out[i] = total[kValues + i * kQueryLanes + lane] * factor * (are_scaled ? op.key_scales.row(0)[i] : 1);
  }
}

}  // namespace

float* lane_row(const QueryBlock& block, std::size_t lane, Tensor tensor) {
  const Query& query = block.queries[lane];
  return tensor.part(query.head, block.op->shape.heads).row(query.row);
}

Positions positions_in(const QueryBlock& block, std::size_t segment) {
  const std::size_t start = larger(segment * kSegmentTokens, block.first_seen / kPageTokens * kPageTokens);
  return {start, smaller((segment + 1) * kSegmentTokens, block.last_seen + 1) - start};
}

void weigh(const QueryBlock& block, Positions positions, float* scores, float* partial) {
  const auto weigh_vector = block.cache == KvCacheType::kInt8 ? weigh_lanes<coarse_exp> : weigh_lanes<exp>;
  for (std::size_t lane = 0; lane < block.count; lane += kLanes) {
    if (!block.op->bias.table.empty()) add_relative_bias(block, lane, positions, scores);
    weigh_vector(block, lane, positions.start, positions.count, scores, partial);
  }
}

AttentionKernels attention_kernels() {
  return {kQueryLanes, float_cache_kernels(), short_cache_kernels(), byte_cache_kernels(),
          merge,       write_output};
}

}  // namespace sluice::cpu::SLUICE_ISA
