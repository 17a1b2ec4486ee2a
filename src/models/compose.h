// Each family's composition: it reads the config, and adds the layers to the model in order. The files in
// families/ define them, and need only this header.
#pragma once

#include "models/attention.h"
#include "models/decoder.h"
#include "models/moe.h"

namespace sluice {

void compose_afmoe(const ModelSource& source, Model& model);
void compose_glm5(const ModelSource& source, Model& model);
void compose_inkling2(const ModelSource& source, Model& model);
void compose_kimi(const ModelSource& source, Model& model);
void compose_llama(const ModelSource& source, Model& model);
void compose_qwen3(const ModelSource& source, Model& model);
void compose_qwen3_moe(const ModelSource& source, Model& model);
void compose_qwen3_next(const ModelSource& source, Model& model);
void compose_qwen4(const ModelSource& source, Model& model);

}  // namespace sluice
