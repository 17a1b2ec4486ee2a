// Matrices derived from other stored matrices. They are lazy too: nothing is read until rows are requested.
#pragma once

#include <functional>

#include "checkpoint/stored_matrix.h"

namespace sluice {

using ReadFloats = std::function<std::vector<float>()>;
// Fills `out` with `count` rows from `first` on.
using ComputeRows = std::function<void(std::size_t first, std::size_t count, std::span<std::uint8_t> out)>;

ByteRange computed_rows(std::size_t rows, std::size_t row_bytes, ComputeRows compute);

// A callback that validates rows as they are read. It may throw.
using CheckRows = std::function<void(std::span<const std::uint8_t> rows)>;
// Wraps `range` so that all rows that are read are first passed to `check`.
ByteRange checked(ByteRange range, CheckRows check);

// Returns an f32 matrix with the values that `read` gives. Every read computes the whole matrix, so this
// suits small matrices.
StoredMatrix computed_floats(std::size_t rows, std::size_t cols, ReadFloats read);

// Concatenates the rows of `parts`. If their encodings differ, the parts are dequantized to f32.
StoredMatrix stacked(std::span<const StoredMatrix> parts);

// Concatenates the columns of two matrices. The result is f32.
StoredMatrix side_by_side(const StoredMatrix& left, const StoredMatrix& right);

// Splits the rows into `groups` equal groups and takes `count` rows of each, starting at `first`. This undoes
// an interleaving by head.
StoredMatrix rows_of_each(const StoredMatrix& matrix, std::size_t groups, std::size_t first,
                          std::size_t count);

// Takes rows `first`, `first` + 2 and so on, where `first` is 0 or 1. Unlike rows_of_each(), it keeps nothing
// for each row.
StoredMatrix every_other_row(const StoredMatrix& matrix, std::size_t first);

// The matrix is cut into order.size() equal runs, and run i of the result is its run order[i].
StoredMatrix with_row_order(const StoredMatrix& matrix, std::span<const std::size_t> order);
// Reorders equal runs of columns as with_row_order() reorders rows. The result is f32.
StoredMatrix with_column_order(const StoredMatrix& matrix, std::vector<std::size_t> order);

// Transposes a matrix. Plain floats keep their type. Quantized blocks cannot be transposed, so they are
// dequantized to f32.
StoredMatrix transposed(const StoredMatrix& matrix);

// Converts a matrix to `encoding`, which must be plain or have pack_blocks. The conversion is lossless if the
// schemes are equal.
StoredMatrix converted(const StoredMatrix& matrix, const Encoding& encoding);

}  // namespace sluice
