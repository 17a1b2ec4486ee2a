#include "ops/cpu/cpu_backend.h"

#include <fmt/core.h>

#include <atomic>

#include "ops/cpu/attender.h"
#include "ops/cpu/expert_mixer.h"
#include "ops/cpu/isa.h"
#include "ops/cpu/packing.h"
#include "ops/cpu/router.h"
#include "ops/host_backend.h"

namespace sluice {
namespace cpu {
namespace {

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : HostBackend(options.threads == 0 ? usable_cores() : options.threads),
        isa_(options.isa == "auto" ? available_isas().front() : options.isa),
        workers_(pool(), kernels_for(isa_)),
        multiplier_(workers_, options.precision),
        expert_mixer_(workers_, multiplier_),
        attender_(workers_, options.cache.value_or(options.precision == Precision::kFast ? CacheType::kQ16
                                                                                         : CacheType::kF32)) {
  }

  std::string description() const override {
    return fmt::format("cpu, {}, {} thread{}", isa_, threads(), threads() == 1 ? "" : "s");
  }

  std::size_t page_bytes(const AttentionShape& shape) const override { return attender_.page_bytes(shape); }

  std::size_t loaded_bytes(const StoredMatrix& matrix) const override {
    return round_up(ceil_div(matrix.rows, kTileRows) * tile_bytes(matrix.encoding.scheme, matrix.cols), 64);
  }

  LoadedMatrices load(std::span<const StoredMatrix> matrices, const Progress& progress) override {
    LoadedMatrices loaded = place(matrices);
    struct Piece {
      StoredMatrix rows;
      std::uint8_t* tiles;
    };
    constexpr std::size_t kPieceRows = 128 * kTileRows;
    std::vector<Piece> pieces;
    std::uint64_t total = 0;
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      auto* tiles = loaded.matrices[i].data.as<std::uint8_t>();
      for (std::size_t first = 0; first < matrices[i].rows; first += kPieceRows) {
        pieces.push_back({matrices[i].slice(first, std::min(kPieceRows, matrices[i].rows - first)), tiles});
        tiles += loaded_bytes(pieces.back().rows);
        total += pieces.back().rows.stored_bytes();
      }
    }

    std::vector<RowReader> readers(threads());
    std::atomic<std::uint64_t> done = 0;
    pool().run(pieces.size(), [&](std::size_t i, std::size_t thread) {
      pack_tiles(pieces[i].rows, readers[thread], pieces[i].tiles);
      done += pieces[i].rows.stored_bytes();
      if (progress && thread == 0) progress(done, total);
    });
    if (progress) progress(total, total);
    return loaded;
  }

  void embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) override {
    const Profile::Zone zone(profile(), "embed");
    workers_.run(tokens.size(), [&](std::size_t row, WorkArea& area) {
      auto* tile = area.take<float>(table.cols * kTileRows);
      workers_.kernels().matrix.widen(tile_of(table, tokens[row] / kTileRows), tokens[row] % kTileRows, 1,
                                      tile);
      for (std::size_t i = 0; i < table.cols; ++i)
        out.row(row)[i] = tile[i * kTileRows + tokens[row] % kTileRows] * scale;
    });
  }

  void rms_norm(Tensor in, Tensor gain, float epsilon, Tensor out) override {
    const Profile::Zone zone(profile(), "norm");
    workers_.run(in.rows, [&](std::size_t row, WorkArea& /*area*/) {
      for (std::size_t at = 0; at < in.cols; at += gain.cols) {
        workers_.kernels().row.rms_norm(in.row(row) + at, gain.row(0), gain.cols, epsilon, out.row(row) + at);
      }
    });
  }

  void add(Tensor term, Tensor sum) override {
    const Profile::Zone zone(profile(), "add");
    workers_.run(sum.rows, [&](std::size_t row, WorkArea& /*area*/) {
      workers_.kernels().row.add_scaled(term.row(row), 1, sum.cols, sum.row(row));
    });
  }

  void gate(Tensor logits, Tensor values) override {
    const Profile::Zone zone(profile(), "gate");
    workers_.run(values.rows, [&](std::size_t row, WorkArea& /*area*/) {
      workers_.kernels().row.gate(logits.row(row), values.cols, values.row(row));
    });
  }

  void mix_residuals(const ResidualMix& op) override {
    const Profile::Zone zone(profile(), "residuals");
    workers_.run(op.out.rows, [&](std::size_t row, WorkArea& area) {
      workers_.kernels().row.mix_residuals(op, row, area.take<float>(op.entries.cols / op.out.cols));
    });
  }

  void matmul(std::span<const Product> products) override {
    const Profile::Zone zone(profile(), "matmul");
    multiplier_.matmul(products);
  }

  void mlp(const Mlp& weights, Tensor in, Tensor out) override {
    const Profile::Zone zone(profile(), "mlp");
    multiplier_.mlp(weights, in, out);
  }

  void route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) override {
    const Profile::Zone zone(profile(), "route");
    workers_.run(logits.rows, [&](std::size_t row, WorkArea& area) {
      route_token(workers_.kernels().row, routing, logits, bias, out, row, area);
    });
  }

  void experts(const ExpertSum& op) override {
    const Profile::Zone zone(profile(), "experts");
    expert_mixer_.mix(op);
  }

  // With few heads for the threads, each is cut into runs of columns, and whichever ends last finishes it.
  void delta_rule(const DeltaRule& op, Spans spans) override {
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

  void attention(const Attention& op, Spans spans) override {
    const Profile::Zone zone(profile(), "attention");
    attender_.attend(op, spans);
  }

 private:
  std::string isa_;
  Workers workers_;
  Multiplier multiplier_;
  ExpertMixer expert_mixer_;
  Attender attender_;
  std::vector<std::size_t> parts_left_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

}  // namespace sluice
