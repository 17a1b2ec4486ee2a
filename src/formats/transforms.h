// The transforms that several layouts name: of vectors, of fused matrices and of configs.
#pragma once

#include "formats/file_layout.h"

namespace sluice {

// The tensor as the file has it.
FloatTensor as_stored(const TensorScope& scope, const TensorRequest& request);
// 1 + w, for the weight w of a zero-centered RMSNorm.
FloatTensor plus_one(const TensorScope& scope, const TensorRequest& request);
// A = -exp(A_log). Kimi K3 pads A_log with zeros, which are checked and dropped.
FloatTensor negated_exp(const TensorScope& scope, const TensorRequest& request);

// Splits a fused matrix whose parts lie one below the other.
std::vector<MatrixStack> split_rows(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                    const ModelConfig& config);
// Splits MLA's kv_b_proj, which has each head's keys and then its values. The keys' half is transposed.
std::vector<MatrixStack> split_kv_b_proj(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                         const ModelConfig& config);

// A GGUF counts the MTP head's layers among its blocks. This derives `num_hidden_layers` without them, and
// returns it.
std::size_t derive_layers_without_mtp(ModelConfig& config);
// llama.cpp normalizes the routing weights of Qwen's models, and their GGUF files do not say so.
void imply_normalized_routing(ModelConfig& config);
// Throws unless the model has no experts, or has them in every layer with normalized routing weights.
void require_normalized_sparse_layers(const ModelConfig& config, GgufKeys& keys);

}  // namespace sluice
