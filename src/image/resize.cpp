#include "image/resize.h"

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

// Keys' cubic convolution kernel, with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// The weights of the inputs for each output along one axis.
class Filter {
 public:
  Filter(std::size_t from, std::size_t to, Resampler resampler) {
    const double step = static_cast<double>(from) / static_cast<double>(to);
    const double stretch = std::max(step, 1.0);
    std::vector<double> exact;
    for (std::size_t out = 0; out < to; ++out) {
      const double center = (static_cast<double>(out) + 0.5) * step;
      const auto first = static_cast<std::size_t>(std::max(center - 2 * stretch + 0.5, 0.0));
      const std::size_t end =
          std::min(static_cast<std::size_t>(std::floor(center + 2 * stretch + 0.5)), from);
      windows_.push_back({first, end - first, exact.size()});
      double sum = 0;
      for (std::size_t in = first; in < end; ++in)
        sum += exact.emplace_back(cubic((static_cast<double>(in) - center + 0.5) / stretch));
      for (double& weight : std::span(exact).last(end - first)) weight /= sum;
    }
    // torchvision's weights must fit in 16 bits.
    while (resampler == Resampler::kTorchvision &&
           std::round(std::ldexp(std::ranges::max(exact), bits_)) > INT16_MAX)
      --bits_;
    for (const double weight : exact)
      weights_.push_back(static_cast<std::int32_t>(std::lround(std::ldexp(weight, bits_))));
  }

  // Computes one output from inputs that lie `stride` apart.
  Pixel apply(std::size_t out, const Pixel* inputs, std::size_t stride) const {
    const Window& window = windows_[out];
    std::array<std::int32_t, 4> sums;
    sums.fill(1 << (bits_ - 1));
    for (std::size_t i = 0; i < window.count; ++i) {
      const Pixel& input = inputs[(window.first + i) * stride];
      for (std::size_t channel = 0; channel < sums.size(); ++channel)
        sums[channel] += input[channel] * weights_[window.weights + i];
    }
    Pixel result;
    std::ranges::transform(sums, result.begin(), [&](std::int32_t sum) {
      return static_cast<std::uint8_t>(std::clamp(sum >> bits_, 0, 255));
    });
    return result;
  }

 private:
  struct Window {
    std::size_t first;
    std::size_t count;
    std::size_t weights;  // where its own start
  };

  int bits_ = 22;  // of the weights' fractions
  std::vector<Window> windows_;
  std::vector<std::int32_t> weights_;
};

}  // namespace

Bitmap resize_bicubic(Size from, const ReadRow& read_row, Size to, Resampler resampler) {
  const Filter horizontal(from.width, to.width, resampler);
  Bitmap narrowed({to.width, from.height});
  std::vector<Pixel> row(from.width);
  for (std::size_t y = 0; y < from.height; ++y) {
    read_row(y, row);
    for (std::size_t x = 0; x < to.width; ++x) narrowed.row(y)[x] = horizontal.apply(x, row.data(), 1);
  }
  const Filter vertical(from.height, to.height, resampler);
  Bitmap result(to);
  for (std::size_t y = 0; y < to.height; ++y) {
    for (std::size_t x = 0; x < to.width; ++x)
      result.row(y)[x] = vertical.apply(y, &narrowed.pixels[x], to.width);
  }
  return result;
}

}  // namespace sluice
