// Attention over an f32 KV cache.
#include "ops/cpu/kernels/attention.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

constexpr std::size_t kHeldRows = kRegisters / 4;
static_assert(AttentionShape::kDimUnit % kHeldRows == 0);

// Moves non-finite numbers from a row's value to its key, whose score is masked. A token that does not see a
// row still multiplies its value by 0, and a bad draft token must not harm the tokens before it.
void confine_non_finite(const AttentionShape& shape, float* row) {
  float* value = row + shape.value_start();
  Floats zeros{};
  for (std::size_t i = 0; i < shape.value_dim; i += kLanes)
    zeros += load_first(value + i, shape.value_dim - i) * 0;
  if (sum_of(zeros) == 0) return;
  std::memset(value, 0, shape.value_dim * sizeof(float));
  row[shape.key_dim - 1] = __builtin_nanf("");
}

void append(const KvAppendArgs& op, const SpanState& span, std::size_t token, KvCacheType /*type*/) {
  const AttentionShape& shape = op.shape;
  const std::size_t row = span.first_row + token;
  for (std::size_t head = 0; head < shape.kv_heads; ++head) {
    float* cached = op.float_row(span, head, span.position + token);
    std::memcpy(cached, op.keys.row(row) + head * shape.key_dim, shape.key_dim * sizeof(float));
    if (!shape.values_in_keys) {
      std::memcpy(cached + shape.key_dim, op.values.row(row) + head * shape.value_dim,
                  shape.value_dim * sizeof(float));
    }
    confine_non_finite(shape, cached);
  }
}

void pack_queries(const QueryBlock& block, float* queries) {
  const std::size_t dim = block.op->shape.key_dim;
  if (block.count < kQueryLanes) std::memset(queries, 0, dim * kQueryLanes * sizeof(float));
  for (std::size_t lane = 0; lane < block.count; ++lane) {
    const float* query = lane_row(block, lane, block.op->queries);
    for (std::size_t i = 0; i < dim; ++i) queries[i * kQueryLanes + lane] = query[i];
  }
}

// Scalars [row][depth], with any strides.
struct Scalars {
  const float* data;
  std::size_t row_stride;
  std::size_t depth_stride;
};

// out[row] += the sum over d < depth of scalars[row][d] * vectors[d], in order. `rows` is rounded up
// to a multiple of kHeldRows.
template <std::size_t kVectors>
void accumulate(Scalars scalars, std::size_t rows, const float* vectors, std::size_t depth, float* out) {
  for (std::size_t row = 0; row < rows; row += kHeldRows, out += kHeldRows * kQueryLanes) {
    Floats sums[kHeldRows * kVectors];
    SLUICE_UNROLL for (std::size_t i = 0; i < kHeldRows * kVectors; ++i) {
      sums[i] = load(out + i / kVectors * kQueryLanes + i % kVectors * kLanes);
    }
    const float* column = scalars.data + row * scalars.row_stride;
    for (std::size_t d = 0; d < depth; ++d, column += scalars.depth_stride) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kHeldRows * kVectors; ++i) {
        const Floats vector = load(vectors + d * kQueryLanes + i % kVectors * kLanes);
        sums[i] = fma(repeat(column[i / kVectors * scalars.row_stride]), vector, sums[i]);
      }
    }
    SLUICE_UNROLL for (std::size_t i = 0; i < kHeldRows * kVectors; ++i) {
      store(sums[i], out + i / kVectors * kQueryLanes + i % kVectors * kLanes);
    }
  }
}

void attend(const QueryBlock& block, const float* queries, std::size_t segment, float* scores,
            float* partial) {
  const AttentionShape& shape = block.op->shape;
  const auto add_products = block.count > kLanes ? accumulate<2> : accumulate<1>;
  const auto [start, count] = positions_in(block, segment);

  std::memset(scores, 0, round_up(count, kHeldRows) * kQueryLanes * sizeof(float));
  for (std::size_t at = 0; at < count; at += kPageTokens) {
    add_products({block.op->float_row(*block.span, block.kv_head, start + at), shape.row_width(), 1},
                 smaller(kPageTokens, count - at), queries, shape.key_dim, scores + at * kQueryLanes);
  }
  weigh(block, {start, count}, scores, partial);
  for (std::size_t at = 0; at < count; at += kPageTokens) {
    const float* values = block.op->float_row(*block.span, block.kv_head, start + at) + shape.value_start();
    add_products({values, 1, shape.row_width()}, shape.value_dim, scores + at * kQueryLanes,
                 smaller(kPageTokens, count - at), partial + kValues);
  }
}

void gather_groups(const GatherPage& page) {
  const std::size_t row_bytes = page.shape->row_width() * sizeof(float);
  const std::size_t bytes = page.shape->indexer.group * row_bytes;
  for (std::size_t i = 0; i < page.count; ++i)
    std::memcpy(page.to + i * bytes, page.pages[i] + page.rows[i] * row_bytes, bytes);
}

}  // namespace

CacheKernels float_cache_kernels() { return {append, pack_queries, attend, gather_groups}; }

}  // namespace sluice::cpu::SLUICE_ISA
