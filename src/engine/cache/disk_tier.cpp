#include "engine/cache/disk_tier.h"

#include <bit>

#include "base/error.h"
#include "base/log.h"

namespace sluice {
namespace {

bool is_there(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

struct Piece {
  Path path;
  StateKey key;
  std::span<const Buffer* const> parts;
};

// The files of a snapshot, each after those that it is useless without.
std::vector<Piece> pieces_of(const StateFolder& folder, const PrefixKeys& keys, std::size_t position,
                             const Sequence::Parts& parts) {
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < parts.pages.size(); ++i)
    pieces.push_back(
        {folder.page_path(keys.of_page(i)), keys.of_page(i), std::span(parts.pages).subspan(i, 1)});
  const StateKey key = keys.of_snapshot(position);
  pieces.push_back({folder.snapshot_path(position, key), key, parts.rest});
  return pieces;
}

// Later pieces are dated a little earlier, so that they are evicted first.
void mark_used(std::span<const Piece> pieces) {
  auto time = std::filesystem::file_time_type::clock::now();
  std::error_code ignored;
  for (const Piece& piece : pieces)
    last_write_time(piece.path, time -= std::chrono::nanoseconds(100), ignored);
}

}  // namespace

DiskTier::DiskTier(const Path& folder, std::uint64_t limit)
    : folder_(folder, limit), writer_([this] { serve(); }) {}

DiskTier::~DiskTier() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

DiskTier::Match DiskTier::match(const StateKind& kind, std::span<const Token> tokens,
                                std::size_t limit) const {
  const PrefixKeys keys(kind.identity, tokens);
  Match match;
  if (kind.has_pages) {
    while (match.length + kPageTokens <= tokens.size() &&
           is_there(folder_.page_path(keys.of_page(match.length / kPageTokens))))
      match.length += kPageTokens;
    limit = std::min(limit, match.length + kPageTokens - 1);
  }
  const std::set<std::size_t> positions = folder_.snapshot_positions();
  for (auto at = std::make_reverse_iterator(positions.upper_bound(limit)); at != positions.rend(); ++at) {
    if (is_there(folder_.snapshot_path(*at, keys.of_snapshot(*at))))
      return {std::max(match.length, *at), *at};
  }
  return match;
}

bool DiskTier::restore(const StateKind& kind, std::span<const Token> tokens, const Sequence& sequence,
                       std::size_t shared) {
  const Sequence::Parts parts = sequence.parts();
  const std::vector<Piece> pieces =
      pieces_of(folder_, PrefixKeys(kind.identity, tokens), tokens.size(), parts);
  for (const Piece& piece : std::span(pieces).subspan(kind.has_pages ? shared / kPageTokens : 0)) {
    try {
      read_state_file(piece.path, piece.key, piece.parts, *kind.memory);
    } catch (const Error& error) {
      // If it is gone already, it has merely been evicted.
      if (std::error_code ignored; std::filesystem::remove(piece.path, ignored)) complain(error.what());
      return false;
    }
    count(&DiskCounters::bytes_read, state_file_bytes(piece.parts));
  }
  return true;
}

std::uint64_t DiskTier::save(const StateKind& kind, std::span<const Token> tokens, Sequence sequence) {
  Write job{kind, {tokens.begin(), tokens.end()}, std::move(sequence)};
  const std::lock_guard lock(mutex_);
  writes_.push_back(std::move(job));
  changed_.notify_all();
  return collected_ + writes_.size();
}

std::uint64_t DiskTier::collect() {
  const std::lock_guard lock(mutex_);
  for (; collected_ < ended_; ++collected_) writes_.pop_front();
  return collected_;
}

bool DiskTier::await_one() {
  {
    std::unique_lock lock(mutex_);
    if (writes_.empty()) return false;
    changed_.wait(lock, [&] { return ended_ > collected_; });
  }
  collect();
  return true;
}

DiskCounters DiskTier::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

void DiskTier::count(std::uint64_t DiskCounters::*counter, std::uint64_t amount) {
  const std::lock_guard lock(mutex_);
  counters_.*counter += amount;
}

// A full disk fails every write, so the warnings thin out.
void DiskTier::complain(std::string_view reason) {
  const std::lock_guard lock(mutex_);
  if (std::has_single_bit(++counters_.failures))
    warn(fmt::format("the disk cache goes on without some state: {}", reason));
}

void DiskTier::serve() {
  std::unique_lock lock(mutex_);
  const auto has_work = [&] { return ended_ < collected_ + writes_.size(); };
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || has_work(); });
    if (!has_work()) return;
    const Write& job = writes_[ended_ - collected_];
    lock.unlock();
    try {
      write(job);
    } catch (const std::exception& error) {
      complain(error.what());
    }
    lock.lock();
    ++ended_;
    changed_.notify_all();
  }
}

void DiskTier::write(const Write& job) {
  const PrefixKeys keys(job.kind.identity, job.tokens);
  const Sequence::Parts parts = job.sequence.parts();
  std::vector<Piece> pieces = pieces_of(folder_, keys, job.tokens.size(), parts);
  // A stored snapshot that is nearly as deep stands in for this one.
  Piece& snapshot = pieces.back();
  for (std::size_t behind = 1; behind < std::min(kLeastGain, job.tokens.size()) && !is_there(snapshot.path);
       ++behind) {
    const std::size_t position = job.tokens.size() - behind;
    if (const Path path = folder_.snapshot_path(position, keys.of_snapshot(position)); is_there(path))
      snapshot = {path, {}, {}};
  }
  if (std::ranges::all_of(pieces, is_there, &Piece::path)) return mark_used(pieces);

  const StateFolder::Lock lock(folder_);
  std::set<Path> stored;
  std::vector<const Piece*> missing;
  std::uint64_t bytes = 0;
  for (const Piece& piece : pieces) {
    if (piece.parts.empty() || is_there(piece.path)) {
      stored.insert(piece.path);
    } else {
      missing.push_back(&piece);
      bytes += StateFolder::footprint(state_file_bytes(piece.parts));
    }
  }
  const StateFolder::Trimmed trimmed = folder_.make_room(lock, bytes, stored);
  {
    const std::lock_guard guard(mutex_);
    counters_.evictions += trimmed.removed;
    counters_.bytes = trimmed.bytes;
  }
  if (!trimmed.has_room)
    fail("{} tokens need more room than --cache-size or the disk allows", job.tokens.size());
  for (const Piece* piece : missing) {
    write_state_file(piece->path, piece->key, piece->parts, *job.kind.memory);
    count(&DiskCounters::bytes_written, state_file_bytes(piece->parts));
    count(&DiskCounters::bytes, StateFolder::footprint(state_file_bytes(piece->parts)));
  }
  mark_used(pieces);
}

}  // namespace sluice
