#include "engine/cache/disk_tier.h"

#include <atomic>
#include <bit>
#include <future>

#include "base/error.h"
#include "base/log.h"

namespace sluice {
namespace {

bool is_there(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// Lists the files of a snapshot, each after the files that it depends on.
std::vector<StateFile> files_of(const StateFolder& folder, const PrefixChain& chain, std::size_t position,
                                const Sequence::Parts& parts) {
  std::vector<StateFile> files;
  for (std::size_t i = 0; i < parts.pages.size(); ++i)
    files.push_back({folder.path_of(chain.page(i)), chain.page(i), parts.pages[i]});
  files.push_back({folder.path_of(chain.snapshot(position)), chain.snapshot(position), parts.rest});
  return files;
}

// Later files are dated a little earlier, so that they are evicted first.
void mark_used(std::span<const StateFile> files) {
  auto time = std::filesystem::file_time_type::clock::now();
  std::error_code ignored;
  for (const StateFile& file : files)
    last_write_time(file.path, time -= std::chrono::nanoseconds(100), ignored);
}

}  // namespace

DiskTier::DiskTier(const Path& folder, std::uint64_t limit) : folder_(folder), limit_(limit) {
  folder_.create();
  writer_ = std::thread([this] { serve(); });
}

DiskTier::~DiskTier() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

// Probing each possible file name takes a few microseconds per token, however many files there are.
DiskTier::Match DiskTier::match(const StateKind& kind, SaltedTokens prompt, std::size_t known,
                                std::size_t limit, const std::stop_token& stop) const {
  const PrefixChain chain(kind.identity, prompt);
  const auto has = [&](const FileSecret& secret) { return is_there(folder_.path_of(secret)); };
  Match match{whole_pages(known)};
  if (kind.has_pages) {
    while (match.length + kPageTokens <= prompt.tokens.size() && has(chain.page(match.length / kPageTokens)))
      match.length += kPageTokens;
    limit = std::min(limit, match.length + kPageTokens - 1);
  }
  for (std::size_t position = limit; position >= known + kMinTokensSaved && !stop.stop_requested();
       --position) {
    if (has(chain.snapshot(position))) return {std::max(match.length, position), position};
  }
  return match;
}

bool DiskTier::restore(const StateKind& kind, SaltedTokens prompt, const Sequence::Parts& parts,
                       std::size_t known, const std::stop_token& stop) {
  const std::vector<StateFile> files =
      files_of(folder_, PrefixChain(kind.identity, prompt), prompt.tokens.size(), parts);
  std::vector<std::pair<const StateFile*, StateFile::Segment>> work;
  for (const StateFile& file : std::span(files).subspan(kind.has_pages ? known / kPageTokens : 0)) {
    for (const StateFile::Segment& segment : file.segments()) work.emplace_back(&file, segment);
  }
  // With a second thread, decrypting costs no more time than plain files would take.
  std::atomic<std::size_t> next = 0;
  const auto read_some = [&] {
    for (std::size_t index = next++; index < work.size(); index = next++) {
      if (!stop.stop_requested() && read(*work[index].first, work[index].second, *kind.memory)) continue;
      next = work.size();
      return false;
    }
    return true;
  };
  std::future<bool> helper = std::async(std::launch::async, read_some);
  const bool has_read_own = read_some();
  return helper.get() && has_read_own;
}

bool DiskTier::read(const StateFile& file, const StateFile::Segment& segment, StateMemory& memory) {
  try {
    file.read(segment, memory);
  } catch (const Error& error) {
    // A file that is already gone has merely been evicted, which is no failure.
    if (std::error_code ignored; std::filesystem::remove(file.path, ignored)) complain(error.what());
    return false;
  }
  count(&DiskCounters::bytes_read, segment.bytes);
  return true;
}

std::uint64_t DiskTier::save(const StateKind& kind, SaltedTokens prompt, Sequence sequence) {
  Write job{kind, OwnedTokens(prompt), std::move(sequence)};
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

// A full disk fails every write, so warnings are printed with exponential backoff.
void DiskTier::complain(std::string_view reason) {
  const std::lock_guard lock(mutex_);
  if (std::has_single_bit(++counters_.failures))
    warn(fmt::format("the disk cache goes on without some state: {}", reason));
}

void DiskTier::serve() {
  try {
    folder_.remove_plain_files();
  } catch (const std::exception& error) {
    warn(fmt::format("an earlier release's cache, which is not encrypted, is still there: {}", error.what()));
  }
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
  const PrefixChain chain(job.kind.identity, job.prompt.view());
  const Sequence::Parts parts = job.sequence.parts();
  std::vector<StateFile> files = files_of(folder_, chain, job.prompt.size(), parts);
  // If a snapshot that is nearly as long is already stored, it stands in for this one.
  StateFile& snapshot = files.back();
  bool has_snapshot = false;
  for (std::size_t behind = 0; behind < std::min(kMinTokensSaved, job.prompt.size()) && !has_snapshot;
       ++behind) {
    const Path path = folder_.path_of(chain.snapshot(job.prompt.size() - behind));
    has_snapshot = is_there(path);
    if (has_snapshot) snapshot.path = path;
  }

  StateFolder::Addition addition;
  std::vector<const StateFile*> missing;
  for (const StateFile& file : files) {
    if (&file == &snapshot ? has_snapshot : is_there(file.path)) {
      addition.relies_on.insert(file.path);
      addition.relied_bytes += StateFolder::footprint(file.bytes());
    } else {
      missing.push_back(&file);
      addition.bytes += StateFolder::footprint(file.bytes());
    }
  }
  if (missing.empty()) return mark_used(files);

  const StateFolder::Trimmed trimmed = folder_.make_room(addition, limit_);
  {
    const std::lock_guard guard(mutex_);
    counters_.evictions += trimmed.removed;
    counters_.bytes = trimmed.bytes;
  }
  if (!trimmed.has_room)
    fail("{} tokens need more room than --cache-size or the disk allows", job.prompt.size());
  for (const StateFile* file : missing) {
    file->write(*job.kind.memory);
    count(&DiskCounters::bytes_written, file->bytes());
  }
  mark_used(files);
}

}  // namespace sluice
