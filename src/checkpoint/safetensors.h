#pragma once

#include "checkpoint/tensor_table.h"

namespace sluice {

// The tensors of all the shards in a model's folder.
TensorTable read_safetensors(const Path& folder, const RemoteFiles& remote = {});

}  // namespace sluice
