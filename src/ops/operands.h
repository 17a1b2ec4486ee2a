// The arguments of the fused operations. T is the number of tokens in the batch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>

#include "ops/tensor.h"

namespace sluice {

// The number of positions in one page of the KV cache.
inline constexpr std::size_t kPageTokens = 64;

// The maximum number of draft tokens in one span.
inline constexpr std::size_t kMaxDrafts = 16;

// A token's position for RoPE, which need not be its place in the KV cache. The three coordinates are those
// of M-RoPE, and differ only in an image.
struct Position {
  Position(std::int32_t all = 0) : Position(all, all, all) {}
  Position(std::int32_t in_time, std::int32_t in_rows, std::int32_t in_columns)
      : time(in_time), row(in_rows), column(in_columns) {}

  std::int32_t time;
  std::int32_t row;
  std::int32_t column;
};

// One sequence's page table for one cache group, indexed by position / kPageTokens. A page is null once no
// sliding window reaches it.
using PageAddresses = std::span<const Address>;

// One sequence's rows of a batch, and that sequence's state. Spans follow each other without gaps.
struct SpanState {
  std::size_t first_row = 0;
  std::size_t rows = 0;
  std::size_t position = 0;  // the first row's place in the KV cache
  Address recurrent;
  std::span<const PageAddresses> page_tables;  // by cache group; each reaches the span's last position
  // The number of trailing rows that are draft tokens, always fewer than `rows`. They get their outputs, but
  // leave the recurrent state unchanged. Layers save one row per draft token in `record`, to replay those
  // that are accepted.
  std::size_t drafts = 0;
  Tensor record = {};

  std::size_t committed_rows() const { return rows - drafts; }
};

using Spans = std::span<const SpanState>;

// out = in * matrix^T.
struct MatmulArgs {
  Tensor in;
  const Matrix* matrix = nullptr;
  Tensor out;
  bool exact = false;  // forbids quantizing `in`, whatever the backend's precision
  // Lets a backend with Precision::kFast multiply float weights and `in` as 16-bit integers. That is finer
  // than bf16 for most values, and pays only with many tokens.
  bool may_round_floats = false;
};

// act(gate, up) = capped(gate) * sigmoid(gate) * capped(up), where capped(x) = cap * tanh(x / cap). Before
// that, the gate is clamped to its limit from above, and `up` to its limit on both sides. A cap or limit of 0
// leaves x as it is. So this is SwiGLU by default, and SiTU with caps.
struct Activation {
  float gate_cap = 0;
  float up_cap = 0;
  float gate_limit = 0;
  float up_limit = 0;
};

// GELU itself, or its approximation by tanh.
enum class Gelu { kErf, kTanh };

// down(act(gate x, up x)).
struct Mlp {
  const Matrix* gate = nullptr;
  const Matrix* up = nullptr;
  const Matrix* down = nullptr;
  Activation activation = {};
};

// How an MoE router selects and weights experts.
struct Routing {
  enum class Score { kSigmoid, kSoftmax };

  Score score = Score::kSigmoid;
  std::size_t top_k = 0;
  bool renormalize = true;
  float scale = 1;
  // Group-limited routing: the experts form `groups` equal groups, and are selected only from the
  // `top_groups` groups whose two best experts score highest.
  std::size_t groups = 1;
  std::size_t top_groups = 1;
};

// The experts of each token, best first. Both are [T, top_k].
struct Routes {
  View<std::uint32_t> experts;
  Tensor weights;
};

struct MoeArgs;

// Lends a layer's routed experts to a backend, from wherever they are kept.
class ExpertProvider {
 public:
  using Consumer = std::function<void(std::span<const std::size_t> ready)>;

  virtual ~ExpertProvider() = default;
  virtual std::size_t count() const = 0;
  // Returns an expert's width between its gate and up projections and its down projection.
  virtual std::size_t intermediate_size() const = 0;
  // Passes each wanted expert that is on this machine to `consume` exactly once, in any order and grouping.
  // `consume` is called at least once, even if with no experts. `wanted` is in ascending order.
  virtual void provide(std::span<const std::size_t> wanted, const Consumer& consume) const = 0;
  // Returns an expert's matrices. Their shapes are always known, and their values while it is being consumed.
  virtual const Mlp& weights(std::size_t expert) const = 0;
  // Whether the expert is on this machine.
  virtual bool holds(std::size_t /*expert*/) const { return true; }
  // Whether all experts on this machine stay where they are for good, so that they need not be provided.
  virtual bool is_resident() const { return true; }
  // Whether an expert that is being consumed stays where it is until the next provide() at least.
  virtual bool is_kept(std::size_t /*expert*/) const { return true; }

  // Runs before provide(), to start the experts that other machines compute.
  virtual void dispatch(const MoeArgs& /*op*/) const {}
  // Runs after provide(), to collect the outputs of the experts that other machines compute. `outputs` has
  // the same number of rows for each token, and a token's first rows are for its routes.
  virtual void combine(const MoeArgs& /*op*/, Tensor /*outputs*/) const {}
};

// An MoE layer. The output is the weighted sum of each token's experts in the order of its routes, and then
// the shared expert.
struct MoeArgs {
  const ExpertProvider* provider = nullptr;
  Routes routes;
  const Mlp* shared = nullptr;  // or none
  Tensor shared_gate;           // [T, 1], the shared expert's weight before its sigmoid; or empty, for 1
  Tensor in;
  Tensor out;
};

// Attention over a token's own residuals: the entries, averaged by the softmax of
// scale * query . entry / rms(entry).
struct AttentionResidualArgs {
  Tensor entries;  // [T, count * width]
  Tensor query;    // [1, width]
  float epsilon = 0;
  Tensor out;  // [T, width]
  float scale = 1;
  bool averages_normalized = false;  // each entry enters the average divided by its RMS
};

// Reads the residual streams through a manifold-constrained hyper-connection (mHC). The logits are divided by
// the RMS of all streams together, and then scaled and shifted. They come in three runs:
//   [streams]            sigmoid + epsilon is each stream's weight in `out`
//   [streams]            2 * sigmoid is each stream's share of the sublayer's output
//   [streams][streams]   what each old stream gives to each new one, once Sinkhorn's iteration has made the
//                        rows' softmax doubly stochastic
struct SinkhornArgs {
  static constexpr std::size_t kMaxStreams = 4;

  Tensor streams;  // [T, streams * width]
  Tensor logits;   // [T, streams * (2 + streams)]
  Tensor shifts;   // one row, as wide as `logits`
  Tensor scales;   // [1, 3], one for each run
  std::size_t iterations = 0;
  float epsilon = 0;  // is also added after the softmax, and to each sum of the iteration
  float norm_epsilon = 0;
  Tensor mixing;  // gets what the last two runs stand for
  Tensor out;     // [T, width]
};

// Multiplies each head by its scales, and shortens it to a Euclidean length of at most `limit`. From
// `growth_start` on, the result grows with the logarithm of the position.
struct ClipArgs {
  static constexpr float kEpsilon = 1e-6F;  // is added to the length

  std::size_t head_dim = 0;
  float limit = 0;
  Tensor scales = {};  // [heads, head_dim], or empty
  float growth = 0;
  float growth_start = 1;

  float factor_at(Position position) const {
    return 1 + growth * std::log(std::fmax(static_cast<float>(position.time + 1) / growth_start, 1.0F));
  }
};

// A part of a sequence's recurrent state that keeps a row for each of its latest positions. It has room for
// draft tokens too, so a rejected one needs no undoing: its row is replaced before anything reads it.
struct RowHistory {
  std::size_t state_offset = 0;  // in floats
  std::size_t reach = 0;         // how far back a token looks
  std::size_t width = 0;

  std::size_t rows() const { return reach + 1 + kMaxDrafts; }
  std::size_t floats() const { return rows() * width; }
  Tensor row(const SpanState& span, std::size_t position) const {
    return {span.recurrent + (state_offset + position % rows() * width) * sizeof(float), 1, width, width};
  }
};

// A causal convolution of each channel over the positions. Inputs before position 0 are zeros.
struct ConvolutionArgs {
  Tensor in;      // [T, width]
  Tensor weight;  // [taps, width]; the last row multiplies the current token
  std::size_t dilation = 1;
  RowHistory history;  // of `in`; it must reach the first tap
  Tensor out;          // [T, width]
  // [T, heads * taps], or empty. Times `dynamic_scale`, these are added to the weights of all of a head's
  // channels. Each head's first is for the current token.
  Tensor dynamic_taps = {};
  float dynamic_scale = 1;
};

// For each of several streams, out = value * sigmoid(the signed square root of key . query / sqrt(width)).
struct MatchGateArgs {
  // The magnitude under the root is at least this, unless it is 0.
  static constexpr float kLeastMatch = 1e-6F;

  Tensor keys;     // [T, streams * width]
  Tensor queries;  // the same
  Tensor value;    // [T, width]
  Tensor out;      // like `keys`, and may be that
};

// The dimensions of a delta-rule (linear attention) layer.
struct DeltaShape {
  static constexpr std::size_t kDimUnit = 32;

  std::size_t heads = 0;      // value heads; each has a state
  std::size_t key_heads = 0;  // query and key heads; divides `heads`
  std::size_t key_dim = 0;    // this and value_dim are multiples of kDimUnit
  std::size_t value_dim = 0;
  std::size_t conv_size = 0;  // the kernel size of the short convolution
  bool tiled = false;         // the heads that share a key head lie `key_heads` apart, and not side by side

  std::size_t key_head(std::size_t head) const {
    return tiled ? head % key_heads : head / (heads / key_heads);
  }
  std::size_t key_width() const { return key_heads * key_dim; }
  std::size_t value_width() const { return heads * value_dim; }
  // A head's state is its convolution history followed by its state matrix. All of it starts as zeros.
  std::size_t history_floats() const { return (conv_size - 1) * (2 * key_dim + value_dim); }
  std::size_t head_floats() const { return history_floats() + key_dim * value_dim; }
  std::size_t state_floats() const { return heads * head_floats(); }
};

// Everything in a KDA or Gated DeltaNet layer between its input and output projections.
struct DeltaRuleArgs {
  struct Input {
    Tensor in;           // [T, width], before the convolution
    Tensor conv_weight;  // [conv_size, width]; the last row multiplies the current token
  };

  // With z = in + bias, the state decays by exp(rate * softplus(z)); or, given a bound, by
  // exp(bound * sigmoid(-rate * z)).
  struct Decay {
    Tensor in;        // [T, heads * key_dim] for each key channel, or [T, heads]
    Tensor bias;      // one row, as wide as `in`
    Tensor rate;      // [1, heads], negative
    float bound = 0;  // negative, or 0 for none
  };

  enum class Gate { kSigmoid, kSilu };

  DeltaShape shape;
  std::size_t state_offset = 0;  // in floats, within a sequence's recurrent state
  Input query, key, value;
  Decay decay;
  Tensor beta;  // [T, heads], before its sigmoid
  // The output gate before its activation, [T, value_width]. If it is empty, only the state is wanted, and
  // `out` is scratch memory.
  Tensor output_gate;
  Gate gate = Gate::kSigmoid;
  Tensor norm_weight;  // [1, value_dim]
  float norm_epsilon = 0;
  Tensor out;  // [T, value_width]
};

// Rotary position embedding (RoPE) of each head in a row.
struct RopeArgs {
  std::size_t head_dim = 0;
  // [1, pairs]; entries of a head past 2 * pairs stay as they are. With three rows, one for each coordinate
  // of a position, a pair turns by the sum of the three angles.
  Tensor inv_freq;
  bool is_interleaved = false;  // the pairs are (2i, 2i + 1), and not (i, i + pairs)
  float attention_factor = 1;   // multiplies the rotated entries
};

// How the KV cache is stored: as f32, or in 16 or 8 bits. With kInt8, attention also multiplies in 8 bits.
// The exact layout depends on the backend.
enum class KvCacheType { kF32, kQ16, kQ8, kInt8 };

// The indexer of sparse attention. It keeps one key for each group of neighboring positions. A token attends
// to the complete groups whose keys score highest, and to its own unfinished group.
struct IndexerShape {
  static constexpr std::size_t kMaxGroup = 4;

  std::size_t heads = 0;  // 0 for dense attention
  std::size_t dim = 0;
  std::size_t group = 1;  // the positions in a group; divides kMaxGroup
  std::size_t top_k = 0;  // the groups that a token selects

  bool operator==(const IndexerShape&) const = default;
  std::size_t complete_groups(std::size_t position) const { return (position + 1) / group; }
  // Whether the token at `position` has more groups than it may select.
  bool selects(std::size_t position) const { return heads != 0 && complete_groups(position) > top_k; }
  // The number of a span's first rows that attend to every position.
  std::size_t dense_rows(const SpanState& span) const {
    const std::size_t first_sparse = (top_k + 1) * group - 1;
    if (heads == 0 || span.position + span.rows <= first_sparse) return span.rows;
    return span.position < first_sparse ? first_sparse - span.position : 0;
  }
  bool selects_in(Spans spans) const {
    return std::ranges::any_of(spans, [&](const SpanState& span) { return dense_rows(span) < span.rows; });
  }
  // The number of positions that the token at `position` attends to, without a sliding window.
  std::size_t attended(std::size_t position) const {
    return selects(position) ? top_k * group + (position + 1) % group : position + 1;
  }
  // On every backend, a layer's keys in one page are f32 [dim][page_groups()].
  std::size_t page_groups() const { return kPageTokens / group; }
  std::size_t page_floats() const { return dim * page_groups(); }
};

// For each token whose indexer selects, its groups in ascending order: [T, top_k]. Other rows are not used.
using Selection = View<std::uint32_t>;

// Stores the keys of the groups that the batch completes, and selects each token's groups. A score is the sum
// over the heads of weight * max(query . key, 0). Ties go to the lower position.
struct IndexerArgs {
  IndexerShape shape;
  std::size_t group = 0;  // the cache group that has the keys
  std::size_t layer = 0;  // within that group
  Tensor keys = {};       // [T, dim]; only the row of a group's last token counts
  Tensor queries = {};    // [T, heads * dim], or empty if only the keys are to be stored
  Selection out = {};
  Tensor head_weights = {};  // [T, heads], or empty for 1

  PageAddresses pages(const SpanState& span) const { return span.page_tables.data()[group]; }
  // Returns the first value of a group's key. The others lie page_groups() apart.
  float* key(const SpanState& span, std::size_t index) const {
    return pages(span).data()[index / shape.page_groups()].as<float>() + layer * shape.page_floats() +
           index % shape.page_groups();
  }
};

struct AttentionShape {
  static constexpr std::size_t kDimUnit = 8;

  std::size_t heads = 0;
  std::size_t kv_heads = 0;  // divides `heads`
  std::size_t key_dim = 0;   // this and value_dim are multiples of kDimUnit
  std::size_t value_dim = 0;
  bool values_in_keys = false;  // as in MLA: a value is a prefix of its key
  std::size_t window = 0;       // the sliding window, including the token itself; 0 for none
  bool skips_first = false;     // no later token sees position 0
  IndexerShape indexer = {};    // not with a window

  bool operator==(const AttentionShape&) const = default;
  // Returns the first position that the token at `position` attends to.
  std::size_t first_seen(std::size_t position) const {
    if (window != 0 && position >= window) return position + 1 - window;
    return skips_first && position > 0 ? 1 : 0;
  }
  // A row of the KV cache holds one head's key and value at one position.
  std::size_t value_start() const { return values_in_keys ? 0 : key_dim; }
  std::size_t row_width() const { return values_in_keys ? key_dim : key_dim + value_dim; }
};

// Where one attention layer keeps its part of the KV cache.
struct KvCacheSlot {
  AttentionShape shape;
  std::size_t group = 0;  // the cache group, whose layers share pages
  std::size_t layer = 0;  // within that group
  // [1 or kv_heads, key_dim], or empty. The int8 cache stores keys divided by these, so that small
  // channels keep their precision. They change no exact result.
  Tensor key_scales = {};

  PageAddresses pages(const SpanState& span) const { return span.page_tables.data()[group]; }
  Address page(const SpanState& span, std::size_t position) const {
    return pages(span).data()[position / kPageTokens];
  }
  // A page holds each layer's key/value heads in turn.
  std::size_t place_in_page(std::size_t kv_head) const { return layer * shape.kv_heads + kv_head; }
  // Returns the address of a row in an f32 KV cache.
  float* float_row(const SpanState& span, std::size_t kv_head, std::size_t position) const {
    return page(span, position).as<float>() +
           (place_in_page(kv_head) * kPageTokens + position % kPageTokens) * shape.row_width();
  }
};

// The keys and values that a batch adds to the KV cache.
struct KvAppendArgs : KvCacheSlot {
  Tensor keys;    // [T, kv_heads * key_dim]
  Tensor values;  // [T, kv_heads * value_dim], unless they are in the keys
};

// What a query adds to the score of a key that lies `distance` positions before it: the dot product of the
// query's own state with that row of the table, or 0 beyond the last row.
struct RelativeBias {
  static constexpr std::size_t kMaxDim = 32;

  Tensor states;  // [T, heads * dim]
  Tensor table;   // [distances, dim]
};

// Causal attention over the KV cache, which must already hold the batch's own positions.
struct AttentionArgs : KvCacheSlot {
  float scale = 1;
  Tensor queries;            // [T, heads * key_dim]
  Tensor out;                // [T, heads * value_dim]
  Selection selection = {};  // from the indexer, if the shape has one
  RelativeBias bias = {};    // or empty; not with an indexer
  Tensor sinks = {};         // [T, heads], or empty: the score of one more position, whose value is zero
  // Unless this is 0, attention is bidirectional: every query sees all of these first positions.
  std::size_t bidirectional_length = 0;

  // The last position that the token at `position` attends to.
  std::size_t last_visible(std::size_t position) const {
    return bidirectional_length == 0 ? position : bidirectional_length - 1;
  }
};

}  // namespace sluice
