#include "formats/ngram_table.h"

namespace sluice {
namespace {

constexpr const char* kGgufTable = "per_layer_token_embd.weight";

// One of the hash's lists, with its name in each kind of file.
struct HashList {
  std::vector<std::int64_t> NgramTable::*values;
  const char* tensor;
  const char* gguf_key;
};

constexpr std::array<HashList, 3> kHashLists = {
    {{&NgramTable::multipliers, "layer_multipliers", "ple.layer_multipliers"},
     {&NgramTable::sizes, "ngram_heads_vocab_sizes", "ple.head_vocab_sizes"},
     {&NgramTable::offsets, "ngram_heads_offsets", "ple.head_offsets"}}};

// The publisher and mlx-vlm name the shards differently.
StoredMatrix joined_shards(Checkpoint& files, const std::string& whole, std::size_t cols) {
  const auto shape_of = [&](const std::string& module) {
    return Shape{files.shape_of(module + ".weight").front(), cols};
  };
  std::vector<StoredMatrix> shards;
  for (const char* stem : {".shard_", ".shards."}) {
    const auto next = [&] { return fmt::format("{}{}{}", whole, stem, shards.size()); };
    while (files.has(next() + ".weight")) shards.push_back(files.shard(next(), shape_of(next()), whole));
  }
  return shards.empty() ? files.matrix(whole, shape_of(whole)) : stacked(shards);
}

}  // namespace

NgramTable read_ngram_table(const ModelSource& source, const TensorScope& scope,
                            const NgramTable::Shape& shape) {
  Checkpoint& files = scope.checkpoint();
  const Config& keys = source.config().file();
  const std::string prefix = files.is_gguf() ? "" : scope.path_of("ple_embedding") + ".";
  NgramTable table;
  table.rows = files.is_gguf() ? files.tensor(kGgufTable, {files.shape_of(kGgufTable).front(), shape.cols})
                               : joined_shards(files, prefix + "ngram_embedding", shape.cols);
  for (const auto& [member, tensor, gguf_key] : kHashLists) {
    const std::size_t count = member == &NgramTable::multipliers ? shape.longest : shape.heads;
    std::vector<std::int64_t>& values = table.*member;
    values = files.is_gguf() ? keys.get<std::vector<std::int64_t>>(gguf_key)
                             : files.integers(prefix + tensor, count);
    if (values.size() != count) keys.refuse(gguf_key, fmt::format("must have {} entries", count));
    if (source.exported() != nullptr)
      source.exported()->keys[gguf_key] = std::vector<std::uint64_t>(values.begin(), values.end());
  }
  const auto rows = static_cast<std::int64_t>(table.rows.rows);
  for (std::size_t head = 0; head < shape.heads; ++head) {
    if (table.offsets[head] < 0 || table.sizes[head] < 1 || table.sizes[head] > rows - table.offsets[head]) {
      fail("{}: head {} of the n-gram embedding has {} rows from {} on, but its table has {}",
           files.location().path.string(), head, table.sizes[head], table.offsets[head], rows);
    }
  }
  if (source.exported() != nullptr) {
    source.exported()->keys["embedding_length_per_layer_input"] = static_cast<std::uint32_t>(shape.cols);
    source.exported()->tensors[kGgufTable] = {{table.rows.rows, shape.cols}, table.rows};
  }
  return table;
}

}  // namespace sluice
