#pragma once

#include "checkpoint/stored_matrix.h"

namespace sluice::cpu {

// Rearranges `stored`, without loss, into the tiles of layout.h. Their padding must be zeroed.
void pack_tiles(const StoredMatrix& stored, RowReader& reader, std::uint8_t* tiles);

}  // namespace sluice::cpu
