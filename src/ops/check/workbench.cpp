#include "ops/check/workbench.h"

namespace sluice::check {

// Large tensors repeat, which is far quicker. The period is a prime, so that their rows differ.
template <class Draw>
Floats Workbench::draw(std::size_t count, Draw one) {
  constexpr std::size_t kPeriod = 100'003;
  Floats values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = i < kPeriod ? one() : values[i - kPeriod];
  return values;
}

Address Workbench::zeroed(std::size_t bytes) { return keep(backend_.allocate(bytes)).address(); }

Tensor Workbench::zeros(std::size_t rows, std::size_t cols) {
  return {zeroed(rows * cols * sizeof(float)), rows, cols, cols};
}

Tensor Workbench::tensor(std::size_t cols, const Floats& values) {
  const Tensor result = zeros(values.size() / cols, cols);
  backend_.upload(values, result);
  return result;
}

Tensor Workbench::normal(std::size_t rows, std::size_t cols, float deviation, float mean) {
  std::normal_distribution<float> distribution(mean, deviation);
  return tensor(cols, draw(rows * cols, [&] { return distribution(random_); }));
}

Tensor Workbench::rounded(std::size_t rows, std::size_t cols) {
  Floats values = draw(rows * cols, [&] { return (static_cast<float>(random_() % 255) - 127) / 128; });
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = (i % 32 == 0 ? 127.0F / 128 : values[i]) / static_cast<float>(1 << (i / 32 % 3));
  return tensor(cols, values);
}

std::span<const Matrix> Workbench::load(std::span<const StoredMatrix> stored) {
  return keep(backend_.load(stored, {})).matrices;
}

Floats Workbench::read(Tensor tensor) const {
  Floats values(tensor.rows * tensor.cols);
  backend_.download(tensor, values);
  return values;
}

}  // namespace sluice::check
