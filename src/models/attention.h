// The settings and tensors of grouped attention, which several families share.
#pragma once

#include "layers/grouped_attention.h"
#include "models/scope.h"

namespace sluice {

// `usual_head_dim` may be 0, if the config must state it.
AttentionShape read_attention_shape(const Settings& settings, std::size_t usual_head_dim);

// Queries, keys, values and the output. With `gated_queries`, each head's query is followed by its gate.
GroupedAttention::Weights read_attention(const Scope& scope, const AttentionShape& shape, std::size_t hidden,
                                         bool gated_queries = false);

void read_head_norms(const Scope& scope, const AttentionShape& shape, float epsilon,
                     GroupedAttention::Weights& weights);

}  // namespace sluice
