#pragma once

#include "ops/host_backend.h"

namespace sluice {

// Implements each operation as its plain formula, on one thread, with weights dequantized to f32 and sums in
// f64. It defines what the other backends must compute.
class ReferenceBackend : public HostBackend {
 public:
  ReferenceBackend() : HostBackend(1, {}) {}

  std::string description() const override;
  std::string numerics_id() const override { return description(); }
  KvCacheType kv_cache_type() const override { return KvCacheType::kF32; }
  std::size_t work_bytes(std::size_t floats, const AttentionShape& /*shape*/,
                         std::size_t context) const override {
    return (floats + context) * sizeof(double);
  }
  std::size_t page_bytes(const AttentionShape& shape) const override;
  std::size_t loaded_bytes(const StoredMatrix& matrix) const override;
  LoadedMatrices load(std::span<const StoredMatrix> matrices, const Progress& progress) override;
  void fill(const StoredMatrix& rows, RowReader& reader, const Matrix& into,
            std::size_t first_row) const override;
  void embed(const Matrix& table, std::span<const Token> tokens, float scale, Tensor out) override;
  void rms_norm(Tensor in, Tensor weight, float epsilon, Tensor out) override;
  void layer_norm(Tensor weight, Tensor bias, float epsilon, Tensor values) override;
  void clip_heads(const ClipArgs& op, std::span<const Position> positions, Tensor heads) override;
  void soft_cap(float cap, Tensor values) override;
  void add(Tensor term, Tensor sum) override;
  void gate(Tensor logits, Tensor values) override;
  void attention_residual(const AttentionResidualArgs& op) override;
  void silu(float scale, Tensor values) override;
  void gelu(Gelu kind, Tensor values) override;
  void mix_streams(Tensor logits, Tensor streams, Tensor out) override;
  void add_to_streams(Tensor update, Tensor logits, Tensor streams) override;
  void sinkhorn_read(const SinkhornArgs& op) override;
  void sinkhorn_add(Tensor update, Tensor mixing, Tensor streams) override;
  void blend_message(Tensor forget_logits, Tensor gain_logits, Tensor message, Tensor values) override;
  void match_gate(const MatchGateArgs& op) override;
  void matmul(std::span<const MatmulArgs> products) override;
  void mlp(const Mlp& weights, Tensor in, Tensor out) override;
  void route(const Routing& routing, Tensor logits, Tensor bias, const Routes& out) override;
  void experts(const MoeArgs& op) override;
  void delta_rule(const DeltaRuleArgs& op, Spans spans) override;
  void append_kv(const KvAppendArgs& op, Spans spans) override;
  void convolve(const ConvolutionArgs& op, Spans spans) override;
  void softmax_pool(const ConvolutionArgs& op, Spans spans) override;
  void select_groups(const IndexerArgs& op, Spans spans) override;
  void attention(const AttentionArgs& op, Spans spans) override;
};

}  // namespace sluice
