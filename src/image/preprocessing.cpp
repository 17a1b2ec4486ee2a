#include "image/preprocessing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/numeric.h"
#include "image/resize.h"

namespace sluice {
namespace {

constexpr std::size_t kAlpha = 3;

double real(std::size_t count) { return static_cast<double>(count); }
std::size_t at_least_one(double count) { return std::max<std::size_t>(static_cast<std::size_t>(count), 1); }

Size stretched(const Preprocessing& settings, Size picture, std::size_t max_tokens) {
  const std::size_t side = settings.token_side();
  const std::size_t most = std::min(settings.max_pixels, max_tokens * side * side);
  const auto grid_by = [&](const auto& tokens_along) {
    return Size{at_least_one(tokens_along(real(picture.width))),
                at_least_one(tokens_along(real(picture.height)))};
  };
  // Like Python, this rounds halves to even.
  Size grid = grid_by([&](double pixels) { return std::nearbyint(pixels / real(side)); });
  const bool is_too_thin = 2 * std::min(picture.width, picture.height) <= side;  // a side rounds to nothing
  const bool is_too_large = grid.area() * side * side > most;
  if (!is_too_large && (is_too_thin || grid.area() * side * side < settings.min_pixels)) {
    const double growth = std::sqrt(real(settings.min_pixels) / real(picture.area()));
    grid = grid_by([&](double pixels) { return std::ceil(pixels * growth / real(side)); });
  }
  if (is_too_large || grid.area() > max_tokens) {
    const double shrinkage = std::sqrt(real(picture.area()) / real(most));
    grid = grid_by([&](double pixels) { return std::floor(pixels / shrinkage / real(side)); });
  }
  // A side that was raised to one token leaves the other too long.
  return {std::min(grid.width, max_tokens) * side, std::min(grid.height, max_tokens) * side};
}

Size shrunk(const Preprocessing& settings, Size picture, std::size_t max_tokens) {
  const auto patches = [&](std::size_t pixels) {
    return real(std::max<std::size_t>(pixels / settings.patch, 1));
  };
  const std::size_t max_patches = settings.max_pixels / (settings.patch * settings.patch);
  double scale =
      std::min({1.0, std::sqrt(real(max_patches) / (patches(picture.width) * patches(picture.height))),
                real(settings.max_side) / real(std::max(picture.width, picture.height))});
  while (true) {
    const Size size{at_least_one(real(picture.width) * scale), at_least_one(real(picture.height) * scale)};
    if (settings.grid(size).area() <= max_tokens) return size;
    scale *= 0.995;
  }
}

std::uint8_t shade_at(const Background& background, std::size_t x, std::size_t y) {
  return (x / background.square + y / background.square) % 2 == 0 ? background.top_left : background.other;
}

// Qwen's processor rounds the blend, and Kimi's truncates it.
void lay_over(const Preprocessing& settings, std::size_t y, std::span<Pixel> row) {
  const float rounding = settings.fit == Preprocessing::Fit::kStretch ? 0.5F : 0;
  for (std::size_t x = 0; x < row.size(); ++x) {
    Pixel& pixel = row[x];
    if (pixel[kAlpha] == 255) continue;
    const float alpha = static_cast<float>(std::exchange(pixel[kAlpha], 255)) / 255;
    const float behind = (1 - alpha) * static_cast<float>(shade_at(settings.background, x, y)) + rounding;
    for (std::uint8_t& color : std::span(pixel).first(kAlpha))
      color = static_cast<std::uint8_t>(alpha * static_cast<float>(color) + behind);
  }
}

// Resizing premultiplied colors keeps those of transparent pixels out of their neighbors.
void premultiply(std::span<Pixel> pixels) {
  for (Pixel& pixel : pixels) {
    for (std::uint8_t& color : std::span(pixel).first(kAlpha))
      color = static_cast<std::uint8_t>((color * pixel[kAlpha] + 127) / 255);
  }
}

void unpremultiply(std::span<Pixel> pixels) {
  for (Pixel& pixel : pixels) {
    if (pixel[kAlpha] == 0) continue;
    for (std::uint8_t& color : std::span(pixel).first(kAlpha))
      color = static_cast<std::uint8_t>(std::min(255 * color / pixel[kAlpha], 255));
  }
}

}  // namespace

Size Preprocessing::resized(Size picture, std::size_t max_tokens) const {
  return (fit == Fit::kStretch ? stretched : shrunk)(*this, picture, max_tokens);
}

Size Preprocessing::grid(Size size) const {
  return {ceil_div(size.width, token_side()), ceil_div(size.height, token_side())};
}

Bitmap Preprocessing::apply(const Picture& picture, Size size) const {
  const bool premultiplies = background.follows_resizing && size != picture.size();
  const auto read_row = [&](std::size_t y, std::span<Pixel> row) {
    picture.read_row(y, row);
    if (premultiplies) premultiply(row);
    if (!background.follows_resizing) lay_over(*this, y, row);
  };
  Bitmap content = resize_bicubic(picture.size(), read_row, size,
                                  fit == Fit::kStretch ? Resampler::kTorchvision : Resampler::kPillow);
  if (premultiplies) unpremultiply(content.pixels);
  Bitmap padded({round_up(size.width, token_side()), round_up(size.height, token_side())});
  for (std::size_t y = 0; y < size.height; ++y) {
    if (background.follows_resizing) lay_over(*this, y, content.row(y));
    std::ranges::copy(content.row(y), padded.row(y).begin());
  }
  return padded;
}

std::string Preprocessing::identity() const {
  // Raise this version whenever decoding, resizing or the tower give other bits.
  constexpr int kVersion = 1;
  return fmt::format("images {}, background {} {} {} {}, mean {}, deviation {}", kVersion,
                     background.top_left, background.other, background.square, background.follows_resizing,
                     mean, deviation);
}

}  // namespace sluice
