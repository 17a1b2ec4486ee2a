#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/profile.h"
#include "base/token.h"
#include "checkpoint/stored_matrix.h"
#include "ops/gpu.h"
#include "ops/state_memory.h"

namespace sluice {

class ThreadPool;

// kFast may quantize activations to 8 bits, and kExact keeps them in f32.
enum class Precision { kFast, kExact };

struct LoadedMatrices {
  Buffer memory;
  std::vector<Matrix> matrices;
};

// The hardware's measured peak memory bandwidth and compute throughput.
struct PeakRates {
  double bytes_per_s = 0;          // memory read bandwidth
  double multiply_adds_per_s = 0;  // with 8-bit integers
  double bus_bytes_per_s = 0;      // from main memory to a GPU
};

// The interface between model layers and hardware. A backend owns its memory and the layout of weights and
// state in it. Operations are batch invariant: each token's results depend only on that token and its
// sequence, bit for bit. Operands are trusted, because their shapes were checked when the model was read. One
// thread at a time may use a backend. Operations take effect in order, but may be queued until download() or
// wait().
class Backend : public StateMemory {
 public:
  // fill() takes runs of rows that start at a multiple of this.
  static constexpr std::size_t kRowUnit = 32;

  // Describes the backend for display, such as "cpu, avx512, 2 threads".
  virtual std::string description() const = 0;
  // Names every setting that changes the bits of results or of stored state.
  virtual std::string numerics_id() const = 0;
  virtual KvCacheType kv_cache_type() const = 0;
  Profile& profile() { return profile_; }

  // Returns null for a backend that works in main memory.
  virtual Gpu* gpu() { return nullptr; }
  const Gpu* gpu() const { return const_cast<Backend*>(this)->gpu(); }

  // The check functions throw if the backend cannot run the operation at that shape. Layers call them before
  // any weights are loaded, so the operations themselves only assert.
  virtual void check_attention(const AttentionShape& /*shape*/) const {}
  virtual void check_delta_rule(const DeltaShape& /*shape*/) const {}
  virtual void check_router(std::size_t /*experts*/) const {}

  // Waits for all queued operations. Until then, save() may not see what they have written.
  virtual void wait() {}

  // Allocates zeroed memory.
  virtual Buffer allocate(std::size_t bytes) = 0;
  Buffer allocate_state(StatePart /*part*/, std::size_t bytes) override { return allocate(bytes); }
  // Copies values from the host, where they are row-major and contiguous.
  virtual void upload(std::span<const float> from, Tensor to) = 0;
  // Copies values to the host, where they are row-major and contiguous.
  virtual void download(Tensor from, std::span<float> to) = 0;

  // Returns one row on the host: in place if it is there already, or else downloaded into `staging`.
  virtual std::span<const float> host_row(Tensor row, std::span<float> staging) {
    download(row, staging);
    return staging;
  }
  // Calls body(task) for each task. If host_row() needs no staging, the calls may run in parallel.
  virtual void run_on_host(std::size_t tasks, const std::function<void(std::size_t)>& body) {
    for (std::size_t task = 0; task < tasks; ++task) body(task);
  }
  // Lets the calling thread, which is about to fill() weights, run on all of the backend's NUMA nodes.
  virtual void adopt_loader_thread() const {}

  // Returns an upper bound on the backend's own working memory, given that no operation has more than
  // `floats` values in flight.
  virtual std::size_t work_bytes(std::size_t floats, const AttentionShape& shape,
                                 std::size_t context) const = 0;
  // Returns the memory that a matrix takes in this backend's layout.
  virtual std::size_t loaded_bytes(const StoredMatrix& matrix) const = 0;
  virtual LoadedMatrices load(std::span<const StoredMatrix> matrices, const Progress& progress) = 0;
  // Loads some rows of a matrix whose memory the caller has allocated. Any thread may call this, even during
  // a forward pass.
  virtual void fill(const StoredMatrix& rows, RowReader& reader, const Matrix& into,
                    std::size_t first_row) const = 0;

  virtual void embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) = 0;
  // Reads rows of a table that stays in its file. Each row of `out` takes several of them, side by side.
  virtual void look_up(const StoredMatrix& table, std::span<const std::size_t> rows, Tensor out) = 0;
  // Applies RMSNorm to each run of weight.cols values in a row. The runs take the weight's rows in turn.
  // `out` may be `in`.
  virtual void rms_norm(Tensor in, Tensor weight, float epsilon, Tensor out) = 0;
  // Applies LayerNorm to each row. `weight` and `bias` are one row each.
  virtual void layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values) = 0;
  // Each row of `heads` is at its entry in `positions`.
  virtual void clip_heads(const ClipArgs& operands, std::span<const Position> positions, Tensor heads) = 0;
  // values = cap * tanh(values / cap).
  virtual void soft_cap(float cap, Tensor values) = 0;
  // sum += term. A term whose stride is 0 is added to every row.
  virtual void add(Tensor term, Tensor sum) = 0;
  // values *= sigmoid(logits).
  virtual void gate(Tensor logits, Tensor values) = 0;
  // values = silu(values * scale).
  virtual void silu(float scale, Tensor values) = 0;
  virtual void gelu(Gelu kind, Tensor values) = 0;
  virtual void attention_residual(const AttentionResidualArgs& operands) = 0;
  // Sets `out` to the mean of stream * sigmoid(logits) over the streams, which lie side by side and are as
  // wide as `out`.
  virtual void mix_streams(Tensor logits, Tensor streams, Tensor out) = 0;
  // stream += update * 2 * sigmoid(its logit / the number of streams). `logits` is [T, streams].
  virtual void add_to_streams(Tensor update, Tensor logits, Tensor streams) = 0;
  virtual void sinkhorn_read(const SinkhornArgs& operands) = 0;
  // Mixes the streams and adds `update` to them, by the SinkhornArgs::mixing of the read before.
  virtual void sinkhorn_add(Tensor update, Tensor mixing, Tensor streams) = 0;
  // values = (1 - tanh(forget_logits)) * values + tanh(gain_logits) * message.
  virtual void blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values) = 0;
  virtual void match_gate(const MatchGateArgs& operands) = 0;
  virtual void assign(Tensor from, Tensor to) = 0;
  // Copies the last `width` columns of each head.
  virtual void assign_head_suffixes(std::size_t heads, std::size_t width, Tensor from, Tensor to) = 0;
  // Finds the rows of `values` that hold a NaN or an infinity. Their indices are in `rows`, in ascending
  // order, by the end of the next wait().
  virtual void find_non_finite(Tensor values, std::vector<std::size_t>& rows) = 0;
  // Runs independent matmuls. Adjacent matmuls with the same input share the work of preparing it.
  virtual void matmul(std::span<const MatmulArgs> products) = 0;
  // Runs one matmul per head, from the first columns of that head in `in` to its first columns in `out`.
  void matmul_heads(std::span<const Matrix* const> heads, Tensor in, Tensor out);
  virtual void mlp(const Mlp& weights, Tensor in, Tensor out) = 0;

  // Selects each token's experts. `bias`, [1, experts] or empty, affects the selection but not the weights.
  // Ties go to the lower index. A token with a non-finite score gets NaN weights.
  virtual void route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) = 0;
  virtual void experts(const MoeArgs& operands) = 0;

  virtual void delta_rule(const DeltaRuleArgs& operands, Spans spans) = 0;
  virtual void convolve(const ConvolutionArgs& operands, Spans spans) = 0;
  // Pools groups of as many positions as there are taps, into the row of each group's last token. Other rows
  // of `out` are not written. The first half of `in` has the values, and the second their logits, to which
  // the taps' weights are added. Each channel has a softmax of its own.
  virtual void softmax_pool(const ConvolutionArgs& operands, Spans spans) = 0;
  // Rotates each row of `heads` by its entry in `positions`.
  virtual void rope(const RopeArgs& operands, std::span<const Position> positions, Tensor heads) = 0;
  virtual void append_kv(const KvAppendArgs& operands, Spans spans) = 0;
  virtual void select_groups(const IndexerArgs& operands, Spans spans) = 0;
  virtual void attention(const AttentionArgs& operands, Spans spans) = 0;

 protected:
  // Some rows of one of the matrices that are being loaded.
  struct LoadPiece {
    StoredMatrix rows;
    const Matrix* into;
    std::size_t first_row;
  };

  std::size_t total_bytes(std::span<const StoredMatrix> matrices) const;
  // Places the matrices one after another in `memory`, which must hold their total_bytes(). Does not fill
  // them.
  LoadedMatrices lay_out(std::span<const StoredMatrix> matrices, Buffer memory) const;
  // Fills all pieces in parallel. `node_ends` divides the pieces among the pool's NUMA nodes.
  void fill_all(std::span<const LoadPiece> pieces, std::span<const std::size_t> node_ends, ThreadPool& pool,
                const Progress& progress) const;

 private:
  Profile profile_;
  std::vector<MatmulArgs> head_matmuls_;
};

}  // namespace sluice
