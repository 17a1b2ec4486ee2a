// For the self-test, the tests and the benchmarks.
#pragma once

#include <random>

#include "checkpoint/stored_matrix.h"

namespace sluice::check {

using Floats = std::vector<float>;

// Every kind of encoding.
std::vector<Encoding> all_encodings();
// Any bit patterns that stand for weights of moderate size.
StoredMatrix random_matrix(const Encoding& encoding, std::size_t rows, std::size_t cols,
                           std::mt19937& random);
StoredMatrix float_matrix(std::size_t cols, const Floats& values);

// Infinite if a value is not finite.
float largest_magnitude(const Floats& values);

}  // namespace sluice::check
