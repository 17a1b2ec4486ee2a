#include "engine/cache/disk_read.h"

namespace sluice {

DiskRead::DiskRead(DiskTier& tier, const StateKind& kind, SaltedTokens prompt, std::size_t known,
                   std::size_t limit)
    : tier_(tier), kind_(kind), prompt_(prompt), work_(std::async(std::launch::async, [this, known, limit] {
        match_ = tier_.match(kind_, this->prompt(), known, limit, stop_.get_token());
      })) {}

DiskRead::~DiskRead() { abandon(); }

bool DiskRead::wait_for(std::chrono::milliseconds timeout) const {
  return work_.wait_for(timeout) == std::future_status::ready;
}

void DiskRead::fill(Sequence sequence, std::size_t known) {
  work_ =
      std::async(std::launch::async, [this, known, parts = sequence_.emplace(std::move(sequence)).parts()] {
        is_filled_ = tier_.restore(kind_, prompt().first(match_.position), parts, known, stop_.get_token());
      });
}

std::optional<Sequence> DiskRead::take() {
  std::optional<Sequence> sequence = std::exchange(sequence_, std::nullopt);
  return is_filled_ ? std::move(sequence) : std::nullopt;
}

}  // namespace sluice
