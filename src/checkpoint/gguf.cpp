#include "checkpoint/gguf.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/gguf_names.h"
#include "base/numeric.h"
#include "checkpoint/gguf_types.h"

namespace sluice {
namespace {

// A value takes many times more memory than file space, so the file's size is not a sufficient limit.
constexpr std::uint64_t kMaxItems = 1U << 22;
constexpr std::uint64_t kMaxHeaderBytes = 256U << 20;
// The buffer is small so that reading a header from the hub fetches few of the weights behind it.
constexpr std::uint64_t kBufferBytes = 16U << 10;

// Reads one GGUF file's header from front to back.
class HeaderReader {
 public:
  HeaderReader(const Path& path, const RemoteFiles& remote) : file_(open_file(path, remote)) {
    file_->refuse_lfs_pointer();
    if (file_->size() < 4 || text(4) != "GGUF") refuse("not a GGUF file");
    const auto version = number<std::uint32_t>();
    if (version != 0 && (version & 0xFFFFU) == 0) refuse("big-endian GGUF files are not supported");
    if (version != 2 && version != 3) refuse(fmt::format("GGUF version {} is not supported", version));
    tensor_count_ = count("tensor count");
    Json values = Json::object();
    for (std::uint64_t left = count("metadata count"); left > 0; --left) {
      const std::string key = string();
      if (values.contains(key)) refuse(fmt::format("the key '{}' appears twice", key));
      const std::uint64_t start = position_;
      values[key] = value(number<std::uint32_t>(), key);
      places_.push_back({key, start, position_ - start});
    }
    metadata_ = Config(std::move(values), path);
  }

  const Config& metadata() const { return metadata_; }

  GgufKeys raw_keys() const {
    GgufKeys keys;
    for (const Place& place : places_) {
      std::string bytes(place.size, '\0');
      file_->read(place.start, std::as_writable_bytes(std::span(bytes)));
      keys[place.key] = RawGgufValue{std::move(bytes)};
    }
    return keys;
  }

  void add_tensors(TensorTable& tensors) {
    const std::shared_ptr<const ByteSource> source = file_source(file_);
    std::vector<TensorTable::value_type*> added;
    for (std::uint64_t i = 0; i < tensor_count_; ++i) {
      const std::string name = string();
      const auto [place, is_new] = tensors.emplace(name, tensor(name, source));
      if (!is_new) refuse(fmt::format("tensor '{}' appears twice", name));
      added.push_back(&*place);
    }
    const std::size_t alignment = metadata_.size("general.alignment", 32);
    if (!std::has_single_bit(alignment)) metadata_.refuse("general.alignment", "must be a power of two");
    const std::uint64_t data_start = round_up(position_, alignment);
    const std::uint64_t data_size = file_->size() - std::min(file_->size(), data_start);
    for (TensorTable::value_type* tensor : added) {
      ByteRange& bytes = tensor->second.bytes;
      if (bytes.offset > data_size || bytes.size > data_size - bytes.offset) {
        refuse(fmt::format("the file is cut short: tensor '{}' lies past its end", tensor->first));
      }
      bytes.offset += data_start;
    }
    // Reject overlapping tensors, with which a small file could describe a model of any size.
    std::ranges::sort(added, {}, [](const auto* each) {
      return std::pair(each->second.bytes.offset, each->second.bytes.size);
    });
    for (std::size_t i = 1; i < added.size(); ++i) {
      const ByteRange& before = added[i - 1]->second.bytes;
      if (before.offset + before.size > added[i]->second.bytes.offset)
        refuse(fmt::format("tensors '{}' and '{}' overlap", added[i - 1]->first, added[i]->first));
    }
  }

 private:
  // The location of a key's value in the file.
  struct Place {
    std::string key;
    std::uint64_t start;
    std::uint64_t size;
  };

  [[noreturn]] void refuse(std::string_view cause) const { fail("{}: {}", file_->path().string(), cause); }

  // The result is valid until the next read.
  std::string_view text(std::uint64_t size) {
    if (size > file_->size() - position_)
      refuse("the file is cut short or damaged: its header runs past its end");
    if (position_ + size > kMaxHeaderBytes) refuse("the header is too large");
    if (position_ + size > buffer_start_ + buffer_.size()) {
      buffer_start_ = position_;
      buffer_.resize(std::min(std::max<std::uint64_t>(size, kBufferBytes), file_->size() - position_));
      file_->read(position_, std::as_writable_bytes(std::span(buffer_)));
    }
    position_ += size;
    return std::string_view(buffer_).substr(position_ - size - buffer_start_, size);
  }

  template <class T>
  T number() {
    return load_unaligned<T>(text(sizeof(T)).data());
  }

  std::string string() { return std::string(text(number<std::uint64_t>())); }

  std::uint64_t count(std::string_view what) {
    const auto value = number<std::uint64_t>();
    if (value > kMaxItems - items_) refuse(fmt::format("the header is damaged: {} is {}", what, value));
    items_ += value;
    return value;
  }

  Json value(std::uint32_t type, const std::string& key) {
    constexpr std::uint32_t kArray = 9;
    if (type != kArray) return scalar(type, key);
    const auto item_type = number<std::uint32_t>();
    Json items = Json::array();
    for (std::uint64_t left = count(fmt::format("the length of '{}'", key)); left > 0; --left) {
      items.push_back(scalar(item_type, key));
    }
    return items;
  }

  Json scalar(std::uint32_t type, const std::string& key) {
    // clang-format off
    switch (type) {
      case 0: return number<std::uint8_t>();
      case 1: return number<std::int8_t>();
      case 2: return number<std::uint16_t>();
      case 3: return number<std::int16_t>();
      case 4: return number<std::uint32_t>();
      case 5: return number<std::int32_t>();
      case 6: return number<float>();
      case 7: return number<std::uint8_t>() != 0;
      case 8: return string();
      case 10: return number<std::uint64_t>();
      case 11: return number<std::int64_t>();
      case 12: return number<double>();
      default: refuse(fmt::format("'{}' has the unsupported value type {}", key, type));
    }
    // clang-format on
  }

  // Reads a tensor's entry. Its offset is still relative to the start of the data section.
  TensorEntry tensor(const std::string& name, const std::shared_ptr<const ByteSource>& source) {
    const auto rank = number<std::uint32_t>();
    if (rank > 4) refuse(fmt::format("tensor '{}' has {} axes", name, rank));
    Shape shape(std::max(rank, 1U), 1);
    for (std::uint32_t axis = rank; axis > 0; --axis) shape[axis - 1] = number<std::uint64_t>();
    const auto type = number<std::uint32_t>();
    const Encoding* encoding = gguf_encoding(type);
    if (encoding == nullptr) {
      refuse(fmt::format("tensor '{}' has the unsupported type {}; supported are {}", name,
                         gguf_type_name(type), supported_gguf_types()));
    }
    const Scheme& scheme = encoding->scheme;
    Shape blocks = shape;
    blocks.back() /= scheme.block;
    const auto size = checked_product(blocks, encoding->bytes_of(scheme.block));
    if (!size || shape.back() % scheme.block != 0) {
      refuse(fmt::format("tensor '{}' has a shape that is impossible for {}", name, encoding->name));
    }
    return {file_, encoding->name, shape, {source, number<std::uint64_t>(), *size}, encoding};
  }

  std::shared_ptr<const File> file_;
  Config metadata_;
  std::vector<Place> places_;
  std::uint64_t tensor_count_ = 0;
  std::uint64_t items_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t buffer_start_ = 0;
  std::string buffer_;
};

void check_numbering(const Config& metadata, std::size_t index, std::size_t count) {
  const std::size_t stated_index = metadata.size("split.no", 0);
  const std::size_t stated_count = std::max<std::size_t>(metadata.size("split.count", 0), 1);
  if (stated_index != index || stated_count != count) {
    fail("{}: this is part {} of {}, but its name must then end in -{:05}-of-{:05}.gguf", metadata.source(),
         stated_index + 1, stated_count, stated_index + 1, stated_count);
  }
}

}  // namespace

// The other parts are found from the name as given, because in the hub's cache that name is a link to a file
// named by hash.
std::vector<Path> gguf_parts(const Path& path) {
  if (!path.native().ends_with(kGgufExtension)) return {path};
  const std::vector<std::string> files = GgufName::parse(path.native()).files();
  return {files.begin(), files.end()};
}

Config read_gguf_metadata(const Path& path, const RemoteFiles& remote) {
  return HeaderReader(first_gguf_part(path), remote).metadata();
}

GgufKeys read_raw_gguf_keys(const Path& path, const RemoteFiles& remote) {
  return HeaderReader(first_gguf_part(path), remote).raw_keys();
}

Config read_gguf(const Path& path, TensorTable& tensors, const RemoteFiles& remote) {
  const std::vector<Path> parts = gguf_parts(path);
  Config metadata;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    HeaderReader reader(parts[index], remote);
    check_numbering(reader.metadata(), index, parts.size());
    reader.add_tensors(tensors);
    if (index == 0) metadata = reader.metadata();
  }
  if (parts.size() > 1 && metadata.size("split.tensors.count") != tensors.size()) {
    metadata.refuse("split.tensors.count",
                    fmt::format("disagrees with the {} tensors found", tensors.size()));
  }
  return metadata;
}

}  // namespace sluice
