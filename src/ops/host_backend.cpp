#include "ops/host_backend.h"

#include <algorithm>
#include <cmath>

#include "base/denormals.h"
#include "base/memory.h"
#include "base/numeric.h"

namespace sluice {
namespace {

struct OwnedPages : Buffer::Owner {
  explicit OwnedPages(Pages memory) : pages(std::move(memory)) {}
  Pages pages;
};

void rotate_token(const RopeArgs& op, Position position, std::span<float> heads) {
  const std::size_t pairs = op.inv_freq.cols;
  const std::size_t gap = op.is_interleaved ? 1 : pairs;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const auto turn = [&](std::size_t axis, std::int32_t coordinate) {
      return static_cast<float>(coordinate) * op.inv_freq.row(axis)[pair];
    };
    float angle = turn(0, position.time);
    if (op.inv_freq.rows > 1) angle += turn(1, position.row) + turn(2, position.column);
    const float cosine = std::cos(angle) * op.attention_factor;
    const float sine = std::sin(angle) * op.attention_factor;
    const std::size_t first = op.is_interleaved ? 2 * pair : pair;
    for (std::size_t at = first; at < heads.size(); at += op.head_dim) {
      const float x = heads[at];
      const float y = heads[at + gap];
      heads[at] = x * cosine - y * sine;
      heads[at + gap] = y * cosine + x * sine;
    }
  }
}

}  // namespace

Buffer HostBackend::allocate(std::size_t bytes) {
  constexpr std::size_t kWorthHugePages = std::size_t{8} << 20;
  auto owner = std::make_unique<OwnedPages>(
      Pages(bytes, bytes >= kWorthHugePages ? Pages::Size::kHuge : Pages::Size::kSmall));
  const Address address(owner->pages.data());
  return {address, bytes, std::move(owner)};
}

void HostBackend::copy(Address from, Address to, std::size_t bytes) {
  // Recurrent state takes tens of megabytes, and is copied into pages that have yet to be faulted in.
  const Profile::Zone zone(profile(), "copy");
  pool_.run(ceil_div(bytes, Pages::kHugeBytes), [&](std::size_t task, std::size_t /*thread*/) {
    const std::size_t at = task * Pages::kHugeBytes;
    std::copy_n(from.as<std::byte>() + at, std::min(Pages::kHugeBytes, bytes - at), to.as<std::byte>() + at);
  });
}

void HostBackend::run_on_host(std::size_t tasks, const std::function<void(std::size_t)>& body) {
  const Profile::Zone zone(profile(), "sampling");
  pool_.run(tasks, [&](std::size_t task, std::size_t /*thread*/) {
    const FlushDenormals as_on_the_callers_thread(false);
    body(task);
  });
}

void HostBackend::adopt_loader_thread() const {
  if (!pool_.cpus().empty()) os::set_affinity(pthread_self(), pool_.cpus());
}

void HostBackend::upload(std::span<const float> from, Tensor to) {
  assert(from.size() == to.rows * to.cols);
  for (std::size_t row = 0; row < to.rows; ++row) std::copy_n(&from[row * to.cols], to.cols, to.row(row));
}

void HostBackend::download(Tensor from, std::span<float> to) {
  assert(to.size() == from.rows * from.cols);
  for (std::size_t row = 0; row < from.rows; ++row)
    std::copy_n(from.row(row), from.cols, &to[row * from.cols]);
}

void HostBackend::save(Address from, std::span<std::byte> to) const {
  std::copy_n(from.as<std::byte>(), to.size(), to.data());
}

void HostBackend::restore(std::span<const std::byte> from, Address to) {
  std::copy_n(from.data(), from.size(), to.as<std::byte>());
}

void HostBackend::find_non_finite(Tensor values, std::vector<std::size_t>& rows) {
  rows.clear();
  for (std::size_t row = 0; row < values.rows; ++row) {
    if (!all_finite({values.row(row), values.cols})) rows.push_back(row);
  }
}

void HostBackend::look_up(const StoredMatrix& table, std::span<const std::size_t> rows, Tensor out) {
  const Profile::Zone zone(profile(), "table");
  const std::size_t per_token = out.cols / table.cols;
  pool_.run(rows.size(), [&](std::size_t i, std::size_t thread) {
    dequantize(table.encoding.scheme, readers_[thread].read(table.slice(rows[i], 1)),
               {out.row(i / per_token) + i % per_token * table.cols, table.cols});
  });
}

const float* HostBackend::tap_input(const ConvolutionArgs& op, const SpanState& span, std::size_t token,
                                    std::size_t tap) {
  const std::size_t back = (op.weight.rows - 1 - tap) * op.dilation;
  if (back <= token) return op.in.row(span.first_row + token - back);
  return back <= span.position + token ? op.history.row(span, span.position + token - back).row(0) : nullptr;
}

void HostBackend::advance_history(const ConvolutionArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t token = saturating_sub(span.rows, op.history.rows()); token < span.rows; ++token)
      assign(op.in.slice(span.first_row + token, 1), op.history.row(span, span.position + token));
  }
}

void HostBackend::store_group_keys(const IndexerArgs& op, Spans spans) {
  for (const SpanState& span : spans) {
    for (std::size_t token = 0; token < span.rows; ++token) {
      const std::size_t position = span.position + token;
      if ((position + 1) % op.shape.group != 0) continue;
      float* key = op.key(span, position / op.shape.group);
      for (std::size_t i = 0; i < op.shape.dim; ++i)
        key[i * op.shape.page_groups()] = op.keys.row(span.first_row + token)[i];
    }
  }
}

void HostBackend::assign(Tensor from, Tensor to) {
  assert(from.rows == to.rows && from.cols == to.cols);
  for (std::size_t row = 0; row < from.rows; ++row) std::copy_n(from.row(row), from.cols, to.row(row));
}

void HostBackend::assign_head_suffixes(std::size_t heads, std::size_t width, Tensor from, Tensor to) {
  for (std::size_t head = 0; head < heads; ++head) {
    assign(from.part(head, heads).columns(from.cols / heads - width, width),
           to.part(head, heads).columns(to.cols / heads - width, width));
  }
}

void HostBackend::rope(const RopeArgs& op, std::span<const Position> positions, Tensor heads) {
  const Profile::Zone zone(profile(), "rope");
  pool_.run(heads.rows, [&](std::size_t row, std::size_t /*thread*/) {
    rotate_token(op, positions[row], {heads.row(row), heads.cols});
  });
}

}  // namespace sluice
