// Matrices made from other stored matrices. Like those, they read nothing until their rows are wanted.
#pragma once

#include <functional>

#include "checkpoint/stored_matrix.h"

namespace sluice {

using ReadFloats = std::function<std::vector<float>()>;
// Fills `out` with `count` rows from `first` on.
using ComputeRows = std::function<void(std::size_t first, std::size_t count, std::span<std::uint8_t> out)>;

ByteRange computed_rows(std::size_t rows, std::size_t row_bytes, ComputeRows compute);

// The same bytes. Whatever rows are read are first shown to `check`, which may throw.
using CheckRows = std::function<void(std::span<const std::uint8_t> rows)>;
ByteRange checked(ByteRange range, CheckRows check);

// In f32. Each read calls `read` for all of it, which suits small matrices.
StoredMatrix computed_floats(std::size_t rows, std::size_t cols, ReadFloats read);

// One below the other. Parts that differ in their encoding are widened to f32.
StoredMatrix stacked(std::span<const StoredMatrix> parts);

// `count` rows from `first` on of each of `groups` equal runs of rows: undoes an interleaving by head.
StoredMatrix rows_of_each(const StoredMatrix& matrix, std::size_t groups, std::size_t first,
                          std::size_t count);

// The matrix is cut into order.size() equal runs, and run i of the result is its run order[i].
StoredMatrix with_row_order(const StoredMatrix& matrix, std::span<const std::size_t> order);
// The same for columns, in f32.
StoredMatrix with_column_order(const StoredMatrix& matrix, std::vector<std::size_t> order);

// Plain floats keep their type. Blocks cannot be transposed, so codes are widened to f32.
StoredMatrix transposed(const StoredMatrix& matrix);

// In a plain encoding or one that has pack_blocks. Nothing is lost if the schemes are the same.
StoredMatrix converted(const StoredMatrix& matrix, const Encoding& encoding);

}  // namespace sluice
