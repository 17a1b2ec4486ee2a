#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"
#include "checkpoint/derived.h"
#include "checkpoint/gguf_types.h"
#include "ops/arithmetic.h"
#include "ops/check/loaded_experts.h"
#include "ops/check/self_test.h"

namespace sluice::check {
namespace {

// The tolerance for sums of a few thousand terms in f32, or for 16-bit operands.
constexpr double kFloatTolerance = 5e-5;
// An MLP's intermediate activations are quantized to 8 bits, with an error of up to 1/254 of each group's
// largest value.
constexpr double kQuantizedTolerance = 4.0 / 254;
// GGUF's numbers for Q4_0, Q8_0 and BF16.
constexpr std::uint32_t kQ4 = 2;
constexpr std::uint32_t kQ8 = 8;
constexpr std::uint32_t kBF16 = 30;
constexpr std::size_t kBeyondCaches = std::size_t{256} << 20;
// Up to this many tokens, reading the weights is what takes time.
constexpr std::size_t kFewTokens = 8;

double real(std::size_t count) { return static_cast<double>(count); }

// A random matrix that is generated when first needed, and then shared.
class LazyMatrix {
 public:
  LazyMatrix(const Encoding& encoding, std::size_t rows, std::size_t cols, unsigned seed = 1)
      : shape_{rows, cols, encoding, {}}, seed_(seed) {}

  const StoredMatrix& operator*() const {
    constexpr std::size_t kPeriod = 251;  // drawing every row would take far longer than the test
    if (!*drawn_) {
      std::mt19937 random(seed_);
      const StoredMatrix rows =
          random_matrix(shape_.encoding, std::min(kPeriod, shape_.rows), shape_.cols, random);
      *drawn_ = stacked(std::vector(ceil_div(shape_.rows, kPeriod), rows)).slice(0, shape_.rows);
    }
    return **drawn_;
  }

  // Returns the minimum size in any layout: the codes, and the scales at their smallest.
  double bytes() const {
    const Encoding& encoding = shape_.encoding;
    const Scheme& scheme = encoding.scheme;
    if (scheme.is_plain() || encoding.block_bytes != 0) return real(encoding.bytes_of(weights()));
    return real(weights() * scheme.bits / 8 +
                weights() / scheme.block * (byte_size(scheme.scalar) + scheme.offset_bytes()) +
                (scheme.sub_block == 0 ? 0 : weights() / scheme.sub_block));
  }
  std::size_t weights() const { return shape_.rows * shape_.cols; }

 private:
  StoredMatrix shape_;
  unsigned seed_;
  std::shared_ptr<std::optional<StoredMatrix>> drawn_ = std::make_shared<std::optional<StoredMatrix>>();
};

Case product_case(const std::string& name, const LazyMatrix& stored, std::size_t tokens, bool exact) {
  const bool is_few = tokens <= kFewTokens;
  return {fmt::format("matrix {}, {} token{}", name, tokens, tokens == 1 ? "" : "s"), kFloatTolerance,
          [=](Workbench& bench) {
            const std::size_t copies =
                bench.is_timed() && is_few ? ceil_div(kBeyondCaches, (*stored).stored_bytes()) : 1;
            const std::span<const Matrix> matrices =
                bench.load(std::vector(std::min<std::size_t>(copies, 64), *stored));
            const Tensor in =
                exact ? bench.normal(tokens, (*stored).cols) : bench.rounded(tokens, (*stored).cols);
            const Tensor out = bench.zeros(tokens, (*stored).rows);
            return Trial{
                [=, &bench, &turn = bench.keep(std::size_t{0})](std::size_t first, std::size_t count) {
                  const Matrix* matrix = &matrices[turn++ % matrices.size()];
                  bench->matmul(
                      std::array{MatmulArgs{in.slice(first, count), matrix, out.slice(first, count), exact}});
                },
                out};
          },
          is_few ? stored.bytes() : 0, is_few ? 0 : real(stored.weights() * tokens)};
}

// The operations on single rows, one after another.
Case rows_case(std::size_t tokens, std::size_t width) {
  const LazyMatrix table(*gguf_encoding(kQ8), 50, width);
  return {fmt::format("norms, rotation, residuals, {} tokens", tokens), kFloatTolerance,
          [=](Workbench& bench) {
            const Matrix& embedding = bench.load({&*table, 1}).front();
            const Tensor entries = bench.normal(tokens, 3 * width);
            const Tensor vectors = bench.normal(2, width, 0.1F);
            const Tensor frequencies = bench.normal(1, 8, 0.1F);
            const Tensor marked = bench.zeros(tokens, width);
            bench->upload(Floats{INFINITY}, marked.slice(1, 1).columns(width - 1, 1));
            const Tensor out = bench.zeros(tokens, width);
            return Trial{[=, &bench, &embedding](std::size_t first, std::size_t count) {
                           std::vector<Token> ids;
                           for (std::size_t i = first; i < first + count; ++i)
                             ids.push_back(static_cast<Token>(i * 7 % 50));
                           const Tensor own = entries.slice(first, count);
                           const Tensor sum = out.slice(first, count);
                           std::vector<Position> positions(count);
                           std::iota(positions.begin(), positions.end(), static_cast<std::int32_t>(first));
                           bench->embed(embedding, ids, 2, sum);
                           bench->rms_norm(sum, vectors.slice(0, 1).columns(0, 32), 1e-5F, own.part(2, 3));
                           bench->rope({32, frequencies}, positions, own.part(2, 3));
                           bench->assign_head_suffixes(2, 8, own.part(0, 3), own.part(1, 3));
                           bench->attention_residual({own, vectors.slice(1, 1), 1e-5F, sum});
                           bench->gate(own.part(0, 3), sum);
                           bench->add(own.part(2, 3), sum);
                           std::vector<std::size_t> non_finite;
                           bench->find_non_finite(marked.slice(first, count), non_finite);
                           bench->wait();
                           for (const std::size_t row : non_finite)
                             bench->add(own.part(0, 3).slice(row, 1), sum.slice(row, 1));
                         },
                         out};
          }};
}

// The operations of hyper-connections and of the n-gram embedding, one after another.
Case streams_case(std::size_t tokens, std::size_t width) {
  constexpr std::size_t kStreams = 4;
  return {fmt::format("hyper-connections, convolution, {} tokens", tokens), kFloatTolerance,
          [=](Workbench& bench) {
            const RowHistory history{0, 9, kStreams * width};
            const Tensor streams = bench.normal(tokens, history.width);
            const Tensor weights = bench.normal(4, history.width, 0.5F);
            const Tensor normed = bench.zeros(tokens, history.width);
            const Tensor single = bench.zeros(tokens, width);
            const Address state = bench.zeroed(history.floats() * sizeof(float));
            const Tensor out = bench.zeros(tokens, history.width);
            return Trial{[=, &bench](std::size_t first, std::size_t count) {
                           const auto own = [&](Tensor all) { return all.slice(first, count); };
                           bench->rms_norm(own(streams), weights.columns(0, width), 1e-5F, own(normed));
                           bench->mix_streams(own(streams), own(normed), own(single));
                           bench->silu(0.25F, own(single));
                           bench->match_gate({own(normed), own(streams), own(single), own(normed)});
                           bench->convolve({normed, weights, 3, history, out},
                                           std::array{SpanState{first, count, first, state, {}}});
                           bench->add_to_streams(own(single), own(streams).columns(0, kStreams), own(out));
                         },
                         out};
          }};
}

// The operations on single rows that GLM and Inkling add, one after another.
Case sinkhorn_case(std::size_t tokens, std::size_t width) {
  constexpr std::size_t kStreams = SinkhornArgs::kMaxStreams;
  constexpr std::size_t kTaps = 4;
  return {
      fmt::format("Sinkhorn, pooling, clipping, {} tokens", tokens), kFloatTolerance, [=](Workbench& bench) {
        const RowHistory pooled{0, kTaps - 1, 2 * width};
        const RowHistory convolved{pooled.floats(), kTaps - 1, width};
        const Tensor streams = bench.normal(tokens, kStreams * width);
        const Tensor weights = bench.normal(kTaps, width, 0.5F);
        const Tensor mixing = bench.zeros(tokens, kStreams * (1 + kStreams));
        const Tensor singles = bench.zeros(tokens, 3 * width);
        const Address state = bench.zeroed((pooled.floats() + convolved.floats()) * sizeof(float));
        const Tensor out = bench.zeros(tokens, kStreams * width);
        return Trial{[=, &bench](std::size_t first, std::size_t count) {
                       const auto own = [&](Tensor all) { return all.slice(first, count); };
                       const auto single = [&](std::size_t i) { return own(singles).part(i, 3); };
                       const std::array spans = {SpanState{first, count, first, state, {}}};
                       std::vector<Position> positions(count);
                       std::iota(positions.begin(), positions.end(), static_cast<std::int32_t>(first));
                       bench->sinkhorn_read({own(streams), own(streams).columns(0, kStreams * (2 + kStreams)),
                                             weights.slice(0, 1), weights.slice(1, 1), 20, 1e-6F, 1e-5F,
                                             own(mixing), single(0)});
                       bench->layer_norm(weights.slice(2, 1), weights.slice(3, 1), 1e-6F, single(0));
                       bench->softmax_pool(
                           {streams.columns(0, pooled.width), weights, 1, pooled, singles.part(1, 3)}, spans);
                       bench->convolve({singles.part(0, 3), weights, 1, convolved, singles.part(2, 3),
                                        streams.columns(0, 2 * kTaps), 0.5F},
                                       spans);
                       bench->clip_heads({width / 2, 3, weights.slice(0, 2).columns(0, width / 2), 0.1F, 2},
                                         positions, single(2));
                       bench->blend_message(single(0), own(streams).part(0, kStreams), single(1), single(2));
                       bench->soft_cap(2, single(2));
                       bench->assign(own(streams), own(out));
                       bench->sinkhorn_add(single(2), own(mixing), own(out));
                     },
                     out};
      }};
}

// Each row is a permutation of evenly spaced values, so that no rounding changes a choice.
Tensor spaced_logits(Workbench& bench, std::size_t rows, std::size_t experts) {
  std::mt19937 random(1);
  Floats values(rows * experts);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>(2 * real(i % experts) / real(experts));
  for (float* row = values.data(); row != values.data() + values.size(); row += experts)
    std::shuffle(row, row + experts, random);
  return bench.tensor(experts, values);
}

Case routing_case(std::size_t tokens) {
  constexpr std::size_t kExperts = 896;
  constexpr Routing kRouting{.top_k = 16, .scale = 2};
  return {fmt::format("routing, 16 of 896, {} tokens", tokens), kFloatTolerance, [=](Workbench& bench) {
            const Tensor logits = spaced_logits(bench, tokens, kExperts);
            const auto chosen = bench.zeros(tokens, kRouting.top_k).holding<std::uint32_t>();
            const Tensor out = bench.zeros(tokens, kRouting.top_k);
            return Trial{[=, &bench](std::size_t first, std::size_t count) {
                           bench->route(kRouting, logits.slice(first, count), {},
                                        {chosen.slice(first, count), out.slice(first, count)});
                         },
                         out};
          }};
}

struct ExpertsShape {
  std::size_t count, top_k, width, intermediate_size;
};

Case experts_case(ExpertsShape shape, std::size_t tokens, Activation activation, const Encoding& down,
                  Precision precision) {
  constexpr unsigned kDistinct = 5;
  constexpr std::size_t kTurns = 16;  // the number of different routings in a timed run
  std::vector<LazyMatrix> matrices;
  for (unsigned i = 0; i < 3 * kDistinct; ++i) {
    const bool is_down = i % 3 == 2;
    matrices.emplace_back(is_down ? down : *gguf_encoding(kQ4),
                          is_down ? shape.width : shape.intermediate_size,
                          is_down ? shape.intermediate_size : shape.width, i);
  }
  const std::size_t visits = 3 * (shape.top_k + 1) * tokens;
  return {
      fmt::format("experts with {}, {} of {}, {} token{}", activation.gate_cap != 0 ? "SiTU" : "SwiGLU",
                  shape.top_k, shape.count, tokens, tokens == 1 ? "" : "s"),
      precision == Precision::kFast && down.scheme.is_integral() ? kQuantizedTolerance : kFloatTolerance,
      [=](Workbench& bench) {
        std::vector<StoredMatrix> stored;
        for (std::size_t i = 0; i < 3 * (shape.count + 1); ++i)
          stored.push_back(*matrices[i % matrices.size()]);
        const LoadedExperts& experts = bench.keep(LoadedExperts(bench.load(stored), activation));
        const std::size_t turns = bench.is_timed() ? kTurns : 1;
        const Routes routes{bench.zeros(turns * tokens, shape.top_k).holding<std::uint32_t>(),
                            bench.zeros(turns * tokens, shape.top_k)};
        bench->route({.top_k = shape.top_k}, spaced_logits(bench, turns * tokens, shape.count), {}, routes);
        const Tensor in = bench.rounded(tokens, shape.width);
        const Tensor out = bench.zeros(tokens, shape.width);
        return Trial{
            [=, &bench, &experts, &turn = bench.keep(std::size_t{0})](std::size_t first, std::size_t count) {
              const std::size_t at = turn++ % turns * tokens + first;
              bench->experts({&experts,
                              {routes.experts.slice(at, count), routes.weights.slice(at, count)},
                              &experts.weights(shape.count),
                              in.slice(first, count).columns(1, 1),
                              in.slice(first, count),
                              out.slice(first, count)});
            },
            out};
      },
      tokens == 1 ? real(visits) * matrices[0].bytes() : 0,
      tokens == 1 ? 0 : real(visits * matrices[0].weights())};
}

// A batch of `sequences` spans of `tokens` each. One of the two is 1.
struct BatchSize {
  std::size_t sequences = 1;
  std::size_t tokens = 1;

  std::size_t rows() const { return sequences * tokens; }
  std::string name() const {
    return tokens == 1 ? fmt::format("{} sequences", sequences) : fmt::format("{} tokens", tokens);
  }

  // The parts of the sequences' spans that are in these rows.
  std::vector<SpanState> cut(std::span<const SpanState> all, std::size_t first, std::size_t count) const {
    if (tokens == 1)
      return {all.begin() + static_cast<std::ptrdiff_t>(first),
              all.begin() + static_cast<std::ptrdiff_t>(first + count)};
    SpanState span = all.front();
    span.first_row = first;
    span.rows = count;
    span.position += first;
    return {span};
  }
};

Case delta_case(DeltaShape shape, BatchSize batch) {
  const bool is_kda = shape.heads == shape.key_heads;
  const std::size_t rows = batch.rows();
  return {
      fmt::format("{}, {} x {} x {}, {}", is_kda ? "KDA" : "Gated DeltaNet", shape.heads, shape.key_dim,
                  shape.value_dim, batch.name()),
      kFloatTolerance,
      [=](Workbench& bench) {
        const auto stream = [&](std::size_t width) {
          return DeltaRuleArgs::Input{bench.normal(rows, width), bench.normal(shape.conv_size, width, 0.5F)};
        };
        const std::size_t decays = is_kda ? shape.key_width() : shape.heads;
        const DeltaRuleArgs op{shape,
                               0,
                               stream(shape.key_width()),
                               stream(shape.key_width()),
                               stream(shape.value_width()),
                               {bench.normal(rows, decays, 2), bench.normal(1, decays, 1, -4),
                                bench.normal(1, shape.heads, 0.3F, -2)},
                               bench.normal(rows, shape.heads),
                               bench.normal(rows, shape.value_width()),
                               is_kda ? DeltaRuleArgs::Gate::kSigmoid : DeltaRuleArgs::Gate::kSilu,
                               bench.normal(1, shape.value_dim, 0.2F, 1),
                               1e-5F,
                               bench.zeros(rows, shape.value_width())};
        std::vector<SpanState> spans;
        for (std::size_t i = 0; i < batch.sequences; ++i)
          spans.push_back({i, 1, 0, bench.zeroed(shape.state_floats() * sizeof(float)), {}});
        if (batch.tokens == 1) bench->delta_rule(op, spans);  // so that the states are not empty
        return Trial{[=, &bench](std::size_t first, std::size_t count) {
                       bench->delta_rule(op, batch.cut(spans, first, count));
                     },
                     op.out};
      },
      batch.tokens == 1 ? real(2 * rows * shape.state_floats() * sizeof(float)) : 0};
}

// Products of these are exact, so that no rounding changes what an indexer selects.
Tensor small_integers(Workbench& bench, std::size_t rows, std::size_t cols) {
  if (cols == 0) return {};
  std::mt19937 random(rows * cols);
  Floats values(rows * cols);
  for (float& value : values) value = static_cast<float>(random() % 15) - 7;
  return bench.tensor(cols, values);
}

double attention_tolerance(KvCacheType cache) {
  // Scores have a standard deviation of 1, so outputs are off by a few times the KV cache's rounding error.
  return cache == KvCacheType::kF32 ? kFloatTolerance : cache == KvCacheType::kQ16 ? 8 * 0x1p-11 : 8.0 / 254;
}

// What a vision tower has beyond a decoder's operations, for `tokens` of an image's patches.
Case image_case(std::size_t heads, std::size_t tokens, std::size_t patches, KvCacheType cache) {
  constexpr std::size_t kDim = 72;
  const AttentionShape shape{heads, heads, kDim, kDim};
  return {fmt::format("image attention, {} of {}", tokens, patches), attention_tolerance(cache),
          [=](Workbench& bench) {
            auto& pages = bench.keep(std::vector<Address>(ceil_div(patches, kPageTokens)));
            for (Address& page : pages) page = bench.zeroed(bench->page_bytes(shape));
            const std::span<const PageAddresses> tables(&bench.keep(PageAddresses(pages)), 1);
            const KvAppendArgs rows{
                {shape}, bench.normal(patches, heads * kDim), bench.normal(patches, heads * kDim)};
            bench->append_kv(rows, std::array{SpanState{0, patches, 0, {}, tables}});
            const Tensor frequencies = bench.normal(3, kDim / 2, 0.1F);
            AttentionArgs op{{shape},
                             1 / std::sqrt(static_cast<float>(kDim)),
                             bench.normal(tokens, heads * kDim),
                             bench.zeros(tokens, heads * kDim)};
            op.bidirectional_length = patches;
            return Trial{[=, &bench](std::size_t first, std::size_t count) {
                           std::vector<Position> positions;
                           for (auto i = static_cast<std::int32_t>(first); positions.size() < count; ++i)
                             positions.emplace_back(1, i / 5, i % 5);
                           bench->rope({kDim, frequencies}, positions, op.queries.slice(first, count));
                           bench->attention(op, std::array{SpanState{first, count, first, {}, tables}});
                           bench->gelu(Gelu::kTanh, op.out.slice(first, count).part(0, 2));
                           bench->gelu(Gelu::kErf, op.out.slice(first, count).part(1, 2));
                         },
                         op.out};
          },
          0, real(tokens * patches * heads * 2 * kDim)};
}

Case attention_case(AttentionShape shape, BatchSize batch, std::size_t depth, KvCacheType cache,
                    std::size_t biased_distances = 0) {
  const std::size_t middle = depth + batch.tokens / 2;
  const IndexerShape indexer = shape.indexer;
  const std::size_t seen = batch.rows() * (indexer.attended(middle) - shape.first_seen(middle));
  const std::size_t value_bytes = cache == KvCacheType::kF32 ? 4 : cache == KvCacheType::kQ16 ? 2 : 1;
  return {
      fmt::format("{}{} attention, {} after {}",
                  indexer.heads != 0      ? "sparse "
                  : biased_distances != 0 ? "biased "
                                          : "",
                  shape.values_in_keys ? "latent"
                  : shape.window != 0  ? "sliding"
                                       : "grouped",
                  batch.name(), depth),
      attention_tolerance(cache),
      [=](Workbench& bench) {
        const auto keys_and_values = [&](std::size_t rows) {
          return KvAppendArgs{
              {shape},
              bench.normal(rows, shape.kv_heads * shape.key_dim),
              shape.values_in_keys ? Tensor() : bench.normal(rows, shape.kv_heads * shape.value_dim)};
        };
        const KvAppendArgs earlier = keys_and_values(depth + batch.sequences);
        const IndexerArgs earlier_index{indexer, 1, 0,
                                        small_integers(bench, depth + batch.sequences, indexer.dim)};
        std::vector<SpanState> spans;
        for (std::size_t i = 0; i < batch.sequences; ++i) {
          auto& tables = bench.keep(std::vector<PageAddresses>());
          for (const std::size_t bytes : {bench->page_bytes(shape), indexer.page_floats() * sizeof(float)}) {
            auto& pages = bench.keep(
                std::vector<Address>(bytes == 0 ? 0 : ceil_div(depth + batch.tokens, kPageTokens)));
            for (Address& page : pages) page = bench.zeroed(bytes);
            tables.emplace_back(pages);
          }
          const std::array context = {SpanState{i, depth, 0, {}, tables}};
          bench->append_kv(earlier, context);
          if (indexer.heads != 0) bench->select_groups(earlier_index, context);
          spans.push_back({i, 1, depth, {}, tables});
        }
        const IndexerArgs index{
            indexer,
            1,
            0,
            small_integers(bench, batch.rows(), indexer.dim),
            small_integers(bench, batch.rows(), indexer.heads * indexer.dim),
            small_integers(bench, batch.rows(), indexer.top_k).holding<std::uint32_t>(),
            small_integers(bench, batch.rows(), shape.values_in_keys ? indexer.heads : 0)};
        const KvAppendArgs latest = keys_and_values(batch.rows());
        AttentionArgs op{{shape},
                         1 / std::sqrt(static_cast<float>(shape.key_dim)),
                         bench.normal(batch.rows(), shape.heads * shape.key_dim),
                         bench.zeros(batch.rows(), shape.heads * shape.value_dim),
                         index.out};
        if (constexpr std::size_t kBiasDim = 16; biased_distances != 0) {
          op.bias = {bench.normal(batch.rows(), shape.heads * kBiasDim),
                     bench.normal(biased_distances, kBiasDim, 0.1F)};
          op.sinks = bench.normal(batch.rows(), shape.heads);
        }
        return Trial{[=, &bench](std::size_t first, std::size_t count) {
                       const std::vector<SpanState> part = batch.cut(spans, first, count);
                       bench->append_kv(latest, part);
                       if (indexer.heads != 0) bench->select_groups(index, part);
                       bench->attention(op, part);
                     },
                     op.out};
      },
      batch.tokens == 1 ? real(seen * shape.kv_heads * shape.row_width() * value_bytes) : 0,
      batch.tokens == 1 ? 0 : real(seen * shape.heads * (shape.key_dim + shape.value_dim))};
}

// The quick shapes lie just past the thresholds at which the GPU switches kernels, so that the last row, run
// alone, goes through the other kernel.
std::vector<Case> quick_cases(Precision precision, KvCacheType cache) {
  std::vector<Case> cases;
  for (const Encoding& encoding : all_encodings())
    cases.push_back(product_case(encoding.name, LazyMatrix(encoding, 20, 256), 17, false));
  cases.insert(
      cases.end(),
      {product_case("BF16, exactly", LazyMatrix(*gguf_encoding(kBF16), 20, 256), 17, true), rows_case(3, 160),
       routing_case(2), experts_case({6, 3, 64, 32}, 9, {4, 25}, *gguf_encoding(kBF16), precision),
       delta_case({1, 1, 128, 128, 4}, {1, 18}), delta_case({2, 1, 32, 32, 4}, {2, 1}),
       attention_case({16, 1, 576, 512, true}, {2, 1}, 70, cache),
       attention_case({32, 2, 16, 16, false, 50}, {1, 33}, 60, cache), streams_case(3, 40),
       attention_case({12, 1, 16, 16, false, 0, false, {4, 8, 4, 5}}, {1, 3}, 70, cache),
       sinkhorn_case(4, 40), attention_case({4, 1, 16, 16, true, 0, false, {3, 8, 1, 9}}, {2, 1}, 20, cache),
       attention_case({6, 2, 16, 16}, {1, 3}, 70, cache, 40), image_case(1, 3, 70, cache)});
  return cases;
}

// The inputs need rounding, and fill more than one slice.
Case rounding_product_case(const Encoding& encoding) {
  const LazyMatrix stored(encoding, 5, round_up(arithmetic::slice_cols(1) + 1, encoding.scheme.block));
  return {
      fmt::format("bits of matrix {}", encoding.name), 0, [=](Workbench& bench) {
        const Matrix* matrix = bench.load({&*stored, 1}).data();
        const Tensor in = bench.normal(2, matrix->cols);
        const Tensor out = bench.zeros(in.rows, matrix->rows);
        return Trial{
            [=, &bench](std::size_t first, std::size_t count) {
              bench->matmul(std::array{MatmulArgs{in.slice(first, count), matrix, out.slice(first, count)}});
            },
            out};
      }};
}

Case mlp_case(std::size_t tokens, Activation activation) {
  constexpr std::size_t kWidth = 544;
  const Encoding& encoding = *gguf_encoding(kQ4);
  const std::array matrices = {LazyMatrix(encoding, 32, kWidth, 1), LazyMatrix(encoding, 32, kWidth, 2),
                               LazyMatrix(encoding, 20, 32, 3)};
  return {
      fmt::format("bits of an MLP with {}, {} tokens", activation.gate_cap != 0 ? "SiTU" : "SwiGLU", tokens),
      0, [=](Workbench& bench) {
        const std::span<const Matrix> loaded =
            bench.load(std::array{*matrices[0], *matrices[1], *matrices[2]});
        const Mlp mlp{loaded.data(), &loaded[1], &loaded[2], activation};
        const Tensor in = bench.normal(tokens, kWidth);
        const Tensor out = bench.zeros(tokens, mlp.down->rows);
        return Trial{[=, &bench](std::size_t first, std::size_t count) {
                       bench->mlp(mlp, in.slice(first, count), out.slice(first, count));
                     },
                     out};
      }};
}

std::vector<Case> real_cases(Precision precision, KvCacheType cache) {
  constexpr ExpertsShape kExperts{256, 8, 2304, 1024};
  constexpr AttentionShape kLatent{32, 1, 576, 512, true};
  constexpr AttentionShape kGrouped{16, 2, 256, 256};
  constexpr AttentionShape kSliding{32, 4, 128, 128, false, 2048};
  constexpr AttentionShape kSparseLatent{64, 1, 512, 512, true, 0, false, {32, 128, 4, 512}};
  constexpr AttentionShape kSparse{24, 2, 256, 256, false, 0, false, {4, 128, 4, 512}};
  std::vector<Case> cases;
  for (const Encoding& encoding : all_encodings()) {
    const LazyMatrix matrix(encoding, 3 * 4096, 2304);
    cases.push_back(product_case(encoding.name, matrix, 1, false));
    cases.push_back(product_case(encoding.name, matrix, 256, false));
  }
  cases.insert(cases.end(),
               {product_case("BF16, exactly", LazyMatrix(*gguf_encoding(kBF16), 256, 2304), 512, true),
                rows_case(512, 2304),
                routing_case(512),
                experts_case(kExperts, 1, {}, *gguf_encoding(kQ4), precision),
                experts_case(kExperts, 512, {4, 25}, *gguf_encoding(kQ4), precision),
                delta_case({32, 32, 128, 128, 4}, {64, 1}),
                delta_case({96, 96, 128, 128, 4}, {64, 1}),
                delta_case({32, 16, 128, 128, 4}, {64, 1}),
                delta_case({32, 32, 128, 128, 4}, {1, 8192}),
                delta_case({96, 96, 128, 128, 4}, {1, 2048}),
                attention_case(kLatent, {16, 1}, 8192, cache),
                attention_case(kLatent, {1, 512}, 4096, cache),
                attention_case(kGrouped, {16, 1}, 8192, cache),
                attention_case(kSliding, {1, 512}, 4096, cache),
                streams_case(512, 2560),
                attention_case(kSparse, {4, 1}, 32768, cache),
                attention_case(kSparse, {1, 128}, 8192, cache),
                sinkhorn_case(512, 4096),
                attention_case(kSparseLatent, {4, 1}, 16384, cache),
                attention_case({24, 8, 128, 128, false, 1024}, {1, 512}, 2048, cache, 1024),
                image_case(16, 512, 4000, cache)});
  return cases;
}

}  // namespace

std::vector<Case> list_cases(Scale scale, Precision precision, KvCacheType cache) {
  return scale == Scale::kQuick ? quick_cases(precision, cache) : real_cases(precision, cache);
}

std::vector<Case> list_equality_cases() {
  std::vector<Case> cases = {mlp_case(3, {}), mlp_case(17, {4, 25}), mlp_case(2, {0, 0, 1, 1})};
  for (const Encoding& encoding : all_encodings()) {
    if (encoding.scheme.is_integral()) cases.push_back(rounding_product_case(encoding));
  }
  return cases;
}

}  // namespace sluice::check
