#pragma once

#include "formats/model_source.h"

namespace sluice {

// The table of an n-gram embedding, and the constants of its hash. Each head has the `sizes[i]` rows from
// `offsets[i]` on.
struct NgramTable {
  struct Shape {
    std::size_t longest = 0;  // n-gram
    std::size_t heads = 0;
    std::size_t cols = 0;
  };

  StoredMatrix rows;
  std::vector<std::int64_t> multipliers;
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> offsets;
};

// A folder has the table in shards and the constants as tensors, all within `scope`. GGUF has one tensor for
// the whole model, and keys. The table is never quantized while loading, since it is not loaded.
NgramTable read_ngram_table(const ModelSource& source, const TensorScope& scope,
                            const NgramTable::Shape& shape);

}  // namespace sluice
