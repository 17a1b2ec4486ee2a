// The parts of Kimi's layouts that GLM's shares.
#pragma once

#include "formats/file_layout.h"

namespace sluice {

// Derives the kind of each layer, the widths of MLA's keys, and which layers have an indexer if `is_sparse`.
void derive_kda_and_mla_from_gguf(ModelConfig& config, bool is_sparse);
// Adds the keys of those, and of the dense layers.
void export_kda_and_mla(const ModelConfig& config, GgufKeys& keys);

}  // namespace sluice
