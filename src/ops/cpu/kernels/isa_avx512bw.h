// The vector layer's primitives on AVX-512 without VNNI, as on Skylake servers.
#pragma once

#include "ops/cpu/kernels/x86_512.h"
#include "ops/cpu/kernels/x86_pairs.h"
