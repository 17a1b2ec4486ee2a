#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sluice::cpu {

struct Kernels;

// The instruction sets that both this build and this processor have, fastest first.
std::vector<std::string> available_isas();

// The number of streams in which one of this processor's cores reads memory fastest, up to kMaxTiles.
std::size_t read_streams();

// Returns the kernels of an instruction set. Throws if `isa` is not in available_isas().
Kernels kernels_for(std::string_view isa);

}  // namespace sluice::cpu
