// The single-threaded kernels. The sources in kernels/ are compiled once for each instruction set.
#pragma once

#include "ops/cpu/cache_layout.h"
#include "ops/cpu/layout.h"

namespace sluice::cpu {

// Most cores read memory faster in several streams than in one, so a single token takes up to this many
// tiles side by side.
inline constexpr std::size_t kMaxTiles = 4;
// A single token prefetches this far ahead, in all its streams together.
inline constexpr std::size_t kPrefetchBytes = 3072;

// Whole blocks of columns of one tile of a packed matrix; or, for a panel of one token, of several tiles.
struct Tile {
  Scheme scheme;
  std::size_t cols = 0;
  const std::uint8_t* bytes = nullptr;
  std::size_t count = 1;
  std::size_t stride = 0;                                   // in bytes, between tiles
  std::size_t prefetch_bytes = kPrefetchBytes / kMaxTiles;  // for a single token, in each tile
  // multiply_codes() takes only the columns from this one up to `cols`. Both may lie inside a block.
  std::size_t first_col = 0;
};

// Attention sums over positions in segments of this many, aligned to absolute positions, and merges
// them in order. So the result is the same whichever thread takes a segment.
inline constexpr std::size_t kSegmentTokens = 4 * kPageTokens;
inline constexpr std::size_t kMaxQueryLanes = 32;

// One head of one token.
struct Query {
  std::uint32_t row = 0;  // in the batch
  std::uint32_t head = 0;
  std::uint32_t position = 0;
};

// Queries that read the same rows of the KV cache, one in each vector lane.
struct QueryBlock {
  const AttentionArgs* op = nullptr;
  const SpanState* span = nullptr;  // whose pages are read
  KvCacheType cache = KvCacheType::kF32;
  std::size_t kv_head = 0;
  const Query* queries = nullptr;
  std::size_t count = 0;
  // The range of positions that the block reads.
  std::size_t first_seen = 0;
  std::size_t last_seen = 0;
};

// Whole groups of one KV head's rows, which sparse attention copies into a page of their own.
struct GatherPage {
  const AttentionShape* shape = nullptr;
  KvCacheType cache = KvCacheType::kF32;
  std::size_t count = 0;  // of groups
  // For each group, the head's part of its page, and its first row there.
  const std::uint8_t* pages[kPageTokens] = {};
  std::uint8_t rows[kPageTokens] = {};
  std::uint8_t* to = nullptr;
};

// Neighboring tokens of one span, and the groups [first_group, end_group) that the indexer scores for them.
struct IndexerTile {
  const IndexerArgs* op = nullptr;
  const SpanState* span = nullptr;
  std::size_t first_row = 0;  // in the batch
  std::size_t rows = 0;
  std::size_t first_group = 0;  // a multiple of kScoreUnit
  std::size_t end_group = 0;
  std::int32_t* scores = nullptr;  // [row][group], from group 0 on, as integers that sort as the scores do
  std::size_t stride = 0;
};

// Scores are written and read in runs of up to this many, so their rows are padded.
inline constexpr std::size_t kScoreUnit = 32;

// The size, in floats, of a block's packed queries.
constexpr std::size_t packed_query_floats(const AttentionShape& shape) {
  return 2 * (shape.key_dim + kStripDims) * kMaxQueryLanes;
}
// A partial attention result holds, for each lane, the maximum score, the sum of the softmax weights, and
// then the weighted sum of the values.
inline constexpr std::size_t kPartialHeaderRows = 2;
// The size, in floats, of a partial result.
constexpr std::size_t partial_floats(const AttentionShape& shape) {
  return (kPartialHeaderRows + shape.value_dim) * kMaxQueryLanes;
}
inline constexpr std::size_t kSegmentWorkFloats = kSegmentTokens * kMaxQueryLanes;

// Dimensions [first, end) of the values.
struct ValueRange {
  std::size_t first = 0;
  std::size_t end = 0;
};

// The number of tokens whose inputs the delta rule prepares before it sweeps the state.
inline constexpr std::size_t kDeltaRun = 16;
static_assert(kMaxDrafts <= kDeltaRun);
// The size, in floats, of the delta rule's working memory: a run's queries, keys and decays, and a strip of
// the state for draft tokens to work on.
constexpr std::size_t delta_work_floats(const DeltaShape& shape) {
  return (3 * kDeltaRun + DeltaShape::kDimUnit) * shape.key_dim;
}

// One head of the delta rule, through all of a span's tokens.
struct DeltaHead {
  const DeltaRuleArgs* op = nullptr;
  const SpanState* span = nullptr;
  std::size_t index = 0;
};

struct MatrixKernels {
  // Quantizes `groups` whole groups of activations into blocks that lie `stride` apart.
  void (*quantize)(const float* values, std::size_t groups, Int8Block* blocks, std::size_t stride);
  void (*multiply_codes)(const Tile& tile, Panel<Int8Block> panel, TileSums& sums);
  void (*multiply_floats)(const Tile& tile, Panel<FloatBlock> panel, TileSums& sums);
  // Dequantizes at least these rows of the tile into a tile of plain f32.
  void (*dequantize)(const Tile& tile, std::size_t first_row, std::size_t rows, float* out);
  // Repeats the multiply-adds of multiply_codes(), with nothing to unpack or scale. Returns their number.
  std::size_t (*multiply_bare)(std::size_t rounds);
};

// Products of plain floats, rounded to 16-bit integers. These are null where floats multiply as fast.
struct ShortMatrixKernels {
  // Quantizes one token's activations into blocks that lie `stride` apart.
  void (*quantize)(const float* values, std::size_t count, Int16Block* blocks, std::size_t stride);
  void (*multiply)(const Tile& tile, Panel<Int16Block> panel, TileSums& sums);
};

struct RowKernels {
  void (*rms_norm)(const float* in, const float* weight, std::size_t count, float epsilon, float* out);
  void (*add)(const float* term, std::size_t count, float* sum);
  // sum += factor * term.
  void (*add_scaled)(const float* term, float factor, std::size_t count, float* sum);
  // gate = act(gate, up), for whole tiles.
  void (*activate)(Activation activation, float* gate, const float* up, std::size_t count);
  // values *= sigmoid(logits).
  void (*gate)(const float* logits, std::size_t count, float* values);
  void (*score_experts)(Routing::Score kind, const float* logits, std::size_t count, float* scores);
  // `work` has room for two floats for each entry.
  void (*attention_residual)(const AttentionResidualArgs& op, std::size_t row, float* work);
  // sum += a * b.
  void (*add_product)(const float* a, const float* b, std::size_t count, float* sum);
  // The kernels below compute one row of the Backend's operation of that name.
  void (*silu)(float scale, Tensor values, std::size_t row);
  void (*gelu)(Gelu kind, Tensor values, std::size_t row);
  void (*mix_streams)(Tensor logits, Tensor streams, Tensor out, std::size_t row);
  void (*add_to_streams)(Tensor update, Tensor logits, Tensor streams, std::size_t row);
  void (*match_gate)(const MatchGateArgs& op, std::size_t row);
  void (*layer_norm)(Tensor weight, Tensor bias, float epsilon, Tensor values, std::size_t row);
  void (*clip_heads)(const ClipArgs& op, float position_factor, Tensor heads, std::size_t row);
  void (*soft_cap)(float cap, Tensor values, std::size_t row);
  void (*sinkhorn_read)(const SinkhornArgs& op, std::size_t row);
  void (*sinkhorn_add)(Tensor update, Tensor mixing, Tensor streams, std::size_t row);
  void (*blend_message)(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values,
                        std::size_t row);
  // `taps` has the input of each of the group's positions.
  void (*softmax_pool)(const ConvolutionArgs& op, const float* const* taps, std::size_t row);
};

// The kernels for the KV cache types that share their arithmetic.
struct CacheKernels {
  // Stores the keys and values of one of the span's tokens.
  void (*append)(const KvAppendArgs& op, const SpanState& span, std::size_t token, KvCacheType type);
  void (*pack_queries)(const QueryBlock& block, float* queries);
  void (*attend)(const QueryBlock& block, const float* queries, std::size_t segment, float* work,
                 float* partial);
  // Rows after the last group keep their contents.
  void (*gather)(const GatherPage& page);
};

struct IndexerKernels {
  void (*score)(const IndexerTile& tile);
  // Writes the indices of the `top_k` highest of `count` scores, in ascending order. It may change their
  // padding.
  void (*select)(std::int32_t* scores, std::size_t count, std::size_t top_k, std::uint32_t* out);
};

struct AttentionKernels {
  std::size_t query_lanes;  // the maximum queries in a block; half as many cost half as much
  CacheKernels floats;      // f32
  CacheKernels shorts;      // q16 and q8
  CacheKernels bytes;       // int8
  // Merges two partial results, in order, into `total`, which may be `earlier`.
  void (*merge)(const QueryBlock& block, ValueRange range, const float* earlier, const float* later,
                float* total);
  void (*write_output)(const QueryBlock& block, ValueRange range, const float* total);
};

struct DeltaKernels {
  // Updates `count` of the state's value columns, a multiple of DeltaShape::kDimUnit, and writes their
  // raw outputs. Different columns may run at the same time.
  void (*recur)(const DeltaHead& head, std::size_t first_column, std::size_t count, float* work);
  // Runs after recur() has covered all columns. Normalizes and gates the outputs, and advances the
  // convolution history.
  void (*finish)(const DeltaHead& head);
};

struct Kernels {
  MatrixKernels matrix;
  ShortMatrixKernels short_matrix;
  RowKernels row;
  AttentionKernels attention;
  DeltaKernels delta;
  IndexerKernels indexer;
};

// Each kernels() may be called only on a processor that has its instruction set.
namespace portable {
Kernels kernels();
}
namespace avx2 {
Kernels kernels();
}
namespace avxvnni {
Kernels kernels();
}
namespace avx512bw {
Kernels kernels();
}
namespace avx512 {
Kernels kernels();
}
namespace i8mm {
Kernels kernels();
}
namespace neon {
Kernels kernels();
}

}  // namespace sluice::cpu
