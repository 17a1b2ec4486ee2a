#include "models/patches.h"

namespace sluice {
namespace {

struct Tap {
  std::size_t index;
  float weight;
};

// The two points of a table's axis between which a patch lies.
std::array<Tap, 2> linear_taps(std::size_t patch, std::size_t patches, std::size_t points,
                               bool aligns_corners) {
  const auto real = [](std::size_t count) { return static_cast<double>(count); };
  const double place = aligns_corners
                           ? real(patch * (points - 1)) / real(std::max<std::size_t>(patches - 1, 1))
                           : std::max((real(patch) + 0.5) * real(points) / real(patches) - 0.5, 0.0);
  const auto before = static_cast<std::size_t>(place);
  const auto share = static_cast<float>(place - real(before));
  return {{{before, 1 - share}, {std::min(before + 1, points - 1), share}}};
}

}  // namespace

Patches::Patches(const VisionTower& tower, std::shared_ptr<const Bitmap> pixels)
    : tower_(tower),
      pixels_(std::move(pixels)),
      grid_{pixels_->size.width / tower.preprocessing.patch,
            pixels_->size.height / tower.preprocessing.patch},
      position_table_(tower.position_table.read_floats()) {
  const std::size_t merge = tower.preprocessing.merge;
  const std::size_t tokens_across = grid_.width / merge;
  for (std::size_t patch = 0; patch < grid_.area(); ++patch) {
    const std::size_t token = patch / (merge * merge);
    positions_.emplace_back(0,
                            static_cast<std::int32_t>(token / tokens_across * merge + patch / merge % merge),
                            static_cast<std::int32_t>(token % tokens_across * merge + patch % merge));
  }
}

std::vector<float> Patches::normalized_pixels(std::size_t first, std::size_t count) const {
  const Preprocessing& settings = tower_.preprocessing;
  const std::size_t side = settings.patch;
  std::vector<float> values;
  values.reserve(count * settings.mean.size() * side * side);
  for (const Position& patch : positions().subspan(first, count)) {
    for (std::size_t channel = 0; channel < settings.mean.size(); ++channel) {
      for (std::size_t y = 0; y < side; ++y) {
        for (const Pixel& pixel : pixels_->row(patch.row * side + y).subspan(patch.column * side, side))
          values.push_back((static_cast<float>(pixel[channel]) / 255 - settings.mean[channel]) /
                           settings.deviation[channel]);
      }
    }
  }
  return values;
}

std::vector<float> Patches::position_embeddings(std::size_t first, std::size_t count) const {
  const std::size_t width = tower_.hidden_size();
  const Size table = tower_.position_grid;
  std::vector<float> values(count * width);
  for (std::size_t i = 0; i < count; ++i) {
    const Position& patch = positions_[first + i];
    for (const Tap y : linear_taps(patch.row, grid_.height, table.height, tower_.aligns_corners)) {
      for (const Tap x : linear_taps(patch.column, grid_.width, table.width, tower_.aligns_corners)) {
        const float* point = &position_table_[(y.index * table.width + x.index) * width];
        for (std::size_t col = 0; col < width; ++col)
          values[i * width + col] += y.weight * x.weight * point[col];
      }
    }
  }
  return values;
}

}  // namespace sluice
