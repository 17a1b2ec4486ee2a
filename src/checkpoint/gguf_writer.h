#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "base/log.h"
#include "base/thread_pool.h"
#include "checkpoint/tensor_table.h"

namespace sluice {

// A value's type and bytes, as a file has them.
struct RawGgufValue {
  std::string bytes;
};

// A metadata value. GGUF readers insist on these types: sizes are u32, and lists of numbers are i32, but for
// the constants of hashes.
using GgufValue = std::variant<bool, std::uint32_t, float, std::string, std::vector<std::int32_t>,
                               std::vector<std::uint64_t>, std::vector<std::string>, RawGgufValue>;
using GgufKeys = std::map<std::string, GgufValue>;

struct GgufTensor {
  Shape shape;
  StoredMatrix values;
};

// What a GGUF file is to hold.
struct GgufContents {
  GgufKeys keys;
  std::map<std::string, GgufTensor> tensors;
};

// Writes a GGUF file. Every tensor must have a GGUF encoding. Only a few megabytes of weights are in memory
// at once.
void write_gguf(const GgufContents& contents, OutputFile& file, ThreadPool& pool, const Progress& progress);

}  // namespace sluice
