// Attention over a q16 or q8 KV cache, with queries and softmax weights also quantized to 16 bits. Scales are
// chosen so that no sum of products can overflow 32 bits.
#include "ops/cpu/kernels/attention.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

constexpr float kLargestShort = 127 * 255;
// The maximum Euclidean length of a piece's codes. A dot product is at most the product of two lengths, and
// quantizing to 8 bits adds under 3% to one of them.
constexpr float kMaxPieceNorm = 44000;
// The maximum sum of a lane's quantized weights in one page. Each weight multiplies a code of at most
// kLargestShort.
constexpr float kMaxPageWeightSum = 65000;

constexpr std::size_t kStripVectors = kStripDims / kLanes;
constexpr std::size_t kStripPairs = kStripDims / 2;
constexpr std::size_t kPagePairs = kPageTokens / 2;
constexpr std::size_t kRowUnit = 8;
static_assert(AttentionShape::kDimUnit % kRowUnit == 0);

// Two 16-bit codes.
using Pair = std::uint32_t;
using LaneShorts = std::int16_t __attribute__((vector_size(2 * kLanes)));

// Quantizes a run of values that share one scale.
class RunQuantizer {
 public:
  RunQuantizer(const float* values, std::size_t dim) : values_(values), dim_(dim) {
    const float top = largest_magnitude(0, dim);
    if (!(top < kInfinity && top > kNegligible)) {
      scale_ = top * 0;  // NaN unless finite
      dim_ = 0;
      return;
    }
    Floats squares{};
    for (std::size_t i = 0; i < dim; i += kLanes) {
      const Floats relative = vector_at(i) * (1 / top);
      squares = fma(relative, relative, squares);
    }
    scale_ = top * larger(1 / kLargestShort, __builtin_sqrtf(sum_of(squares)) / kMaxPieceNorm);
    inverse_ = 1 / scale_;
  }

  float scale() const { return scale_; }

  void to_shorts(std::size_t strip, void* codes) const {
    SLUICE_UNROLL for (std::size_t v = 0; v < kStripVectors; ++v) {
      const Ints wide = nearest_ints(vector_at(strip * kStripDims + v * kLanes) * inverse_);
      store(__builtin_convertvector(wide, LaneShorts), static_cast<LaneShorts*>(codes) + v);
    }
  }

  // Returns the codes' factor.
  std::uint8_t to_bytes(std::size_t strip, std::uint8_t* codes) const {
    const float top = largest_magnitude(strip * kStripDims, kStripDims) * inverse_;
    const std::size_t factor = smaller(255, static_cast<std::size_t>(top / 127) + 1);
    const float inverse = inverse_ / static_cast<float>(factor);
    SLUICE_UNROLL for (std::size_t v = 0; v < kStripVectors; ++v) {
      store_int8(nearest_ints(vector_at(strip * kStripDims + v * kLanes) * inverse), codes + v * kLanes);
    }
    return static_cast<std::uint8_t>(factor);
  }

 private:
  Floats vector_at(std::size_t i) const { return i < dim_ ? load_first(values_ + i, dim_ - i) : Floats{}; }

  // Compared as integers, a NaN is larger than any number.
  float largest_magnitude(std::size_t first, std::size_t count) const {
    Ints magnitudes{};
    for (std::size_t i = first; i < first + count; i += kLanes)
      magnitudes = larger(magnitudes, Ints(vector_at(i)) & 0x7FFFFFFF);
    return __builtin_bit_cast(float, largest_of(magnitudes));
  }

  const float* values_;
  std::size_t dim_;
  float scale_ = 0;
  float inverse_ = 0;
};

// One piece of all the rows in a page.
struct Piece {
  KvCacheType type;
  std::size_t dim;
  std::uint8_t* bytes;

  std::size_t strips() const { return ceil_div(dim, kStripDims); }
  float* scales() const { return reinterpret_cast<float*>(bytes); }
  std::uint8_t* strip(std::size_t index) const {
    return bytes + kPageTokens * sizeof(float) + index * strip_bytes(type);
  }

  void write(std::size_t row, const float* values) const {
    if (dim == 0) return;
    const RunQuantizer rounding(values, dim);
    scales()[row] = rounding.scale();
    for (std::size_t i = 0; i < strips(); ++i) {
      if (type == KvCacheType::kQ8) {
        strip(i)[kPageTokens * kStripDims + row] = rounding.to_bytes(i, strip(i) + row * kStripDims);
      } else {
        rounding.to_shorts(i, strip(i) + 2 * row * kStripDims);
      }
    }
  }

  // The 16-bit codes of a strip, in the page or else in `widened`.
  const Pair* read(std::size_t index, Pair* widened) const {
    const std::uint8_t* codes = strip(index);
    if (type == KvCacheType::kQ16) return reinterpret_cast<const Pair*>(codes);
    for (std::size_t row = 0; row < kPageTokens; ++row) {
      const std::int16_t factor = codes[kPageTokens * kStripDims + row];
      SLUICE_UNROLL for (std::size_t i = row * kStripDims; i < (row + 1) * kStripDims; i += 2 * kLanes) {
        store(widen_bytes(codes + i) * factor, widened + i / 2);
      }
    }
    return widened;
  }
};

struct Pieces {
  Piece key;  // excludes the value, if that is a prefix of the key
  Piece value;
};

Pieces pieces_of(const KvCacheSlot& op, const SpanState& span, KvCacheType type, std::size_t kv_head,
                 std::size_t position) {
  auto* bytes = op.page(span, position).as<std::uint8_t>() +
                op.place_in_page(kv_head) * head_page_bytes(type, op.shape);
  const std::size_t key_dim = op.shape.row_width() - op.shape.value_dim;
  return {{type, key_dim, bytes}, {type, op.shape.value_dim, bytes + piece_bytes(type, key_dim)}};
}

void append(const KvAppendArgs& op, const SpanState& span, std::size_t token, KvCacheType type) {
  const AttentionShape& shape = op.shape;
  const std::size_t row = span.first_row + token;
  const std::size_t position = span.position + token;
  for (std::size_t head = 0; head < shape.kv_heads; ++head) {
    const Pieces pieces = pieces_of(op, span, type, head, position);
    const float* key = op.keys.row(row) + head * shape.key_dim;
    pieces.key.write(position % kPageTokens, key + shape.key_dim - pieces.key.dim);
    pieces.value.write(position % kPageTokens,
                       shape.values_in_keys ? key : op.values.row(row) + head * shape.value_dim);
  }
}

// Packed queries are cut like keys. Each piece is a row of scales, then a row for each pair of codes.
constexpr std::size_t packed_rows(std::size_t dim) { return 1 + ceil_div(dim, kStripDims) * kStripPairs; }

void pack_piece(const float* values, std::size_t dim, float* lane) {
  const RunQuantizer rounding(values, dim);
  *lane = rounding.scale();
  for (std::size_t strip = 0; strip * kStripDims < dim; ++strip) {
    Pair pairs[kStripPairs];
    rounding.to_shorts(strip, pairs);
    SLUICE_UNROLL for (const Pair pair : pairs) store(pair, lane += kQueryLanes);
  }
}

void pack_queries(const QueryBlock& block, float* queries) {
  const AttentionShape& shape = block.op->shape;
  const std::size_t own = shape.row_width() - shape.value_dim;
  const std::size_t shared = shape.key_dim - own;
  if (block.count < kQueryLanes)
    std::memset(queries, 0, (packed_rows(own) + packed_rows(shared)) * kQueryLanes * sizeof(float));
  for (std::size_t lane = 0; lane < block.count; ++lane) {
    const float* query = lane_row(block, lane, block.op->queries);
    pack_piece(query + shared, own, queries + lane);
    pack_piece(query, shared, queries + packed_rows(own) * kQueryLanes + lane);
  }
}

// For each of `rows` rows and each vector of lanes, calls take(index in a [row][lane] array, the sum over
// d < kDepth of scalars[row][d] . vectors[d]). Meanwhile fetches the strip at `next`.
template <std::size_t kVectors, std::size_t kDepth, std::size_t kRowStride, std::size_t kDepthStride,
          class Take>
[[gnu::always_inline]] inline void multiply(const Pair* scalars, std::size_t rows, const Pair* vectors,
                                            const std::uint8_t* next, Take take) {
  constexpr std::size_t kRows = smaller(kRowUnit, kHeldShortSums / kVectors);
  for (std::size_t row = 0; row < rows; row += kRows, scalars += kRows * kRowStride) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kRows * kDepth * sizeof(Pair); i += 64, next += 64)
        __builtin_prefetch(next);
    asm volatile("" : "+r"(vectors));  // otherwise they are all loaded before the loop, and spilled
    ShortSums sums[kRows * kVectors] = {};
    SLUICE_UNROLL for (std::size_t d = 0; d < kDepth; ++d) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kRows * kVectors; ++i) {
        sums[i] = add_short_products(
            sums[i], load<Pair>(scalars + i / kVectors * kRowStride + d * kDepthStride) - Words{},
            load<Words>(vectors + d * kQueryLanes + i % kVectors * kLanes));
      }
    }
    SLUICE_UNROLL for (std::size_t i = 0; i < kRows * kVectors; ++i) {
      take((row + i / kVectors) * kQueryLanes + i % kVectors * kLanes, total_of(sums[i]));
    }
  }
}

template <std::size_t kVectors>
void add_scores(const Piece& keys, std::size_t rows, const float* queries, float* scores) {
  if (keys.dim == 0) return;
  alignas(64) Pair widened[kPageTokens * kStripPairs];
  alignas(64) std::int32_t sums[kPageTokens * kQueryLanes] = {};
  for (std::size_t strip = 0; strip < keys.strips(); ++strip) {
    multiply<kVectors, kStripPairs, kStripPairs, 1>(
        keys.read(strip, widened), rows,
        reinterpret_cast<const Pair*>(queries) + (1 + strip * kStripPairs) * kQueryLanes,
        keys.strip(strip + 1),
        [&](std::size_t at, Ints sum) { store(load<Ints>(sums + at) + sum, sums + at); });
  }
  for (std::size_t row = 0; row < rows; ++row) {
    SLUICE_UNROLL for (std::size_t lane = 0; lane < kVectors * kLanes; lane += kLanes) {
      const std::size_t at = row * kQueryLanes + lane;
      const Floats scale = load(queries + lane) * keys.scales()[row];
      store(fma(to_floats(load<Ints>(sums + at)), scale, load(scores + at)), scores + at);
    }
  }
}

// Folds the rows' scales into the weights of one vector of lanes, and quantizes those weights to pairs of
// codes for neighboring positions. Returns the codes' scale.
Floats quantize_softmax_weights(float* weights, const float* scales, std::size_t rows, Pair* pairs) {
  Floats top{};
  Floats sum{};
  for (std::size_t row = 0; row < rows; ++row) {
    const Floats weight = load(weights + row * kQueryLanes);
    const Floats scaled = weight == 0 ? weight : weight * scales[row];  // a row that is not seen may be NaN
    store(scaled, weights + row * kQueryLanes);
    top = larger(top, scaled);
    sum += scaled;
  }
  const Floats scale = larger(top / kLargestShort, sum / kMaxPageWeightSum);  // NaN if the sum is
  const Words usable = Words((scale > kNegligible) & (scale < kInfinity)) & 0xFFFFU;
  const Floats inverse = 1 / scale;
  const auto code = [&](std::size_t row) {
    return row < rows ? Words(nearest_ints(load(weights + row * kQueryLanes) * inverse)) & usable : Words{};
  };
  for (std::size_t row = 0; row < kPageTokens; row += 2)
    store(code(row) | code(row + 1) << 16, pairs + row / 2 * kQueryLanes);
  return scale;
}

template <std::size_t kFirst, std::size_t... kIndex>
Shorts interleave(Shorts a, Shorts b, std::index_sequence<kIndex...> /*indices*/) {
  return __builtin_shufflevector(a, b, (kFirst + kIndex / 2 + kIndex % 2 * 2 * kLanes)...);
}

// [position][dimension] to [position / 2][dimension][position % 2].
void pair_positions(const Pair* strip, Pair* __restrict out) {
  constexpr std::make_index_sequence<2 * kLanes> kIndices;
  for (std::size_t pair = 0; pair < kPagePairs; ++pair, strip += 2 * kStripPairs) {
    SLUICE_UNROLL for (std::size_t i = 0; i < kStripPairs; i += kLanes, out += 2 * kLanes) {
      const auto first = load<Shorts>(strip + i);
      const auto second = load<Shorts>(strip + kStripPairs + i);
      store(interleave<0>(first, second, kIndices), out);
      store(interleave<kLanes>(first, second, kIndices), out + kLanes);
    }
  }
}

template <std::size_t kVectors>
void add_values(const Piece& values, std::size_t rows, float* weights, float* out) {
  alignas(64) Pair codes[kPagePairs * kQueryLanes];
  Floats scales[kVectors];
  for (std::size_t v = 0; v < kVectors; ++v)
    scales[v] = quantize_softmax_weights(weights + v * kLanes, values.scales(), rows, codes + v * kLanes);

  alignas(64) Pair widened[kPageTokens * kStripPairs];
  alignas(64) Pair paired[kPagePairs * kStripDims];
  for (std::size_t strip = 0; strip < values.strips(); ++strip, out += kStripDims * kQueryLanes) {
    pair_positions(values.read(strip, widened), paired);
    multiply<kVectors, kPagePairs, 1, kStripDims>(
        paired, smaller(kStripDims, values.dim - strip * kStripDims), codes, values.strip(strip + 1),
        [&](std::size_t at, Ints sum) {
          store(fma(to_floats(sum), scales[at % kQueryLanes / kLanes], load(out + at)), out + at);
        });
  }
}

template <std::size_t kVectors>
void attend_with(const QueryBlock& block, const float* queries, Positions positions, float* scores,
                 float* partial) {
  const auto page = [&](std::size_t at) {
    return pieces_of(*block.op, *block.span, block.cache, block.kv_head, positions.start + at);
  };
  std::memset(scores, 0, round_up(positions.count, kRowUnit) * kQueryLanes * sizeof(float));
  for (std::size_t at = 0; at < positions.count; at += kPageTokens) {
    const std::size_t rows = round_up(smaller(kPageTokens, positions.count - at), kRowUnit);
    const Pieces pieces = page(at);
    add_scores<kVectors>(pieces.key, rows, queries, scores + at * kQueryLanes);
    if (!block.op->shape.values_in_keys) continue;
    add_scores<kVectors>(pieces.value, rows, queries + packed_rows(pieces.key.dim) * kQueryLanes,
                         scores + at * kQueryLanes);
  }
  weigh(block, positions, scores, partial);
  for (std::size_t at = 0; at < positions.count; at += kPageTokens) {
    add_values<kVectors>(page(at).value, smaller(kPageTokens, positions.count - at),
                         scores + at * kQueryLanes, partial + kValues);
  }
}

void attend(const QueryBlock& block, const float* queries, std::size_t segment, float* work, float* partial) {
  (block.count > kLanes ? attend_with<2> : attend_with<1>)(block, queries, positions_in(block, segment), work,
                                                           partial);
}

// A page is a series of arrays, each with an entry for every row.
void gather_groups(const GatherPage& page) {
  const std::size_t rows = page.shape->indexer.group;
  std::size_t start = 0;
  const auto copy_array = [&](std::size_t entry_bytes) {
    for (std::size_t i = 0; i < page.count; ++i)
      std::memcpy(page.to + start + i * rows * entry_bytes,
                  page.pages[i] + start + page.rows[i] * entry_bytes, rows * entry_bytes);
    start += kPageTokens * entry_bytes;
  };
  for (const std::size_t dim : {page.shape->row_width() - page.shape->value_dim, page.shape->value_dim}) {
    if (dim != 0) copy_array(sizeof(float));
    for (std::size_t first = 0; first < dim; first += kStripDims) {
      copy_array(page.cache == KvCacheType::kQ8 ? kStripDims : 2 * kStripDims);
      if (page.cache == KvCacheType::kQ8) copy_array(1);
    }
  }
}

}  // namespace

CacheKernels short_cache_kernels() { return {append, pack_queries, attend, gather_groups}; }

}  // namespace sluice::cpu::SLUICE_ISA
