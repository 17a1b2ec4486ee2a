#include "ops/cuda/cuda_backend.h"

#include <atomic>

#include "base/error.h"
#include "base/thread_pool.h"
#include "ops/cuda/attention_driver.h"
#include "ops/cuda/delta_driver.h"
#include "ops/cuda/indexer_driver.h"
#include "ops/cuda/matmul_driver.h"
#include "ops/cuda/offload/offloader.h"
#include "ops/cuda/thresholds.h"
#include "ops/cuda/top_logits.h"
#include "ops/cuda/weights.h"
#include "ops/packed/packing.h"

namespace sluice {
namespace cuda {
namespace {

KvCacheType kv_cache_of(const CpuOptions& options) {
  if (options.cache == KvCacheType::kInt8)
    fail("the int8 KV cache is for the CPU; on a GPU, use --cache-type q8");
  return options.cache.value_or(options.precision == Precision::kFast ? KvCacheType::kQ16
                                                                      : KvCacheType::kF32);
}

class CudaBackend final : public Backend, public Gpu {
 public:
  explicit CudaBackend(const CudaOptions& options)
      : options_(options),
        queue_(options.gpu),
        capacity_(queue_.device().free_bytes()),
        host_(make_offload_host(options.cpu)),
        matmul_driver_(queue_, options.cpu.precision),
        expert_driver_(queue_, options.cpu.precision),
        offloader_(queue_, expert_driver_, *host_, options.rates),
        delta_driver_(queue_),
        attention_driver_(queue_, kv_cache_of(options.cpu)),
        indexer_driver_(queue_),
        top_logits_(queue_) {}

  // Kernels may still be writing to pinned memory that is about to be freed.
  ~CudaBackend() override { queue_.device().wait_nothrow(); }

  std::string description() const override {
    return fmt::format("cuda, {}{}", queue_.device().name(),
                       offloader_.has_layers() ? "; beside " + host_->description() : "");
  }

  std::string numerics_id() const override {
    // This version is part of the key of saved state. Raise it whenever a kernel's results or the layout of
    // state change.
    constexpr int kVersion = 2;
    return fmt::format("cuda {}, toolkit {}, sm_{}, precision {}, cache {}", kVersion, CUDART_VERSION,
                       queue_.device().architecture(), static_cast<int>(options_.cpu.precision),
                       static_cast<int>(attention_driver_.type()));
  }

  KvCacheType kv_cache_type() const override { return attention_driver_.type(); }

  Gpu* gpu() override { return this; }
  std::uint64_t capacity() const override { return capacity_; }
  bool has_unified_memory() const override { return queue_.device().has_unified_memory(); }
  Backend& host() const override { return *host_; }
  bool matches_host(const Scheme& scheme) const override {
    return options_.cpu.precision == Precision::kFast && scheme.is_integral();
  }
  GpuCounters counters() const override { return queue_.device().counters(); }

  void set_limits(const GpuLimits& limits) override {
    offloader_.set_limits(limits);
    queue_.reserve(limits.work);
  }

  std::unique_ptr<Buffer::Owner> offload(std::span<const ExpertProvider* const> layers,
                                         std::span<const Buffer> memory) override {
    expert_driver_.forget_tables();
    return offloader_.add_layers(layers, memory, *this);
  }

  std::span<const TopLogits> top_logits(Tensor logits, std::span<const float> temperatures) override {
    timed("sampling", [&] { top_logits_.start(logits, temperatures); });
    wait();
    return top_logits_.collect(logits, temperatures);
  }

  void check_attention(const AttentionShape& shape) const override {
    if (shape.key_dim <= kMaxKeyDim && shape.value_dim <= kMaxValueDim) return;
    fail("the CUDA backend takes keys of up to {} and values of up to {}, and this model's have {} and {}",
         kMaxKeyDim, kMaxValueDim, shape.key_dim, shape.value_dim);
  }

  void check_delta_rule(const DeltaShape& shape) const override {
    if (std::max(shape.key_dim, shape.value_dim) <= kMaxDeltaDim) return;
    fail("the CUDA backend takes delta heads of up to {0} by {0}, and this model's are {1} by {2}",
         kMaxDeltaDim, shape.key_dim, shape.value_dim);
  }

  void check_router(std::size_t experts) const override {
    if (experts > kMaxExperts)
      fail("the CUDA backend takes up to {} experts in a layer, and this model has {}", kMaxExperts, experts);
  }

  void wait() override {
    std::vector<std::size_t>* rows = std::exchange(non_finite_rows_, nullptr);
    queue_.wait();
    for (std::size_t row = 0; rows != nullptr && row < flagged_rows_; ++row) {
      if (flags_.address().as<std::uint8_t>()[row] != 0) rows->push_back(row);
    }
  }

  Buffer allocate(std::size_t bytes) override { return queue_.allocate(bytes); }
  void upload(std::span<const float> from, Tensor to) override { queue_.upload(dense(from, to), to); }
  void download(Tensor from, std::span<float> to) override { queue_.download(from, dense(to, from)); }

  std::size_t page_bytes(const AttentionShape& shape) const override {
    return attention_driver_.page_bytes(shape);
  }
  std::size_t piece_bytes() const override { return std::size_t{1} << 22; }
  void copy(Address from, Address to, std::size_t bytes) override {
    queue_.copy(from.as<void>(), to.as<void>(), bytes, cudaMemcpyDeviceToDevice);
  }
  void save(Address from, std::span<std::byte> to) const override {
    queue_.device().read_on_side_stream(from, to);
  }
  void restore(std::span<const std::byte> from, Address to) override {
    queue_.device().write_on_side_stream(from, to);
  }

  std::size_t work_bytes(std::size_t floats, const AttentionShape& shape,
                         std::size_t context) const override {
    constexpr std::size_t kTaskBytes = std::size_t{4} << 20;  // the experts' tasks, and their lists of rows
    return std::max({floats * sizeof(float) + kTaskBytes, AttentionDriver::work_bytes(shape),
                     IndexerDriver::work_bytes(shape.indexer, context)});
  }

  std::size_t loaded_bytes(const StoredMatrix& matrix) const override {
    return round_up(packed::packed_bytes(matrix), 256);
  }

  LoadedMatrices load(std::span<const StoredMatrix> matrices, const Progress& progress) override {
    constexpr std::size_t kPieceWeights = std::size_t{1} << 22;
    expert_driver_.forget_tables();
    LoadedMatrices loaded = lay_out(matrices, allocate(total_bytes(matrices)));
    std::vector<LoadPiece> pieces;
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const StoredMatrix& matrix = matrices[i];
      const std::size_t rows = round_up(ceil_div(kPieceWeights, matrix.cols), kRowUnit);
      for (std::size_t first = 0; first < matrix.rows; first += rows)
        pieces.push_back(
            {matrix.slice(first, std::min(rows, matrix.rows - first)), &loaded.matrices[i], first});
    }
    ThreadPool pool(pieces.size() > 1 ? options_.cpu.threads : 1, Topology());
    fill_all(pieces, std::array{pieces.size()}, pool, progress);
    return loaded;
  }

  void fill(const StoredMatrix& rows, RowReader& reader, const Matrix& into,
            std::size_t first_row) const override {
    static_assert(kRowUnit % packed::kTileRows == 0);
    std::vector<std::uint8_t> tiles(packed::packed_bytes(rows));
    packed::pack_tiles(rows, reader, tiles.data());
    queue_.device().write_on_side_stream(
        std::as_bytes(std::span(tiles)),
        into.data + first_row / packed::kTileRows * describe(into).tile_bytes);
  }

  void embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) override {
    timed("embed", [&] {
      queue_.add(embed_tokens({describe(table), queue_.stage(tokens), out, scale}, tokens.size()));
    });
  }

  // The host reads the rows, and they cross the bus as a staged input.
  void look_up(const StoredMatrix& table, std::span<const std::size_t> rows, Tensor out) override {
    const std::size_t per_token = out.cols / table.cols;
    for (std::size_t first = 0; first < out.rows; first += kMaxLookedUpTokens) {
      const Tensor part = out.slice(first, std::min(kMaxLookedUpTokens, out.rows - first));
      looked_up_.resize(part.rows * part.cols);
      host_->look_up(table, rows.subspan(first * per_token, part.rows * per_token), dense(looked_up_, part));
      if (first != 0) queue_.wait();  // which frees the staging memory
      assign(dense({queue_.stage(looked_up_), looked_up_.size()}, part), part);
    }
  }

  void rms_norm(Tensor in, Tensor weight, float epsilon, Tensor out) override {
    const NormCall call{in,      out,         weight.row(0), static_cast<int>(weight.cols),
                        epsilon, weight.rows, weight.stride};
    launch("norm", normalize(call, in.rows, in.cols / weight.cols));
  }

  void layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values) override {
    const NormCall norm{values, values, weight.row(0), static_cast<int>(values.cols), epsilon};
    launch("norm", layer_norm_rows({norm, bias.row(0)}, values.rows));
  }

  void clip_heads(const ClipArgs& op, std::span<const Position> positions, Tensor heads) override {
    position_factors_.clear();
    for (const Position position : positions) position_factors_.push_back(op.factor_at(position));
    const ClipCall call{heads, op.scales, op.growth == 0 ? nullptr : queue_.stage(position_factors_),
                        static_cast<int>(op.head_dim), op.limit};
    launch("norm", clip_head_rows(call, heads.rows, heads.cols / op.head_dim));
  }

  void soft_cap(float cap, Tensor values) override {
    launch("gate", soft_cap_rows({values, static_cast<int>(values.cols), cap}, values.rows));
  }

  void add(Tensor term, Tensor sum) override { launch("add", add_rows({term, sum, sum.cols}, sum.rows)); }

  void gate(Tensor logits, Tensor values) override {
    launch("gate", gate_rows({logits, values, values.cols}, values.rows));
  }

  void attention_residual(const AttentionResidualArgs& op) override {
    const AttentionResidualCall call{.entries = op.entries,
                                     .query = op.query.row(0),
                                     .out = op.out,
                                     .width = static_cast<int>(op.out.cols),
                                     .count = static_cast<int>(op.entries.cols / op.out.cols),
                                     .epsilon = op.epsilon,
                                     .scale = op.scale,
                                     .averages_normalized = op.averages_normalized};
    launch("residuals", attention_residual_rows(call, op.out.rows));
  }

  void silu(float scale, Tensor values) override {
    launch("gate", silu_rows({values, static_cast<int>(values.cols), scale}, values.rows));
  }

  void gelu(Gelu kind, Tensor values) override {
    launch("gate", gelu_rows(kind, {values, static_cast<int>(values.cols), 1}, values.rows));
  }

  void mix_streams(Tensor logits, Tensor streams, Tensor out) override {
    launch("residuals", mix_stream_rows(streams_call(streams, logits, out), out.rows));
  }

  void add_to_streams(Tensor update, Tensor logits, Tensor streams) override {
    launch("residuals", add_to_stream_rows(streams_call(streams, logits, update), update.rows));
  }

  void sinkhorn_read(const SinkhornArgs& op) override {
    const SinkhornCall call{.read = streams_call(op.streams, op.logits, op.out),
                            .mixing = op.mixing,
                            .shifts = op.shifts.row(0),
                            .scales = op.scales.row(0),
                            .iterations = op.iterations,
                            .epsilon = op.epsilon,
                            .norm_epsilon = op.norm_epsilon};
    launch("residuals", sinkhorn_read_rows(call, op.out.rows));
  }

  void sinkhorn_add(Tensor update, Tensor mixing, Tensor streams) override {
    launch("residuals", sinkhorn_add_rows(streams_call(streams, mixing, update), update.rows));
  }

  void blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values) override {
    launch("residuals",
           blend_message_rows({forget_logits, gain_logits, {message, values, values.cols}}, values.rows));
  }

  void match_gate(const MatchGateArgs& op) override {
    launch("gate", match_gate_rows({op.keys, op.queries, op.value, op.out, op.value.cols}, op.out.rows,
                                   op.out.cols / op.value.cols));
  }

  void assign(Tensor from, Tensor to) override { assign_head_suffixes(1, from.cols, from, to); }

  // The addresses are staged as inputs instead of kernel arguments, since some belong to a sequence.
  void assign_head_suffixes(std::size_t heads, std::size_t width, Tensor from, Tensor to) override {
    const auto first_end = [&](Tensor all) { return all.columns(all.cols / heads - width, width); };
    const Copy copy{first_end(from), first_end(to), width, from.cols / heads, to.cols / heads};
    launch("copy", copy_rows(queue_.stage(std::array{copy}), from.rows, width, heads));
  }

  void find_non_finite(Tensor values, std::vector<std::size_t>& rows) override {
    auto* flags = queue_.pinned(flags_, round_up(values.rows, 4096)).as<std::uint8_t>();
    launch("check", flag_non_finite(values, values.rows, values.cols, flags));
    queue_.device().count_bytes(values.rows, cudaMemcpyDeviceToHost);
    flagged_rows_ = values.rows;
    rows.clear();
    non_finite_rows_ = &rows;
  }

  void matmul(std::span<const MatmulArgs> products) override {
    timed("matmul", [&] { matmul_driver_.matmul(products); });
  }

  void mlp(const Mlp& weights, Tensor in, Tensor out) override {
    timed("mlp", [&] {
      if (const OffloadedLayer* layer = offloader_.find(weights))
        return offloader_.run(*layer, {&layer->provider(), {}, nullptr, {}, in, out});
      matmul_driver_.mlp(weights, in, out);
    });
  }

  void route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) override {
    assert(logits.cols <= kMaxExperts);
    const RouteCall call{.logits = logits,
                         .bias = Rows(bias).data,
                         .experts = out.experts,
                         .weights = out.weights,
                         .count = static_cast<int>(logits.cols),
                         .top_k = static_cast<int>(routing.top_k),
                         .groups = static_cast<int>(routing.groups),
                         .top_groups = static_cast<int>(routing.top_groups),
                         .scale = routing.scale,
                         .is_softmax = routing.score == Routing::Score::kSoftmax,
                         .renormalizes = routing.renormalize};
    launch("route", route_tokens(call, logits.rows));
  }

  void experts(const MoeArgs& op) override {
    timed("experts", [&] {
      if (const OffloadedLayer* layer = offloader_.find(op.provider)) return offloader_.run(*layer, op);
      expert_driver_.run(op);
    });
  }

  void delta_rule(const DeltaRuleArgs& op, Spans spans) override {
    timed("delta rule", [&] { delta_driver_.run(op, spans); });
  }

  void rope(const RopeArgs& op, std::span<const Position> positions, Tensor heads) override {
    const auto pairs = static_cast<int>(op.inv_freq.cols);
    const RopeCall call{.heads = heads,
                        .positions = queue_.stage(positions),
                        .frequencies = op.inv_freq,
                        .axes = op.inv_freq.rows,
                        .pairs = pairs,
                        .gap = op.is_interleaved ? 1 : pairs,
                        .head_dim = static_cast<int>(op.head_dim),
                        .head_count = static_cast<int>(heads.cols / op.head_dim),
                        .attention_factor = op.attention_factor,
                        .pair_step = op.is_interleaved ? 2 : 1};
    launch("rope", apply_rope(call, positions.size()));
  }

  void convolve(const ConvolutionArgs& op, Spans spans) override {
    const ConvolutionCall call = stage_convolution(op, spans);
    for (const Launch& each : convolve_rows(call, rows_in(spans))) launch("convolution", each);
  }

  void softmax_pool(const ConvolutionArgs& op, Spans spans) override {
    const ConvolutionCall call = stage_convolution(op, spans);
    for (const Launch& each : softmax_pool_rows(call, rows_in(spans))) launch("indexer", each);
  }

  void select_groups(const IndexerArgs& op, Spans spans) override {
    timed("indexer", [&] { indexer_driver_.run(op, spans); });
  }

  void append_kv(const KvAppendArgs& op, Spans spans) override {
    timed("attention", [&] { attention_driver_.append(op, spans); });
  }

  void attention(const AttentionArgs& op, Spans spans) override {
    timed("attention", [&] { attention_driver_.attend(op, spans); });
  }

 private:
  // Views the host's values as a tensor with the shape of `like`.
  static Tensor dense(std::span<const float> values, Tensor like) {
    assert(values.size() == like.rows * like.cols);
    return {Address(const_cast<float*>(values.data())), like.rows, like.cols, like.cols};
  }

  static StreamsCall streams_call(Tensor streams, Tensor logits, Tensor single) {
    return {streams, logits, single, static_cast<int>(single.cols),
            static_cast<int>(streams.cols / single.cols)};
  }

  static std::size_t rows_in(Spans spans) {
    return spans.empty() ? 0 : spans.back().first_row + spans.back().rows - spans.front().first_row;
  }

  ConvolutionCall stage_convolution(const ConvolutionArgs& op, Spans spans) {
    convolved_spans_.clear();
    for (const SpanState& span : spans) {
      convolved_spans_.push_back({op.history.row(span, 0).row(0), static_cast<int>(span.first_row),
                                  static_cast<int>(span.first_row + span.rows), span.position});
    }
    const std::size_t heads = op.dynamic_taps.cols / op.weight.rows;
    return {.in = op.in,
            .weight = op.weight,
            .out = op.out,
            .spans = queue_.stage(convolved_spans_),
            .cols = static_cast<int>(op.in.cols),
            .taps = static_cast<int>(op.weight.rows),
            .dilation = static_cast<int>(op.dilation),
            .history_rows = static_cast<int>(op.history.rows()),
            .dynamic_taps = op.dynamic_taps,
            .head_dim = static_cast<int>(heads == 0 ? 0 : op.in.cols / heads),
            .dynamic_scale = op.dynamic_scale};
  }

  template <class Action>
  void timed(std::string_view zone_name, const Action& action) {
    if (!options_.profiles) return action();
    const Profile::Zone zone(profile(), zone_name);
    action();
    queue_.wait();
  }

  void launch(std::string_view zone_name, const Launch& call) {
    timed(zone_name, [&] { queue_.add(call); });
  }

  CudaOptions options_;
  Queue queue_;
  std::uint64_t capacity_;
  std::unique_ptr<OffloadHost> host_;
  MatmulDriver matmul_driver_;
  ExpertDriver expert_driver_;
  Offloader offloader_;
  DeltaDriver delta_driver_;
  AttentionDriver attention_driver_;
  IndexerDriver indexer_driver_;
  TopLogitsFinder top_logits_;
  std::vector<float> looked_up_;
  std::vector<ConvolvedSpan> convolved_spans_;
  std::vector<float> position_factors_;
  PinnedMemory flags_;
  std::size_t flagged_rows_ = 0;
  std::vector<std::size_t>* non_finite_rows_ = nullptr;  // until wait() has set them
};

}  // namespace
}  // namespace cuda

std::optional<std::string> find_cuda_gpu() {
  int count = 0;
  cudaDeviceProp facts{};
  const bool is_found = cudaGetDeviceCount(&count) == cudaSuccess && count > 0 &&
                        cudaGetDeviceProperties(&facts, 0) == cudaSuccess &&
                        10 * facts.major + facts.minor >= cuda::kOldestArchitecture;
  return is_found ? std::optional<std::string>(facts.name) : std::nullopt;
}

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return std::make_unique<cuda::CudaBackend>(options);
}

}  // namespace sluice
