#pragma once

#include "ops/cuda/offload/copy_buffers.h"
#include "ops/cuda/offload/copy_policy.h"

namespace sluice::cuda {

// Times the bus and the CPU on some of the layer's own experts, in a fraction of a second. The layer must
// hold an expert, and the buffers must be free.
OffloadRates measure_offload_rates(const OffloadedLayer& layer, OffloadHost& host, CopyBuffers& buffers);

}  // namespace sluice::cuda
