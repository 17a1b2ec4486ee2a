// Attention over an int8 KV cache, with queries and softmax weights also quantized to 8 bits, so that the
// products run at the rate of byte dot products. Outliers would coarsen a row's scale, so they are kept
// apart: those of keys and values as floats, and those of queries as a second, higher digit.
//
// Where a dot product first sums neighboring products in 16 bits, the queries and the weights are scaled so
// that each pair of neighbors, and not only each code, fits in a byte. Those sums then cannot overflow.
#include "ops/cpu/kernels/byte_rows.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

constexpr float kLargestWeight = 255;
constexpr int kLowDigitBits = kSumsPairsInShorts ? 7 : 8;
// Unless the signed bytes are `bounded` by pairs, the even and the odd ones may have to be multiplied apart.
Ints add_quad_products(Ints sums, Words unsigned_bytes, Words signed_bytes, bool bounded) {
  if (bounded || !kSumsPairsInShorts) return add_byte_products(sums, unsigned_bytes, signed_bytes);
  return add_byte_products(add_byte_products(sums, unsigned_bytes & 0x00FF00FFU, signed_bytes),
                           unsigned_bytes & 0xFF00FF00U, signed_bytes);
}

struct Pieces {
  BytePiece key;  // excludes the value, if that is a prefix of the key
  BytePiece value;
};

Pieces pieces_of(const KvCacheSlot& op, const SpanState& span, std::size_t kv_head, std::size_t position) {
  auto* bytes = op.page(span, position).as<std::uint8_t>() +
                op.place_in_page(kv_head) * head_page_bytes(KvCacheType::kInt8, op.shape);
  const std::size_t key_dim = op.shape.row_width() - op.shape.value_dim;
  return {{key_dim, bytes}, {op.shape.value_dim, bytes + piece_bytes(KvCacheType::kInt8, key_dim)}};
}

// Returns change(values, the head's key scales), in `changed` unless there are no scales.
template <class Change>
const float* rescale(const KvCacheSlot& op, std::size_t kv_head, const float* values,
                     float (&changed)[kMaxInt8Dim], Change change) {
  if (op.key_scales.empty()) return values;
  const float* scales = op.key_scales.row(kv_head % op.key_scales.rows);
  for (std::size_t i = 0, dim = op.shape.key_dim; i < dim; i += kLanes)
    store(change(load_first(values + i, dim - i), load_first(scales + i, dim - i)), changed + i);
  return changed;
}

void append(const KvAppendArgs& op, const SpanState& span, std::size_t token, KvCacheType /*type*/) {
  const AttentionShape& shape = op.shape;
  const std::size_t row = span.first_row + token;
  const std::size_t position = span.position + token;
  for (std::size_t head = 0; head < shape.kv_heads; ++head) {
    const Pieces pieces = pieces_of(op, span, head, position);
    float scaled[kMaxInt8Dim];
    const float* key = rescale(op, head, op.keys.row(row) + head * shape.key_dim, scaled,
                               [](Floats values, Floats scales) { return values / scales; });
    pieces.key.write(position % kPageTokens, key + shape.key_dim - pieces.key.dim);
    pieces.value.write(position % kPageTokens,
                       shape.values_in_keys ? key : op.values.row(row) + head * shape.value_dim);
  }
}

// One piece of a block's queries, which are cut like keys. A code has a low digit of kLowDigitBits, and a
// high one. The code of an inlier is all in its low digit.
struct PackedQueries {
  std::size_t dim;
  float* start;

  std::size_t quads() const { return dim / 4; }
  // These are [index][lane].
  float* scales() const { return start; }
  // What a score's sum must start from, since the cache's codes have 128 added.
  Quad* corrections() const { return reinterpret_cast<Quad*>(start) + kQueryLanes; }
  Quad* low_digits() const { return corrections() + kQueryLanes; }
  Quad* high_digits() const { return low_digits() + quads() * kQueryLanes; }
  float* floats() const { return reinterpret_cast<float*>(high_digits() + quads() * kQueryLanes); }
  // The quads in which any lane has a high digit, and then quads(). The sums are exact, so one lane's high
  // digits change nothing in another.
  Quad* high_quads() const { return reinterpret_cast<Quad*>(floats() + dim * kQueryLanes); }
  float* end() const { return floats() + (dim + 1 + quads() / kQueryLanes) * kQueryLanes; }

  void write(std::size_t lane, const float* values) const {
    constexpr int kBase = 1 << kLowDigitBits;
    const RowQuantizer<kSumsPairsInShorts> rounding(values, dim, 1.0F / kBase);
    scales()[lane] = rounding.scale();
    Ints sums{};
    for (std::size_t i = 0; i < dim; i += kLanes) {
      const Ints codes = rounding.codes(i);
      const Ints high = ((codes + kBase / 2) >> kLowDigitBits) & rounding.are_outliers(i);
      const std::size_t at = i / 4 * kQueryLanes + lane;
      scatter_quads(codes - high * kBase, 0, (dim - i) / 4, low_digits() + at, kQueryLanes);
      if (rounding.has_outliers()) scatter_quads(high, 0, (dim - i) / 4, high_digits() + at, kQueryLanes);
      sums += codes;
    }
    corrections()[lane] = static_cast<Quad>(sum_of(sums)) * -128U;
    for (std::size_t i = 0; i < dim; ++i) floats()[i * kQueryLanes + lane] = values[i];
  }

  void list_high_quads() const {
    Quad* next = high_quads();
    for (Quad quad = 0; quad < quads(); ++quad) {
      const Quad* digits = high_digits() + quad * kQueryLanes;
      if (sum_of((load<Words>(digits) | load<Words>(digits + kLanes)) != 0) != 0) *next++ = quad;
    }
    *next = static_cast<Quad>(quads());
  }
};

struct QueryPieces {
  PackedQueries key;
  PackedQueries value;  // empty unless the value is a prefix of the key
};

QueryPieces query_pieces(const AttentionShape& shape, const float* queries) {
  const PackedQueries key{shape.row_width() - shape.value_dim, const_cast<float*>(queries)};
  return {key, {shape.key_dim - key.dim, key.end()}};
}

// NOLINTNEXTLINE(readability-non-const-parameter): the pieces write through it.
void pack_queries(const QueryBlock& block, float* queries) {
  const QueryPieces pieces = query_pieces(block.op->shape, queries);
  for (const PackedQueries& piece : {pieces.key, pieces.value}) {
    if (block.count < kQueryLanes) std::memset(piece.start, 0, (piece.end() - piece.start) * sizeof(float));
    std::memset(piece.high_digits(), 0, piece.dim * kQueryLanes);
  }
  for (std::size_t lane = 0; lane < block.count; ++lane) {
    float scaled[kMaxInt8Dim];
    const float* query = rescale(*block.op, block.kv_head, lane_row(block, lane, block.op->queries), scaled,
                                 [](Floats values, Floats scales) { return values * scales; });
    pieces.key.write(lane, query + pieces.value.dim);
    pieces.value.write(lane, query);
  }
  pieces.key.list_high_quads();
  pieces.value.list_high_quads();
}

// Adds a page's share to the scores, or sets them if kIsFirst. Meanwhile fetches the codes of `next`.
template <std::size_t kVectors, bool kIsFirst>
void add_scores(const BytePiece& keys, std::size_t rows, const PackedQueries& queries, const BytePiece& next,
                float* scores) {
  constexpr std::size_t kRows = kHeldShortSums / kVectors;
  constexpr std::size_t kSums = kRows * kVectors;
  static_assert(kLineRows % kRows == 0);
  const std::size_t slots = keys.used_slots();
  next.prefetch_rest();
  const auto* ahead = reinterpret_cast<const std::uint8_t*>(next.codes(0));
  for (std::size_t row = 0; row < rows; row += kRows, scores += kRows * kQueryLanes) {
    const Quad* codes = keys.codes(row);
    Ints sums[kSums] = {};
    const auto add_quad = [&](const Quad* digits, std::size_t quad, auto bounded) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
        sums[i] =
            add_quad_products(sums[i], repeat_word(codes + quad * kLineRows + i / kVectors),
                              load<Words>(digits + quad * kQueryLanes + i % kVectors * kLanes), bounded);
      }
    };
    for (const Quad* quad = queries.high_quads(); *quad < keys.quads(); ++quad)
      add_quad(queries.high_digits(), *quad, std::false_type());
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) sums[i] =
        Ints((Words(sums[i]) << kLowDigitBits) + load<Words>(queries.corrections() + i % kVectors * kLanes));
    for (std::size_t quad = 0; quad < keys.quads(); ++quad, ahead += 4 * kRows) {
      __builtin_prefetch(ahead);
      add_quad(queries.low_digits(), quad, std::true_type());
    }

    Floats totals[kSums];
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      const std::size_t lane = i % kVectors * kLanes;
      const Floats scale = load(queries.scales() + lane) * keys.scales()[row + i / kVectors];
      totals[i] = kIsFirst ? to_floats(sums[i]) * scale
                           : fma(to_floats(sums[i]), scale, load(scores + i / kVectors * kQueryLanes + lane));
    }
    for (std::size_t slot = 0; slot < slots; ++slot) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
        const Quad* outlier = keys.outliers(slot) + row + i / kVectors;
        const float* query = queries.floats() + outlier_dim(outlier) * kQueryLanes + i % kVectors * kLanes;
        totals[i] = fma(outlier_value(outlier), load(query), totals[i]);
      }
    }
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i)
        store(totals[i], scores + i / kVectors * kQueryLanes + i % kVectors * kLanes);
  }
}

// Folds the rows' scales into a page's weights for one vector of lanes, and quantizes those weights to quads
// of neighboring positions. Returns the codes' scale.
Floats quantize_softmax_weights(const float* weights, const float* scales, Quad* quads) {
  Floats scaled[kPageTokens];
  for (std::size_t row = 0; row < kPageTokens; ++row) {
    const Floats weight = load(weights + row * kQueryLanes);
    scaled[row] = weight == 0 ? Floats{} : weight * scales[row];  // a row that is not seen may be NaN
  }
  Words largest{};  // as integers, so that a NaN is larger than any number
  for (std::size_t row = 0; row < kPageTokens; row += 2) {
    largest = larger(largest, kSumsPairsInShorts ? Words(scaled[row] + scaled[row + 1])
                                                 : larger(Words(scaled[row]), Words(scaled[row + 1])));
  }
  const auto top = Floats(largest);
  const Floats inverse = top > kNegligible ? kLargestWeight / top : Floats{};
  for (std::size_t quad = 0; quad < kPageQuads; ++quad) {
    Words codes = Words(repeat(kRounder)) * -0x01010101U;  // cancels the rounder's bits
    SLUICE_UNROLL for (std::size_t i = 0; i < 4; ++i) codes +=
        Words(fma(scaled[4 * quad + i], inverse, repeat(kRounder))) << (8 * i);
    store(codes, quads + quad * kQueryLanes);
  }
  return top / kLargestWeight;
}

// Turns each [position][dimension] square of 4 by 4 codes into signed [dimension][position] codes.
template <std::size_t... kByte>
Words transpose_squares(Words codes, std::index_sequence<kByte...> /*bytes*/) {
  using Bytes = std::uint8_t __attribute__((vector_size(sizeof(Words))));
  const auto bytes = Bytes(codes ^ kSignBits);
  return Words(__builtin_shufflevector(bytes, bytes, (kByte / 16 * 16 + kByte % 4 * 4 + kByte / 4 % 4)...));
}

// Adds a page's weighted values to `out`. Meanwhile fetches the codes of `next`.
template <std::size_t kVectors>
void add_values(const BytePiece& values, const float* weights, const BytePiece& next, float* out) {
  constexpr std::size_t kDims = smaller(AttentionShape::kDimUnit, kHeldShortSums / kVectors);
  constexpr std::size_t kSums = kDims * kVectors;
  alignas(64) Quad codes[kPageQuads * kQueryLanes];
  Floats scales[kVectors];
  for (std::size_t v = 0; v < kVectors; ++v)
    scales[v] = quantize_softmax_weights(weights + v * kLanes, values.scales(), codes + v * kLanes);

  next.prefetch_rest();
  const auto* ahead = reinterpret_cast<const std::uint8_t*>(next.codes(0));
  for (std::size_t first = 0; first < values.dim; first += kDims) {
    alignas(64) Quad transposed[kDims / 4][kPageQuads][4];
    SLUICE_UNROLL for (std::size_t line = 0; line < kDims / 4 * kPageLines; ++line, ahead += kLineBytes) {
      __builtin_prefetch(ahead);
      const Quad* from =
          values.codes(line % kPageLines * kLineRows) + (first / 4 + line / kPageLines) * kLineRows;
      SLUICE_UNROLL for (std::size_t i = 0; i < kLineRows; i += kLanes) {
        store(transpose_squares(load<Words>(from + i), std::make_index_sequence<sizeof(Words)>()),
              &transposed[line / kPageLines][(line % kPageLines * kLineRows + i) / 4]);
      }
    }
    // Otherwise the lanes are extracted from registers, and the weights are all loaded before the loop.
    asm volatile("" : "+m"(transposed), "+m"(codes));
    Ints sums[kSums] = {};
    SLUICE_UNROLL for (std::size_t quad = 0; quad < kPageQuads; ++quad) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
        sums[i] = add_byte_products(sums[i], load<Words>(codes + quad * kQueryLanes + i % kVectors * kLanes),
                                    repeat_word(&transposed[i / kVectors / 4][quad][i / kVectors % 4]));
      }
    }
    SLUICE_UNROLL for (std::size_t i = 0; i < kSums; ++i) {
      float* at = out + (first + i / kVectors) * kQueryLanes + i % kVectors * kLanes;
      store(fma(to_floats(sums[i]), scales[i % kVectors], load(at)), at);
    }
  }

  const std::size_t slots = values.used_slots();
  for (std::size_t row = 0; row < kPageTokens; ++row) {
    for (std::size_t slot = 0; slot < slots; ++slot) {
      const Quad* outlier = values.outliers(slot) + row;
      if (*outlier == 0) break;
      SLUICE_UNROLL for (std::size_t lane = 0; lane < kVectors * kLanes; lane += kLanes) {
        float* at = out + outlier_dim(outlier) * kQueryLanes + lane;
        store(fma(outlier_value(outlier), load(weights + row * kQueryLanes + lane), load(at)), at);
      }
    }
  }
}

template <std::size_t kVectors>
void attend_with(const QueryBlock& block, const float* queries, Positions positions, float* scores,
                 float* partial) {
  const bool values_in_keys = block.op->shape.values_in_keys;
  const QueryPieces packed = query_pieces(block.op->shape, queries);
  const auto page = [&](std::size_t at) {
    return pieces_of(*block.op, *block.span, block.kv_head, smaller(positions.start + at, block.last_seen));
  };
  for (std::size_t at = 0; at < positions.count; at += kPageTokens) {
    const std::size_t rows = smaller(kPageTokens, positions.count - at);
    const Pieces pieces = page(at);
    const Pieces next = page(at + kPageTokens);
    float* own = scores + at * kQueryLanes;
    if (values_in_keys) {
      add_scores<kVectors, true>(pieces.value, rows, packed.value, next.value, own);
      if (pieces.key.dim != 0) add_scores<kVectors, false>(pieces.key, rows, packed.key, next.key, own);
    } else {
      const bool is_last = at + kPageTokens >= positions.count;
      add_scores<kVectors, true>(pieces.key, rows, packed.key, is_last ? page(0).value : next.key, own);
    }
  }
  weigh(block, positions, scores, partial);
  std::memset(scores + positions.count * kQueryLanes, 0,
              (round_up(positions.count, kPageTokens) - positions.count) * kQueryLanes * sizeof(float));
  for (std::size_t at = 0; at < positions.count; at += kPageTokens) {
    const Pieces next = page(at + kPageTokens);
    const bool is_last = at + kPageTokens >= positions.count;
    add_values<kVectors>(page(at).value, scores + at * kQueryLanes,
                         is_last && !values_in_keys ? next.key : next.value, partial + kValues);
  }
}

void attend(const QueryBlock& block, const float* queries, std::size_t segment, float* work, float* partial) {
  (block.count > kLanes ? attend_with<2> : attend_with<1>)(block, queries, positions_in(block, segment), work,
                                                           partial);
}

template <std::size_t kRows>
void gather_piece(const GatherPage& page, std::size_t start, std::size_t dim) {
  if (dim == 0) return;
  constexpr std::size_t kBytes = kRows * sizeof(Quad);
  const BytePiece to{dim, page.to + start};
  std::memset(to.outliers(0), 0, outlier_slots(dim) * kPageTokens * sizeof(Quad));
  for (std::size_t i = 0; i < page.count; ++i) {
    const BytePiece from{dim, const_cast<std::uint8_t*>(page.pages[i]) + start};
    const std::size_t row = page.rows[i];
    std::memcpy(to.scales() + i * kRows, from.scales() + row, kBytes);
    const Quad* codes = from.codes(row);
    Quad* copies = to.codes(i * kRows);
    for (std::size_t at = 0; at < to.quads() * kLineRows; at += kLineRows)
      std::memcpy(copies + at, codes + at, kBytes);
    for (std::size_t slot = 0; slot < outlier_slots(dim); ++slot) {
      Quad any = 0;
      SLUICE_UNROLL for (std::size_t r = 0; r < kRows; ++r) any |= to.outliers(slot)[i * kRows + r] =
          from.outliers(slot)[row + r];
      if (any == 0) break;
    }
  }
}

void gather_groups(const GatherPage& page) {
  static_assert(IndexerShape::kMaxGroup == 4);
  const std::size_t rows = page.shape->indexer.group;
  const auto copy = rows == 4 ? gather_piece<4> : rows == 2 ? gather_piece<2> : gather_piece<1>;
  const std::size_t key_dim = page.shape->row_width() - page.shape->value_dim;
  copy(page, 0, key_dim);
  copy(page, piece_bytes(KvCacheType::kInt8, key_dim), page.shape->value_dim);
}

}  // namespace

CacheKernels byte_cache_kernels() { return {append, pack_queries, attend, gather_groups}; }

}  // namespace sluice::cpu::SLUICE_ISA
