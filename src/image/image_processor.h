#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include "image/image.h"
#include "image/preprocessing.h"

namespace sluice {

struct ImageLimits {
  static constexpr std::size_t kMaxFileBytes = std::size_t{32} << 20;
  static constexpr std::size_t kMaxPixels = std::size_t{1} << 27;
  static constexpr std::size_t kMaxSide = 65535;
  static constexpr std::size_t kMaxInRequest = 1024;
  // With Qwen's tower, this takes a 4K screenshot at half its width.
  static constexpr std::size_t kDefaultTokens = 2048;
  static constexpr std::size_t kMaxTokens = 16384;

  std::size_t tokens = kDefaultTokens;        // a larger picture is scaled down
  std::uint64_t decoding_bytes = UINT64_MAX;  // the memory for decoding and resizing
};

// Turns the files of pictures into the vision tower's input. Any thread may use it. It decodes one picture at
// a time, which bounds its memory. An Error names the picture.
class ImageProcessor {
 public:
  ImageProcessor(const Preprocessing& preprocessing, const ImageLimits& limits)
      : preprocessing_(preprocessing), limits_(limits) {}

  const ImageLimits& limits() const { return limits_; }
  // The most memory that the processor takes, with one result of pixels().
  std::uint64_t memory_bytes() const;
  // How many times a picture has been decoded.
  std::uint64_t decoded() const { return decoded_; }

  // Reads the header, and throws if it is past a limit. `max_tokens` may lower the limit on tokens. Images
  // with different salts have nothing in common, so no cache tells one client of another's picture.
  std::shared_ptr<const Image> open(std::string file, std::string name, std::string_view salt,
                                    std::size_t max_tokens = SIZE_MAX);
  // Throws if the picture is damaged. One that has passed before is not decoded again.
  void check(const Image& image);
  std::shared_ptr<const Bitmap> pixels(const Image& image);

 private:
  struct Entry {
    Token key = 0;
    bool is_intact = false;
    std::list<Sha256>::iterator use = {};
  };

  // Makes a digest's entry the most recently used, records whether it has proved intact, and returns a copy.
  Entry touch(const Sha256& digest, bool is_intact);
  void check_memory(const PictureHeader& header, Size resized) const;

  Preprocessing preprocessing_;
  ImageLimits limits_;

  std::mutex entries_mutex_;
  std::map<Sha256, Entry> entries_;
  std::list<Sha256> uses_;  // the latest last
  std::uint64_t keys_ = 0;

  std::mutex decoding_mutex_;
  // The latest result is kept, since the engine usually asks for the picture that has just been checked.
  Sha256 latest_digest_{};
  std::shared_ptr<const Bitmap> latest_;
  std::atomic<std::uint64_t> decoded_ = 0;
};

}  // namespace sluice
