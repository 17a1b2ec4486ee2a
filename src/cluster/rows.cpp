#include "cluster/rows.h"

#include <algorithm>

#include "base/numeric.h"

namespace sluice::cluster {
namespace {

constexpr std::size_t kMessageFloats = std::size_t{1} << 20;

}  // namespace

// Each message holds the number of rows in the messages that follow it, the error message, and then its own
// rows.
void send_rows(Link& link, std::size_t to, Backend& backend, const Rows& rows, const std::string& failure) {
  if (!failure.empty()) return link.send(to, Channel::kRows, Writer(std::size_t{0}, failure));
  const std::size_t width = rows.tensor.cols;
  for (std::size_t row = 0; row < rows.count();) {
    const std::size_t count = std::min(ceil_div(kMessageFloats, width), rows.count() - row);
    Writer message(rows.count() - row - count, failure);
    for (std::span<float> room = message.extend<float>(count * width); !room.empty();) {
      const Tensor run = rows.run(row, row + room.size() / width);
      backend.download(run, room.first(run.rows * width));
      room = room.subspan(run.rows * width);
      row += run.rows;
    }
    link.send(to, Channel::kRows, std::move(message));
  }
}

std::string receive_rows(Link& link, std::size_t from, Backend& backend, const Rows& rows) {
  for (std::size_t row = 0; row < rows.count();) {
    Reader message = link.receive(from, Channel::kRows);
    const std::size_t end = rows.count() - message.get<std::size_t>();
    if (std::string failure = message.text(); !failure.empty()) return failure;
    while (row < end) {
      const Tensor run = rows.run(row, end);
      backend.upload(message.view<float>(run.rows * run.cols), run);
      row += run.rows;
    }
  }
  return {};
}

void discard_rows(Link& link, std::size_t from) {
  while (link.receive(from, Channel::kRows).get<std::size_t>() != 0) {
  }
}

}  // namespace sluice::cluster
