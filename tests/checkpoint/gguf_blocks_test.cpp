#include <cmath>
#include <random>
#include <set>

#include "checkpoint/codebook.h"
#include "checkpoint/config.h"
#include "checkpoint/gguf_types.h"
#include "checkpoint/stored_matrix.h"
#include "support/support.h"

namespace sluice {
namespace {

constexpr std::size_t kDrawnWeights = 1 << 19;

// The same bytes as gguf_blocks.py draws.
StoredMatrix drawn_blocks(std::uint32_t type) {
  const Encoding& encoding = *gguf_encoding(type);
  std::mt19937 random(type);
  std::vector<std::uint8_t> bytes(encoding.bytes_of(kDrawnWeights));
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::uint8_t>(random());
    if (encoding.name == "NVFP4" && i % encoding.block_bytes < 4) bytes[i] %= 127;
  }
  return {1, kDrawnWeights, encoding, {memory_source(bytes), 0, bytes.size()}};
}

TEST(GgufBlocks, RandomOnesHaveTheBitsThatTheGgufLibraryGives) {
  const Config expected = Config::read(test::data_path("encodings/gguf_blocks.json"));
  ASSERT_EQ(expected.keys().size(), 25U);
  for (const std::string& name : expected.keys()) {
    const Config known = expected.section(name);
    const StoredMatrix matrix = drawn_blocks(static_cast<std::uint32_t>(known.size("type")));
    EXPECT_EQ(matrix.encoding.name, name);
    EXPECT_EQ(matrix.data.size, known.size("bytes")) << name;
    const std::vector<float> values = matrix.read_floats();
    EXPECT_EQ(test::checksum_of(values), known.get<std::string>("checksum")) << name;

    if (!has_codebook(matrix.encoding.scheme.levels)) continue;
    const Codebook& codebook = codebook_of(matrix.encoding.scheme.levels);
    const std::vector<std::uint16_t> indices = RowReader().read(matrix).indices;
    std::set<std::uint16_t> checked;
    for (std::size_t i = 0; i < indices.size(); ++i) {
      if (std::isnormal(values[i * codebook.width])) checked.insert(indices[i]);
    }
    EXPECT_EQ(checked.size(), std::size_t{1} << codebook.index_bits) << name;
  }
}

}  // namespace
}  // namespace sluice
