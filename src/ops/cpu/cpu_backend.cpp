#include "ops/cpu/cpu_backend.h"

#include <fmt/format.h>

#include <atomic>

#include "base/error.h"
#include "ops/cpu/attention_driver.h"
#include "ops/cpu/indexer_driver.h"
#include "ops/cpu/isa.h"
#include "ops/cpu/moe_driver.h"
#include "ops/cpu/router.h"
#include "ops/packed/packing.h"

namespace sluice {
namespace cpu {
namespace {

std::string isa_of(const CpuOptions& options) {
  return options.isa == "auto" ? available_isas().front() : options.isa;
}

KvCacheType kv_cache_of(const CpuOptions& options) {
  return options.cache.value_or(options.precision == Precision::kExact ? KvCacheType::kF32
                                                                       : KvCacheType::kInt8);
}

class CpuBackend : public OffloadHost {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : OffloadHost(options.threads, options.topology ? *options.topology : Topology::read()),
        isa_(isa_of(options)),
        precision_(options.precision),
        workers_(pool(), kernels_for(isa_)),
        matmul_driver_(workers_, options.precision),
        moe_driver_(workers_, matmul_driver_),
        attention_driver_(workers_, kv_cache_of(options)),
        indexer_driver_(workers_) {}

  std::string description() const override {
    return fmt::format("cpu, {}, {} thread{}", isa_, threads(), threads() == 1 ? "" : "s");
  }

  std::string numerics_id() const override {
    // This version is part of the key of saved state. Raise it whenever a kernel's results or the layout of
    // state change.
    constexpr int kVersion = 2;
    return fmt::format("cpu {}, {}, precision {}, cache {}", kVersion, isa_, static_cast<int>(precision_),
                       static_cast<int>(attention_driver_.type()));
  }

  KvCacheType kv_cache_type() const override { return attention_driver_.type(); }

  void check_attention(const AttentionShape& shape) const override {
    if (kv_cache_type() != KvCacheType::kInt8 || std::max(shape.key_dim, shape.value_dim) <= kMaxInt8Dim)
      return;
    fail(
        "the int8 KV cache takes keys and values of up to {}, and this model's have {} and {}; use "
        "--cache-type q16",
        kMaxInt8Dim, shape.key_dim, shape.value_dim);
  }

  std::size_t page_bytes(const AttentionShape& shape) const override {
    return attention_driver_.page_bytes(shape);
  }

  std::size_t work_bytes(std::size_t floats, const AttentionShape& shape,
                         std::size_t context) const override {
    constexpr std::size_t kThreadBytes = std::size_t{4} << 20;  // its stack and a dequantized tile
    return floats * sizeof(float) + attention_driver_.work_bytes(shape, context) +
           IndexerDriver::work_bytes(shape.indexer, context) + threads() * kThreadBytes;
  }

  std::size_t loaded_bytes(const StoredMatrix& matrix) const override {
    return round_up(packed_bytes(matrix), 64);
  }

  LoadedMatrices load(std::span<const StoredMatrix> matrices, const Progress& progress) override {
    LoadedMatrices loaded =
        pool().nodes() == 1 ? lay_out(matrices, allocate(total_bytes(matrices))) : lay_out_by_node(matrices);
    constexpr std::size_t kPieceTiles = 128;
    std::vector<LoadPiece> pieces;
    std::vector<std::size_t> node_ends;
    // Each NUMA node packs the tiles that it will multiply.
    for (std::size_t node = 0; node < pool().nodes(); ++node) {
      for (std::size_t i = 0; i < matrices.size(); ++i) {
        const Matrix& matrix = loaded.matrices[i];
        const auto [first, end] = pool().part_of(node, tile_count(matrix));
        for (std::size_t tile = first; tile < end; tile += kPieceTiles) {
          const std::size_t end_row = std::min(std::min(end, tile + kPieceTiles) * kTileRows, matrix.rows);
          pieces.push_back(
              {matrices[i].slice(tile * kTileRows, end_row - tile * kTileRows), &matrix, tile * kTileRows});
        }
      }
      node_ends.push_back(pieces.size());
    }
    fill_all(pieces, node_ends, pool(), progress);
    return loaded;
  }

  void fill(const StoredMatrix& rows, RowReader& reader, const Matrix& into,
            std::size_t first_row) const override {
    static_assert(kRowUnit % kTileRows == 0);
    pack_tiles(rows, reader, workers_.tile_address(into, first_row / kTileRows));
  }

  void embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) override {
    const Profile::Zone zone(profile(), "embed");
    workers_.run(tokens.size(), [&](std::size_t row, WorkArea& area) {
      auto* tile = area.take<float>(table.cols * kTileRows);
      workers_.kernels().matrix.dequantize(workers_.tile_of(table, tokens[row] / kTileRows),
                                           tokens[row] % kTileRows, 1, tile);
      for (std::size_t i = 0; i < table.cols; ++i)
        out.row(row)[i] = tile[i * kTileRows + tokens[row] % kTileRows] * scale;
    });
  }

  void rms_norm(Tensor in, Tensor weight, float epsilon, Tensor out) override {
    for_each_row("norm", in, [&](std::size_t row) {
      for (std::size_t at = 0; at < in.cols; at += weight.cols) {
        workers_.kernels().row.rms_norm(in.row(row) + at, weight.row(at / weight.cols % weight.rows),
                                        weight.cols, epsilon, out.row(row) + at);
      }
    });
  }

  void layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values) override {
    for_each_row("norm", values, [&](std::size_t row) {
      workers_.kernels().row.layer_norm(weight, bias, epsilon, values, row);
    });
  }

  void clip_heads(const ClipArgs& op, std::span<const Position> positions, Tensor heads) override {
    for_each_row("norm", heads, [&](std::size_t row) {
      workers_.kernels().row.clip_heads(op, op.factor_at(positions[row]), heads, row);
    });
  }

  void soft_cap(float cap, Tensor values) override {
    const Profile::Zone zone(profile(), "gate");
    // One row of logits is long enough to divide among the threads.
    constexpr std::size_t kPartCols = 2048;
    const std::size_t parts = ceil_div(values.cols, kPartCols);
    workers_.run_light(values.rows * parts, kPartCols, [&](std::size_t task, WorkArea& /*area*/) {
      const std::size_t first = task % parts * kPartCols;
      workers_.kernels().row.soft_cap(cap, values.columns(first, std::min(kPartCols, values.cols - first)),
                                      task / parts);
    });
  }

  void add(Tensor term, Tensor sum) override {
    for_each_row("add", sum,
                 [&](std::size_t row) { workers_.kernels().row.add(term.row(row), sum.cols, sum.row(row)); });
  }

  void gate(Tensor logits, Tensor values) override {
    for_each_row("gate", values, [&](std::size_t row) {
      workers_.kernels().row.gate(logits.row(row), values.cols, values.row(row));
    });
  }

  void attention_residual(const AttentionResidualArgs& op) override {
    const Profile::Zone zone(profile(), "residuals");
    workers_.run(op.out.rows, [&](std::size_t row, WorkArea& area) {
      workers_.kernels().row.attention_residual(op, row, area.take<float>(2 * op.entries.cols / op.out.cols));
    });
  }

  void silu(float scale, Tensor values) override {
    for_each_row("gate", values, [&](std::size_t row) { workers_.kernels().row.silu(scale, values, row); });
  }

  void gelu(Gelu kind, Tensor values) override {
    for_each_row("gate", values, [&](std::size_t row) { workers_.kernels().row.gelu(kind, values, row); });
  }

  void mix_streams(Tensor logits, Tensor streams, Tensor out) override {
    for_each_row("residuals", streams,
                 [&](std::size_t row) { workers_.kernels().row.mix_streams(logits, streams, out, row); });
  }

  void add_to_streams(Tensor update, Tensor logits, Tensor streams) override {
    for_each_row("residuals", streams, [&](std::size_t row) {
      workers_.kernels().row.add_to_streams(update, logits, streams, row);
    });
  }

  void sinkhorn_read(const SinkhornArgs& op) override {
    for_each_row("residuals", op.streams,
                 [&](std::size_t row) { workers_.kernels().row.sinkhorn_read(op, row); });
  }

  void sinkhorn_add(Tensor update, Tensor mixing, Tensor streams) override {
    for_each_row("residuals", streams,
                 [&](std::size_t row) { workers_.kernels().row.sinkhorn_add(update, mixing, streams, row); });
  }

  void blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values) override {
    for_each_row("residuals", values, [&](std::size_t row) {
      workers_.kernels().row.blend_message(forget_logits, gain_logits, message, values, row);
    });
  }

  void match_gate(const MatchGateArgs& op) override {
    for_each_row("gate", op.out, [&](std::size_t row) { workers_.kernels().row.match_gate(op, row); });
  }

  void matmul(std::span<const MatmulArgs> products) override {
    const Profile::Zone zone(profile(), "matmul");
    matmul_driver_.matmul(products);
  }

  void mlp(const Mlp& weights, Tensor in, Tensor out) override {
    const Profile::Zone zone(profile(), "mlp");
    matmul_driver_.mlp(weights, in, out);
  }

  void mlps(std::span<const MlpRows> mlps) override { matmul_driver_.mlps(mlps); }

  void visit_tiles(const Matrix& matrix,
                   const std::function<void(std::span<const std::byte>)>& take) const override {
    if (matrix.node_parts == nullptr)
      return take({matrix.data.as<std::byte>(), tile_count(matrix) * tile_bytes(matrix.scheme, matrix.cols)});
    for (std::size_t node = 0; node < workers_.nodes(); ++node)
      take({matrix.node_parts[node].as<std::byte>(), workers_.part_bytes(matrix, node)});
  }

  void route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) override {
    const Profile::Zone zone(profile(), "route");
    workers_.run(logits.rows, [&](std::size_t row, WorkArea& area) {
      route_token(workers_.kernels().row, routing, logits, bias, out, row, area);
    });
  }

  void experts(const MoeArgs& op) override {
    const Profile::Zone zone(profile(), "experts");
    moe_driver_.mix(op);
  }

  // If there are too few heads for the threads, each head is cut into runs of columns, and the task that ends
  // last finishes the head.
  void delta_rule(const DeltaRuleArgs& op, Spans spans) override {
    const Profile::Zone zone(profile(), "delta rule");
    const DeltaKernels& kernels = workers_.kernels().delta;
    const std::size_t heads = spans.size() * op.shape.heads;
    const std::size_t columns = heads >= 4 * threads() ? op.shape.value_dim : DeltaShape::kDimUnit;
    const std::size_t parts = op.shape.value_dim / columns;
    parts_left_.assign(heads, parts);
    workers_.run(heads * parts, [&](std::size_t task, WorkArea& area) {
      const std::size_t index = task / parts;
      const DeltaHead head{&op, &spans[index / op.shape.heads], index % op.shape.heads};
      kernels.recur(head, task % parts * columns, columns, area.take<float>(delta_work_floats(op.shape)));
      if (--std::atomic_ref(parts_left_[index]) == 0) kernels.finish(head);
    });
  }

  void convolve(const ConvolutionArgs& op, Spans spans) override {
    const RowKernels& kernels = workers_.kernels().row;
    const std::size_t heads = op.dynamic_taps.cols / op.weight.rows;
    for (const SpanState& span : spans) {
      const Tensor out = op.out.slice(span.first_row, span.rows);
      for_each_row("convolution", out, [&](std::size_t token) {
        std::fill_n(out.row(token), out.cols, 0);
        for (std::size_t tap = 0; tap < op.weight.rows; ++tap) {
          const float* in = tap_input(op, span, token, tap);
          if (in == nullptr) continue;
          kernels.add_product(op.weight.row(tap), in, out.cols, out.row(token));
          for (std::size_t head = 0; head < heads; ++head) {
            const std::size_t dim = out.cols / heads;
            kernels.add_scaled(in + head * dim, dynamic_tap(op, span.first_row + token, head, tap), dim,
                               out.row(token) + head * dim);
          }
        }
      });
    }
    advance_history(op, spans);
  }

  void softmax_pool(const ConvolutionArgs& op, Spans spans) override {
    for (const SpanState& span : spans) {
      for_each_row("indexer", op.in.slice(span.first_row, span.rows), [&](std::size_t token) {
        if ((span.position + token + 1) % op.weight.rows != 0) return;
        std::array<const float*, IndexerShape::kMaxGroup> taps{};
        for (std::size_t tap = 0; tap < op.weight.rows; ++tap) taps.at(tap) = tap_input(op, span, token, tap);
        workers_.kernels().row.softmax_pool(op, taps.data(), span.first_row + token);
      });
    }
    advance_history(op, spans);
  }

  void select_groups(const IndexerArgs& op, Spans spans) override {
    const Profile::Zone zone(profile(), "indexer");
    store_group_keys(op, spans);
    if (!op.queries.empty()) indexer_driver_.select(op, spans);
  }

  void append_kv(const KvAppendArgs& op, Spans spans) override {
    const Profile::Zone zone(profile(), "attention");
    attention_driver_.append(op, spans);
  }

  void attention(const AttentionArgs& op, Spans spans) override {
    const Profile::Zone zone(profile(), "attention");
    attention_driver_.attend(op, spans);
  }

 private:
  // Calls body(row) for an operation that passes once over each of these rows.
  template <class Body>
  void for_each_row(std::string_view zone_name, Tensor rows, const Body& body) {
    const Profile::Zone zone(profile(), zone_name);
    workers_.run_light(rows.rows, rows.cols, [&](std::size_t row, WorkArea& /*area*/) { body(row); });
  }

  // Keeps each NUMA node's tiles of all the matrices together, so that huge pages can lie on one node each. A
  // page comes from the node of the thread that first writes to it. The tables of the parts come first.
  LoadedMatrices lay_out_by_node(std::span<const StoredMatrix> matrices) {
    const std::size_t nodes = pool().nodes();
    const std::size_t table_bytes = round_up(matrices.size() * nodes * sizeof(Address), 64);
    // Each part may be rounded up by a cache line.
    LoadedMatrices loaded{allocate(table_bytes + total_bytes(matrices) + matrices.size() * nodes * 64), {}};
    auto* table = loaded.memory.address().as<Address>();
    for (std::size_t i = 0; i < matrices.size(); ++i)
      loaded.matrices.push_back(
          {matrices[i].rows, matrices[i].cols, matrices[i].encoding.scheme, {}, table + i * nodes});
    Address next = loaded.memory.address() + table_bytes;
    for (std::size_t node = 0; node < nodes; ++node) {
      for (std::size_t i = 0; i < matrices.size(); ++i)
        table[i * nodes + node] =
            std::exchange(next, next + round_up(workers_.part_bytes(loaded.matrices[i], node), 64));
    }
    return loaded;
  }

  std::string isa_;
  Precision precision_;
  Workers workers_;
  MatmulDriver matmul_driver_;
  MoeDriver moe_driver_;
  AttentionDriver attention_driver_;
  IndexerDriver indexer_driver_;
  std::vector<std::size_t> parts_left_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) { return make_offload_host(options); }

std::unique_ptr<OffloadHost> make_offload_host(const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

double measure_multiply_rate(const CpuOptions& options) {
  constexpr std::size_t kRounds = 100'000;
  constexpr double kSeconds = 0.5;
  const auto multiply = cpu::kernels_for(cpu::isa_of(options)).matrix.multiply_bare;
  ThreadPool pool(options.threads);
  double best = 0;
  for (const Stopwatch all; best == 0 || all.seconds() < kSeconds;) {
    std::atomic<std::size_t> done = 0;
    const Stopwatch one;
    pool.run(pool.size(), [&](std::size_t /*task*/, std::size_t /*thread*/) { done += multiply(kRounds); });
    best = std::max(best, static_cast<double>(done) / one.seconds());
  }
  return best;
}

}  // namespace sluice
