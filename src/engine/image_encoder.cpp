#include "engine/image_encoder.h"

namespace sluice {
namespace {

// The cache has room for this many of the largest images.
constexpr std::size_t kCachedImages = 4;

// Returns the image whose embeddings a job lacks, or null.
PromptImage* awaited_image(Job& job) {
  if (!job.has_state() || job.is_reading_disk() || job.has_ended()) return nullptr;
  PromptImage* next = job.next_image();
  return next != nullptr && !next->embeddings ? next : nullptr;
}

bool awaits(Job& job, const Sha256& digest) {
  const PromptImage* awaited = awaited_image(job);
  return awaited != nullptr && awaited->image->digest == digest;
}

}  // namespace

std::uint64_t ImageEncoder::cache_bytes(const VisionTower& tower, std::size_t max_tokens) {
  return kCachedImages * max_tokens * tower.output_size() * sizeof(float);
}

void ImageEncoder::check(std::span<const PromptImage> images, std::size_t prompt_size) const {
  if (!images.empty() && options_.tower == nullptr) fail("the model was loaded without a vision tower");
  std::size_t free_from = 0;
  for (const PromptImage& each : images) {
    if (each.start < std::exchange(free_from, each.end()) || each.end() > prompt_size)
      fail("'{}' has no place of its own in the prompt", each.image->name);
  }
}

bool ImageEncoder::supply(const RequestQueues::Jobs& jobs) {
  bool is_awaited = false;
  for (const auto& job : jobs) {
    PromptImage* awaited = awaited_image(*job);
    if (awaited == nullptr) continue;
    if (const auto found = std::ranges::find(cache_, awaited->image->digest, &Entry::digest);
        found != cache_.end()) {
      awaited->embeddings = found->embeddings;
      std::rotate(found, found + 1, cache_.end());
    } else if (!awaited->image->file) {
      job->end(Reply::End::kCancelled);
    } else {
      is_awaited = true;
    }
  }
  return is_awaited;
}

bool ImageEncoder::make_room(const Image& image) {
  std::size_t floats = image.grid.area() * options_.tower->output_size();
  for (const Entry& entry : cache_) floats += entry.embeddings->size();
  const auto fits = [&] {
    return floats * sizeof(float) <= cache_bytes(*options_.tower, options_.processor->limits().tokens);
  };
  for (auto entry = cache_.begin(); entry != cache_.end() && !fits();) {
    const bool is_held = entry->embeddings.use_count() > 1;
    if (!is_held) floats -= entry->embeddings->size();
    entry = is_held ? entry + 1 : cache_.erase(entry);
  }
  return fits();
}

bool ImageEncoder::step(const RequestQueues::Jobs& jobs, std::chrono::milliseconds timeout) {
  if (work_ && work_->pixels.valid() && work_->pixels.wait_for(timeout) != std::future_status::ready)
    return false;
  const auto is_served = [&](const auto& job) { return awaits(*job, work_->digest); };
  if (!work_ || std::ranges::none_of(jobs, is_served)) {
    const auto oldest =
        std::ranges::find_if(jobs, [](const auto& job) { return awaited_image(*job) != nullptr; });
    const std::shared_ptr<const Image> image = awaited_image(**oldest)->image;
    work_.reset();
    if (!make_room(*image)) return false;
    work_ = std::make_unique<Work>();
    work_->digest = image->digest;
    work_->pixels = std::async(std::launch::async,
                               [image, processor = options_.processor] { return processor->pixels(*image); });
    return true;
  }
  try {
    advance();
  } catch (const std::exception& error) {
    // Pictures are checked before they get here, so the machine or the tower's files are at fault.
    for (const auto& job : jobs) {
      if (is_served(job)) job->fail(error.what(), /*is_system_failure=*/true);
    }
    work_.reset();
  }
  return true;
}

void ImageEncoder::advance() {
  if (!work_->pass) work_->pass.emplace(*options_.tower, backend_, work_->pixels.get());
  TowerPass& pass = *work_->pass;
  pass.step();
  if (!pass.is_done()) return;
  cache_.push_back({work_->digest, std::make_shared<const std::vector<float>>(pass.take_embeddings())});
  work_.reset();
  ++encoded_;
}

void ImageEncoder::add_to(Counters& counters) const {
  counters.decoded_images = options_.processor != nullptr ? options_.processor->decoded() : 0;
  counters.encoded_images = encoded_;
}

}  // namespace sluice
