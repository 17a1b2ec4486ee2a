#pragma once

#include "models/patches.h"

namespace sluice {

// One image's way through a vision tower, in steps that are short enough to run between a decoder's forward
// passes. A step takes one slice of the patches through one stage. Each block has two stages: the first fills
// a KV cache, and the second attends to it. So the memory grows linearly with the image.
class TowerPass {
 public:
  struct Memory {
    std::uint64_t backend = 0;
    std::uint64_t host = 0;  // without the result
  };
  // What a pass takes for an image of so many tokens.
  static Memory memory(const VisionTower& tower, const Backend& backend, std::size_t tokens);

  // The tower and the backend must outlive the pass.
  TowerPass(VisionTower& tower, Backend& backend, std::shared_ptr<const Bitmap> pixels);

  bool is_done() const { return stage_ == 2 * tower_.blocks.size() + 2; }
  void step();
  // Returns a row for each of the image's tokens. Requires is_done().
  std::vector<float> take_embeddings() { return std::move(embeddings_); }

 private:
  // Some patches, and their rows of the residual stream and of the scratch.
  struct Slice {
    std::size_t first;
    Tensor stream;
    Tensor scratch;
    std::span<const Position> positions;
  };

  void linear(const Linear& module, Tensor in, Tensor out) const;
  std::array<SpanState, 1> span_of(const Slice& slice) const;
  void embed(const Slice& slice);
  void append_kv(const VisionTower::Block& block, const Slice& slice);
  void attend(const VisionTower::Block& block, const Slice& slice);
  void project(const Slice& slice);

  VisionTower& tower_;
  Backend& backend_;
  Patches patches_;
  Buffer memory_;
  std::vector<Address> pages_;
  PageAddresses page_table_;
  Tensor scratch_;
  Tensor stream_;
  std::vector<float> embeddings_;
  std::size_t stage_ = 0;
  std::size_t next_patch_ = 0;
};

}  // namespace sluice
