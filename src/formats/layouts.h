// Each family's layout. The files in layouts/ define them.
#pragma once

#include "formats/file_layout.h"

namespace sluice {

FileLayout afmoe_layout();
FileLayout glm5_layout();
FileLayout inkling2_layout();
FileLayout inkling2_loop_layout();
FileLayout kimi_linear_layout();
FileLayout kimi_k3_layout();
FileLayout kimi_k31_layout();
FileLayout llama_layout();
FileLayout qwen3_layout();
FileLayout qwen3_moe_layout();
FileLayout qwen3_next_layout();
FileLayout qwen3_5_layout();
FileLayout qwen3_5_moe_layout();
FileLayout qwen4_layout();

}  // namespace sluice
