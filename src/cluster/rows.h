// Sends activations between ranks, as f32, on Channel::kRows. A sender that has failed sends its error
// message instead.
#pragma once

#include "cluster/link.h"
#include "ops/backend.h"

namespace sluice::cluster {

// Some rows of a tensor, or all if none are listed.
struct Rows {
  Tensor tensor;
  std::span<const std::size_t> row_indices = {};

  std::size_t count() const { return row_indices.empty() ? tensor.rows : row_indices.size(); }
  // Returns as many of the rows from `index` up to `end` as follow each other in the tensor.
  Tensor run(std::size_t index, std::size_t end) const {
    if (row_indices.empty()) return tensor.slice(index, end - index);
    std::size_t length = 1;
    while (index + length < end && row_indices[index + length] == row_indices[index] + length) ++length;
    return tensor.slice(row_indices[index], length);
  }
};

void send_rows(Link& link, std::size_t to, Backend& backend, const Rows& rows,
               const std::string& failure = {});
// Receives what one send_rows() has sent. Returns the sender's error message, or an empty string.
std::string receive_rows(Link& link, std::size_t from, Backend& backend, const Rows& rows);
// Drops what one send_rows() has sent.
void discard_rows(Link& link, std::size_t from);

// Runs `work`. Returns its error message if it throws, and otherwise an empty string.
template <class Work>
std::string failure_of(const Link& link, const Work& work) {
  try {
    work();
    return {};
  } catch (const std::exception& error) {
    return fmt::format("rank {}: {}", link.rank(), error.what());
  }
}

}  // namespace sluice::cluster
