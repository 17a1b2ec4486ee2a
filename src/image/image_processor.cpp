#include "image/image_processor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"

namespace sluice {
namespace {

// A picture that has been forgotten gets a new key, and so misses the prefix cache's memory tier.
constexpr std::size_t kMaxEntries = 16384;
constexpr std::size_t kBytesPerEntry = 160;

template <class Work>
auto naming(const std::string& name, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("'{}' {}", name, error.what());
  }
}

}  // namespace

// The latest picture, the one before its padding and the one that is being encoded may exist at once.
std::uint64_t ImageProcessor::memory_bytes() const {
  const std::size_t side = preprocessing_.token_side();
  return limits_.decoding_bytes + 3 * limits_.tokens * side * side * sizeof(Pixel) +
         kMaxEntries * kBytesPerEntry;
}

void ImageProcessor::check_memory(const PictureHeader& header, Size resized) const {
  const Size size = header.upright();
  const std::uint64_t bytes = header.decoding_bytes() + resized.width * size.height * sizeof(Pixel);
  if (bytes <= limits_.decoding_bytes) return;
  fail("has {}x{} pixels, which take {} to decode, but --memory leaves {} for that", size.width, size.height,
       format_bytes(bytes), format_bytes(limits_.decoding_bytes));
}

std::shared_ptr<const Image> ImageProcessor::open(std::string file, std::string name, std::string_view salt,
                                                  std::size_t max_tokens) {
  auto image = std::make_shared<Image>();
  image->name = std::move(name);
  naming(image->name, [&] {
    if (file.size() > ImageLimits::kMaxFileBytes)
      fail("is larger than {} MiB", ImageLimits::kMaxFileBytes >> 20);
    const PictureHeader header = read_picture_header(file);
    const Size size = image->size = header.upright();
    if (std::max(size.width, size.height) > ImageLimits::kMaxSide || size.area() > ImageLimits::kMaxPixels) {
      fail("has {}x{} pixels, but the most are {} in all and {} on a side", size.width, size.height,
           ImageLimits::kMaxPixels, ImageLimits::kMaxSide);
    }
    image->resized = preprocessing_.resized(size, std::min(max_tokens, limits_.tokens));
    check_memory(header, image->resized);
  });
  image->grid = preprocessing_.grid(image->resized);
  image->digest = sha256(fmt::format("{:02x} {}x{} {}", fmt::join(sha256(file), ""), image->resized.width,
                                     image->resized.height, salt));
  image->key = touch(image->digest, false).key;
  image->file = std::make_shared<const std::string>(std::move(file));
  return image;
}

ImageProcessor::Entry ImageProcessor::touch(const Sha256& digest, bool is_intact) {
  const std::lock_guard lock(entries_mutex_);
  const auto [place, is_new] = entries_.try_emplace(digest);
  Entry& entry = place->second;
  if (is_new) {
    entry.key = -1 - static_cast<Token>(keys_++ % INT32_MAX);
  } else {
    uses_.erase(entry.use);
  }
  entry.use = uses_.insert(uses_.end(), digest);
  entry.is_intact = entry.is_intact || is_intact;
  if (entries_.size() > kMaxEntries) {
    entries_.erase(uses_.front());
    uses_.pop_front();
  }
  return entry;
}

void ImageProcessor::check(const Image& image) {
  if (touch(image.digest, false).is_intact) return;
  pixels(image);
  touch(image.digest, true);
}

std::shared_ptr<const Bitmap> ImageProcessor::pixels(const Image& image) {
  const std::lock_guard lock(decoding_mutex_);
  if (latest_ && latest_digest_ == image.digest) return latest_;
  latest_.reset();
  ++decoded_;
  latest_ = naming(image.name, [&] {
    return std::make_shared<const Bitmap>(preprocessing_.apply(Picture(*image.file), image.resized));
  });
  latest_digest_ = image.digest;
  return latest_;
}

}  // namespace sluice
