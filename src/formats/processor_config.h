// The settings of a publisher's image processor, from a model's folder or an mmproj file.
#pragma once

#include "checkpoint/checkpoint.h"
#include "image/preprocessing.h"

namespace sluice {

// Where the files state nothing, the settings are those of the published models.
Preprocessing read_qwen_processor(const Checkpoint& checkpoint, std::size_t patch, std::size_t merge);
Preprocessing read_kimi_processor(const Checkpoint& checkpoint, std::size_t patch, std::size_t merge);

}  // namespace sluice
