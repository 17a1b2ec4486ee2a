// The kernels' arguments. Every pointer is a device pointer. Whatever differs between two decode steps lies
// behind a pointer, so that the launches themselves repeat.
#pragma once

#include "base/token.h"
#include "ops/arithmetic.h"
#include "ops/cuda/launch.h"
#include "ops/cuda/layout.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace sluice::cuda {

// A tensor without its size. `data` is null if the tensor is empty.
struct Rows {
  Rows() = default;
  constexpr Rows(float* first, std::size_t apart) : data(first), stride(apart) {}
  template <class T>
  Rows(View<T> view) : Rows(view.empty() ? nullptr : view.data.template as<float>(), view.stride) {}

  constexpr float* operator[](std::size_t row) const { return data + row * stride; }

  float* data = nullptr;
  std::size_t stride = 0;
};

// ---- kernels/rows.cu

struct ElementwiseCall {
  Rows from;
  Rows to;
  std::size_t cols;
};
Launch add_rows(const ElementwiseCall& pairing, std::size_t rows);
Launch gate_rows(const ElementwiseCall& pairing, std::size_t rows);

struct ActivationCall {
  Rows values;
  int cols;
  float scale;  // or the cap
};
Launch silu_rows(const ActivationCall& call, std::size_t rows);
Launch gelu_rows(Gelu kind, const ActivationCall& call, std::size_t rows);
Launch soft_cap_rows(const ActivationCall& call, std::size_t rows);

struct MatchGateCall {
  Rows keys;
  Rows queries;
  Rows value;
  Rows out;
  std::size_t width;
};
Launch match_gate_rows(const MatchGateCall& call, std::size_t rows, std::size_t streams);

struct ConvolvedSpan {
  float* history;
  int first_row;
  int end_row;
  std::size_t position;
};

struct ConvolutionCall {
  Rows in;
  Rows weight;
  Rows out;
  const ConvolvedSpan* spans;
  int cols;
  int taps;
  int dilation;
  int history_rows;
  Rows dynamic_taps;
  int head_dim;  // the channels that share a dynamic tap
  float dynamic_scale;
};
// In both, the second launch advances the histories.
std::array<Launch, 2> convolve_rows(const ConvolutionCall& call, std::size_t rows);
std::array<Launch, 2> softmax_pool_rows(const ConvolutionCall& call, std::size_t rows);

// Describes a copy of several runs of `cols` columns in each row.
struct Copy {
  Rows from;
  Rows to;
  std::size_t cols;
  std::size_t from_step = 0;
  std::size_t to_step = 0;
};
Launch copy_rows(const Copy* staged, std::size_t rows, std::size_t cols, std::size_t parts);

// Copies each row of `from` to the row of `to` that its entry in `places` names.
struct ScatterCall {
  ElementwiseCall rows;
  const int* places;
};
Launch scatter_rows(const ScatterCall& call, std::size_t rows);

struct NormCall {
  Rows in;
  Rows out;
  const float* weight;
  int width;
  float epsilon;
  std::size_t weight_rows = 1;  // which the runs take in turn
  std::size_t weight_stride = 0;
};
Launch normalize(const NormCall& call, std::size_t rows, std::size_t runs);

struct LayerNormCall {
  NormCall norm;  // in place
  const float* bias;
};
Launch layer_norm_rows(const LayerNormCall& call, std::size_t rows);

struct ClipCall {
  Rows heads;
  Rows scales;
  const float* position_factors;  // by row; or null, for 1
  int head_dim;
  float limit;
};
Launch clip_head_rows(const ClipCall& call, std::size_t rows, std::size_t heads);

// Sets each row's flag to 1 if the row holds a NaN or an infinity, and to 0 otherwise.
Launch flag_non_finite(Rows values, std::size_t rows, std::size_t cols, std::uint8_t* flags);

// Token t is in bucket t % kLogitBuckets, so that neighbors such as the digits are in different ones.
inline constexpr int kLogitBuckets = 256;
inline constexpr int kBucketLogits = 6;

struct TopLogitsCall {
  Rows logits;
  std::size_t cols;
  const float* temperatures;  // by row
  // [row][bucket][kBucketLogits]: each bucket's largest logits in descending order, and then minus
  // infinity. A value that is not finite counts as the largest, and is written as NaN.
  Logit* largest;
  // [row][bucket]: the sum of exp((logit - the last of those) / temperature) over the bucket's other logits.
  // A row whose temperature is 0 gets none.
  float* sums;
};
Launch find_top_logits(const TopLogitsCall& call, std::size_t rows);

struct RopeCall {
  Rows heads;
  const Position* positions;
  Rows frequencies;
  std::size_t axes;  // the rows of `frequencies`
  int pairs;
  int gap;  // between a pair's two entries
  int head_dim;
  int head_count;
  float attention_factor;
  int pair_step;  // between pairs
};
Launch apply_rope(const RopeCall& call, std::size_t rows);

// ---- kernels/residuals.cu

struct AttentionResidualCall {
  Rows entries;
  const float* query;
  Rows out;
  int width;
  int count;
  float epsilon;
  float scale;
  std::size_t averages_normalized;
};
Launch attention_residual_rows(const AttentionResidualCall& call, std::size_t rows);

struct StreamsCall {
  Rows streams;
  Rows logits;
  Rows single;  // as wide as one stream
  int width;
  int count;
};
Launch mix_stream_rows(const StreamsCall& call, std::size_t rows);
Launch add_to_stream_rows(const StreamsCall& call, std::size_t rows);
// `logits` has SinkhornArgs::mixing.
Launch sinkhorn_add_rows(const StreamsCall& call, std::size_t rows);

struct SinkhornCall {
  StreamsCall read;
  Rows mixing;
  const float* shifts;
  const float* scales;
  std::size_t iterations;
  float epsilon;
  float norm_epsilon;
};
Launch sinkhorn_read_rows(const SinkhornCall& call, std::size_t rows);

struct BlendCall {
  Rows forget_logits;
  Rows gain_logits;
  ElementwiseCall message;
};
Launch blend_message_rows(const BlendCall& call, std::size_t rows);

// ---- kernels/matrix.cu

// One matmul for some tokens. If `up` is present, it is the gate and up matmuls followed by the activation.
struct Task {
  Weights matrix;
  Weights up;
  Rows in;
  Rows out;
  const int* in_rows;  // the tokens' rows; or null, for 0, 1, 2, ...
  const int* out_rows;
  Activation activation;
  int tokens;
  int is_exact;
};

// The number of tokens that one thread block takes, which selects one of two kernels with bit-identical
// results. In the kFew kernel each warp has one slice of a strip, and is bound by reading the weights. In the
// kMany kernel each warp has a whole strip, and all warps share the input.
enum class Panel { kFew = 8, kMany = 32 };
inline constexpr int kMatrixWarps = arithmetic::kMaxSlices;

constexpr int strips_per_block(Panel panel, const Weights& matrix, const Weights& up) {
  const int slices = panel == Panel::kMany ? 1 : matrix.slices > up.slices ? matrix.slices : up.slices;
  return slices > 4 ? 1 : slices > 2 ? 2 : slices > 1 ? 4 : kMatrixWarps;
}

// Returns how many thread blocks a task needs for one panel of tokens.
constexpr std::size_t blocks_for(Panel panel, const Weights& matrix, const Weights& up = {}) {
  return ceil_div(matrix.strips(), strips_per_block(panel, matrix, up));
}

Launch multiply(Panel panel, const Task* tasks, std::size_t count, std::size_t max_blocks,
                std::size_t max_tokens);

struct EmbedCall {
  Weights table;
  const int* tokens;
  Rows out;
  double scale;
};
Launch embed_tokens(const EmbedCall& call, std::size_t rows);

// ---- kernels/experts.cu

inline constexpr std::size_t kMaxExperts = 4096;

struct RouteCall {
  Rows logits;
  const float* bias;
  Rows experts;
  Rows weights;
  int count;
  int top_k;
  int groups;
  int top_groups;
  float scale;
  std::uint16_t is_softmax;
  std::uint16_t renormalizes;
};
Launch route_tokens(const RouteCall& call, std::size_t rows);

struct ExpertWeights {
  Weights gate, up, down;
  Activation activation;

  constexpr std::size_t bytes() const { return gate.bytes() + up.bytes() + down.bytes(); }
};

// Where on the GPU an offloaded expert's three matrices lie, if anywhere.
struct ExpertCopy {
  const std::uint8_t* data = nullptr;
  std::size_t wave = 0;  // 0 in the expert cache
};

// The arguments of plan_experts(), which sorts the routes by expert and writes the tasks of the experts' two
// steps (gate and up, then down). Each task has at most one panel of tokens. The shared expert's tasks come
// first, and unused tasks have no tokens.
struct PlanCall {
  const ExpertWeights* table;
  // If there are `copies`, only the experts that have one of this `wave` get tasks.
  const ExpertCopy* copies;
  std::size_t wave;
  ExpertWeights shared;
  Rows routes;  // or none, if there is only one expert
  Rows in;
  Rows middle;   // a row for each route
  Rows outputs;  // a row for each route, in the order of the routes
  Rows shared_middle;
  Rows shared_outputs;
  int* in_rows;
  int* out_rows;
  Task* first_steps;
  Task* second_steps;
  int tasks;
  int experts;
  int tokens;
  int top_k;
  int panel;
  int is_exact;
};
Launch plan_experts(const PlanCall& call);

struct SumCall {
  Rows outputs;  // top_k rows for each token
  Rows weights;
  Rows shared;  // or none
  Rows shared_gate;
  Rows out;
  int top_k;
  int width;
};
Launch sum_experts(const SumCall& call, std::size_t rows);

// ---- kernels/delta.cu

inline constexpr std::size_t kMaxDeltaDim = 128;

struct DeltaSpan {
  float* state;  // this layer's state in the sequence's slot
  int first_row;
  int rows;
  int committed_rows;
  int first_step;  // the span's first index in one head's steps
};

struct DeltaCall {
  struct Input {
    Rows in;
    Rows conv_weight;
  };

  Input query, key, value;
  Rows decay;
  const float* decay_bias;
  const float* decay_rate;
  Rows beta;
  Rows output_gate;
  const float* norm_weight;
  Rows out;
  const DeltaSpan* spans;
  float* steps;  // [head][step][step_floats()], for long spans
  int step_count;
  int heads;
  int key_heads;
  int key_dim;
  int value_dim;
  int conv_size;
  float decay_bound;
  float norm_epsilon;
  int decays_by_head;
  std::uint16_t is_tiled;
  std::uint16_t gates_by_silu;

  // The size, in floats, of one token's input to the recurrence: its query, key, decay, value and beta.
  constexpr int step_floats() const { return 3 * key_dim + value_dim + 4; }
};

// Runs the whole delta rule in one launch, with a thread block for each head of a span.
Launch delta_fused(const DeltaCall& call, std::size_t spans);
// Computes the same bits as delta_fused() in three launches, of which only the second goes token by token.
std::array<Launch, 3> delta_in_phases(const DeltaCall& call, std::size_t spans, std::size_t longest);

// ---- kernels/attention.cu

inline constexpr std::size_t kMaxKeyDim = 576;
inline constexpr std::size_t kMaxValueDim = 512;
inline constexpr int kTileQueries = 16;
// The number of interleaved splits, or "strands", of the context. Page p belongs to strand p % kStrands. A
// query's sums over the strands stay separate until all are merged in order, so the result is the same
// whether one thread block or many process the strands.
inline constexpr int kStrands = 64;

struct CacheShape {
  std::size_t first_byte;  // where this layer starts in a page
  int head_bytes;
  int row_bytes;
  int kv_heads;
  int key_dim;
  int value_dim;
  int value_start;
};

struct RowPlace {
  std::uint8_t* page;
  int slot;
  int row;
};

struct StoreCall {
  CacheShape shape;
  const RowPlace* places;
  Rows keys;
  Rows values;
};
Launch store_kv(KvCacheType type, const StoreCall& call, std::size_t rows);

// Up to kTileQueries of a span's queries that share a key/value head, counted by token and then by head.
struct QueryTile {
  std::uint8_t* const* pages;
  int first_row;  // the span's first row; `position` is that row's position
  int position;
  int first_query;
  int queries;
  // A sparse tile has one token, which counts as its span. `position` then counts only the positions that it
  // attends to.
  const std::uint32_t* selected = nullptr;
  std::size_t cached_position = 0;
};

// The size, in floats, of a query's partial result for one strand: its weighted values, its maximum score,
// and the sum of its softmax weights.
constexpr std::size_t partial_floats(std::size_t value_dim) { return value_dim + 2; }

struct AttendCall {
  CacheShape shape;
  const QueryTile* tiles;
  Rows queries;
  Rows out;
  float* partials;  // [tile][kv head][query][strand][partial_floats()], if the strands are split
  int group;        // query heads for each key/value head
  int window;
  int skips_first;
  float scale;
  int top_k;        // the groups that a sparse tile has selected
  int group_shift;  // the logarithm of their size
  Rows sinks;
  Rows bias_states;
  Rows bias_table;
  int bias_distances;
  int bias_dim;
  std::int64_t last_position;  // no query looks back from a later one
};
Launch attend_whole(KvCacheType type, const AttendCall& call, std::size_t tiles);
std::array<Launch, 2> attend_split(KvCacheType type, const AttendCall& call, std::size_t tiles);

// ---- kernels/indexer.cu

struct IndexedRow {
  std::uint8_t* const* pages;
  int row;
  int position;
};

struct IndexerCall {
  const IndexedRow* rows;
  Rows keys;
  Rows queries;
  Rows head_weights;
  Rows out;
  Rows scores;              // one for each of a launch's rows
  std::size_t first_float;  // where this layer starts in a page
  int heads;
  int dim;
  int group;
  int top_k;
};
Launch store_index_keys(const IndexerCall& call, std::size_t rows);
// Scores and then selects.
std::array<Launch, 2> select_top_groups(const IndexerCall& call, std::size_t rows);

// ---- kernels/peak_rates.cu

// Reads all of `memory` to measure bandwidth. `memory` and `sink` hold zeros and keep them, but the compiler
// cannot know that. `bytes` is a multiple of 16.
Launch read_all(const void* memory, std::size_t bytes, std::size_t blocks, std::uint32_t* sink);
Launch multiply_bare(std::size_t rounds, std::size_t blocks, std::uint32_t* sink);
// The multiply-adds of one block in one round.
inline constexpr std::size_t kBareMultiplyAdds = std::size_t{8} * 8 * 16 * 8 * 32;

}  // namespace sluice::cuda

#pragma GCC diagnostic pop
