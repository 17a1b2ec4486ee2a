#pragma once

#include "models/vision_tower.h"

namespace sluice {

// An image as a vision tower's input. Patches are numbered token by token, and row by row within a token, so
// that the projector finds each token's side by side.
class Patches {
 public:
  // Reads the tower's position table.
  Patches(const VisionTower& tower, std::shared_ptr<const Bitmap> pixels);

  std::span<const Position> positions() const { return positions_; }
  // Each of these returns a row for each of `count` patches.
  std::vector<float> normalized_pixels(std::size_t first, std::size_t count) const;
  std::vector<float> position_embeddings(std::size_t first, std::size_t count) const;

 private:
  const VisionTower& tower_;
  std::shared_ptr<const Bitmap> pixels_;
  Size grid_;
  std::vector<Position> positions_;
  std::vector<float> position_table_;
};

}  // namespace sluice
