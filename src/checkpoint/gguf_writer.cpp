#include "checkpoint/gguf_writer.h"

#include "base/numeric.h"
#include "checkpoint/gguf_types.h"

namespace sluice {
namespace {

constexpr std::size_t kAlignment = 32;  // the format's default

template <class T>
constexpr std::uint32_t kValueType = std::is_same_v<T, std::uint32_t>   ? 4
                                     : std::is_same_v<T, std::int32_t>  ? 5
                                     : std::is_same_v<T, float>         ? 6
                                     : std::is_same_v<T, bool>          ? 7
                                     : std::is_same_v<T, std::string>   ? 8
                                     : std::is_same_v<T, std::uint64_t> ? 10
                                                                        : 9;

template <class T>
void put(const T& number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void put(const std::string& text, std::string& out) {
  put<std::uint64_t>(text.size(), out);
  out += text;
}

template <class T>
void put(const std::vector<T>& items, std::string& out) {
  put(kValueType<T>, out);
  put<std::uint64_t>(items.size(), out);
  for (const T& item : items) put(item, out);
}

template <class T>
void put_value(const T& value, std::string& out) {
  put(kValueType<T>, out);
  put(value, out);
}

void put_value(const RawGgufValue& value, std::string& out) { out += value.bytes; }

std::string header_of(const GgufContents& contents) {
  std::string out = "GGUF";
  put<std::uint32_t>(3, out);
  put<std::uint64_t>(contents.tensors.size(), out);
  put<std::uint64_t>(contents.keys.size(), out);
  for (const auto& [key, value] : contents.keys) {
    put(key, out);
    std::visit([&](const auto& each) { put_value(each, out); }, value);
  }
  std::uint64_t offset = 0;
  for (const auto& [name, tensor] : contents.tensors) {
    put(name, out);
    put(static_cast<std::uint32_t>(tensor.shape.size()), out);
    for (auto axis = tensor.shape.rbegin(); axis != tensor.shape.rend(); ++axis) put(*axis, out);
    put(gguf_type(tensor.values.encoding.name).value(), out);
    put(offset, out);
    offset += round_up(tensor.values.data.size, kAlignment);
  }
  out.resize(round_up(out.size(), kAlignment));
  return out;
}

}  // namespace

void write_gguf(const GgufContents& contents, OutputFile& file, ThreadPool& pool, const Progress& progress) {
  constexpr std::size_t kTaskWeights = 1U << 16;
  file.write(header_of(contents));
  std::uint64_t total = 0;
  for (const auto& entry : contents.tensors) total += entry.second.values.data.size;

  std::uint64_t done = 0;
  std::vector<std::uint8_t> bytes;
  for (const auto& entry : contents.tensors) {
    const StoredMatrix& values = entry.second.values;
    const std::size_t row_bytes = values.encoding.bytes_of(values.cols);
    const std::size_t task_rows = ceil_div(kTaskWeights, values.cols);
    const std::size_t wave_rows = 16 * pool.size() * task_rows;
    for (std::size_t first = 0; first < values.rows; first += wave_rows) {
      const std::size_t rows = std::min(wave_rows, values.rows - first);
      bytes.resize(rows * row_bytes);
      pool.run(ceil_div(rows, task_rows), [&](std::size_t task, std::size_t /*thread*/) {
        const ByteRange range =
            values.slice(first + task * task_rows, std::min(task_rows, rows - task * task_rows)).data;
        range.source->read(range.offset, std::span(bytes).subspan(task * task_rows * row_bytes, range.size));
      });
      file.write(std::as_bytes(std::span(bytes)));
      done += bytes.size();
      if (progress) progress(done, total);
    }
    file.write(std::string(round_up(values.data.size, kAlignment) - values.data.size, '\0'));
  }
}

}  // namespace sluice
