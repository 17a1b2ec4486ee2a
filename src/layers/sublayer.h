// The interface of a sublayer, and the small modules that sublayers are made of.
#pragma once

#include <string_view>

#include "layers/batch.h"
#include "layers/scratch.h"

namespace sluice {

// An RMSNorm. Without a weight it does nothing.
struct Norm {
  const Tensor* weight = nullptr;
  float epsilon = 0;
  std::size_t groups = 1;  // equal runs of the weight, whose values are normalized apart

  void apply(Backend& backend, Tensor values) const { apply(backend, values, values); }
  void apply(Backend& backend, Tensor in, Tensor out) const {
    if (weight != nullptr)
      backend.rms_norm(in, {weight->data, groups, weight->cols / groups, weight->cols / groups}, epsilon,
                       out);
  }
};

// Rotary position embedding (RoPE). Without frequencies it does nothing.
struct Rope {
  const Tensor* inv_freq = nullptr;
  bool is_interleaved = false;
  float attention_factor = 1;

  void apply(const Batch& batch, std::size_t head_dim, Tensor heads) const {
    apply(batch.backend, batch.positions, head_dim, heads);
  }
  void apply(Backend& backend, std::span<const Position> positions, std::size_t head_dim,
             Tensor heads) const {
    if (inv_freq != nullptr)
      backend.rope({head_dim, *inv_freq, is_interleaved, attention_factor}, positions, heads);
  }
};

// Returns the slot with any KvCacheSlot::key_scales, which are known only once the weights are loaded.
inline KvCacheSlot with_key_scales(KvCacheSlot slot, const Tensor* scales) {
  if (scales != nullptr) slot.key_scales = *scales;
  return slot;
}

// A linear module. The bias is a step of its own, so that the matmul can run together with others.
struct Linear {
  const Matrix* weight = nullptr;
  const Tensor* bias = nullptr;  // [1, rows], or null

  void add_bias(Backend& backend, Tensor out) const {
    if (bias != nullptr) backend.add({bias->data, out.rows, bias->cols, 0}, out);
  }
};

// A projection through one matrix, or through two with a low rank between them. Each of its two steps can run
// together with other matmuls.
struct LowRankProjection {
  const Matrix* first = nullptr;
  const Matrix* second = nullptr;  // or null

  // The width between the two matrices, or 0 if there is only one.
  std::size_t rank() const { return second != nullptr ? first->rows : 0; }
  std::size_t width() const { return (second != nullptr ? second : first)->rows; }
  MatmulArgs first_step(Tensor in, Tensor middle, Tensor out) const {
    return {in, first, second != nullptr ? middle : out};
  }
  MatmulArgs second_step(Tensor middle, Tensor out) const { return {middle, second, out}; }
};

// The rows of a matrix that a layer may lack.
inline std::size_t rows_of(const Matrix* matrix) { return matrix != nullptr ? matrix->rows : 0; }

// Attention of any kind, or a feed-forward network. It maps its inputs to [T, hidden], and never changes.
class Sublayer {
 public:
  virtual ~Sublayer() = default;

  // The name that `sluice inspect` shows.
  virtual std::string_view kind() const = 0;
  // Throws if the backend cannot run this sublayer.
  virtual void check_supported(const Backend& /*backend*/) const {}
  // Whether it keeps state in sequences. If not, it needs no spans, and tokens whose logits are not wanted
  // may skip it.
  virtual bool has_state() const { return true; }
  // The columns of the batch's scratch that forward() uses.
  virtual std::size_t scratch_width() const = 0;
  // The most values for one token that an operation may hold in the backend's own memory.
  virtual std::size_t work_width() const { return scratch_width(); }
  // The same without copies of an operation's inputs, which a GPU does not make.
  virtual std::size_t intermediate_width() const { return 0; }
  // Starts the reads from disk that forward() will need for this batch.
  virtual void prefetch(const Batch& /*batch*/) const {}
  virtual void forward(const Batch& batch, Tensor in, Tensor out) const = 0;
  // Advances the recurrent state by accepted draft tokens. Each span's rows are the first of its record.
  virtual void replay(const Batch& /*batch*/) const {}
};

// Attention that an MTP head can use.
class CachedAttention : public Sublayer {
 public:
  // Adds the tokens' keys and values to the KV cache, and computes no output.
  virtual void append_kv(const Batch& batch, Tensor in) const = 0;
};

}  // namespace sluice
