#pragma once

#include <future>

#include "engine/request_queues.h"
#include "image/image_processor.h"
#include "models/tower_pass.h"

namespace sluice {

// Gives running jobs the embeddings of their next images. It encodes one image at a time, in steps between
// forward passes, and keeps the latest results. An image that a job's state already covers never gets here.
class ImageEncoder {
 public:
  // The main memory for embeddings, if no image has more than `max_tokens`.
  static std::uint64_t cache_bytes(const VisionTower& tower, std::size_t max_tokens);

  ImageEncoder(VisionOptions options, Backend& backend) : options_(std::move(options)), backend_(backend) {}

  // Throws unless the engine can take these images of a prompt. Any thread may call this.
  void check(std::span<const PromptImage> images, std::size_t prompt_size) const;
  // Hands out the embeddings that are at hand. Returns whether a job still waits for some.
  bool supply(const RequestQueues::Jobs& jobs);
  // Takes one step toward the embeddings that the jobs wait for, after supply() has returned true. Returns
  // false if it could not, having waited up to `timeout` for a picture to be decoded.
  bool step(const RequestQueues::Jobs& jobs, std::chrono::milliseconds timeout);
  void add_to(Counters& counters) const;

 private:
  struct Entry {
    Sha256 digest;
    ImageEmbeddings embeddings;
  };

  // The image that is being encoded. If nobody wants it any more, it rests until another is wanted, since a
  // client that has timed out will send it again.
  struct Work {
    Sha256 digest{};
    std::future<std::shared_ptr<const Bitmap>> pixels;
    std::optional<TowerPass> pass;
  };

  // Evicts embeddings that no job holds, until these fit. Returns false if they cannot.
  bool make_room(const Image& image);
  void advance();

  VisionOptions options_;
  Backend& backend_;
  std::vector<Entry> cache_;  // the latest used last
  std::unique_ptr<Work> work_;
  std::uint64_t encoded_ = 0;
};

}  // namespace sluice
