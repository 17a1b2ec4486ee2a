#include "engine/cache/state_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <thread>

#include "base/error.h"
#include "base/numeric.h"
#include "base/system.h"

namespace sluice {
namespace {

void make_private(const Path& folder) {
  struct stat status {};
  if ((mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || lstat(folder.c_str(), &status) != 0)
    fail("{}: cannot create: {}", folder.string(), last_system_error());
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 0077) != 0)
    fail("{}: must be a folder that belongs to you and is closed to others (mode 700)", folder.string());
}

// Our names are KEY.EXTENSION, and may go on with ".PID.partial".
bool starts_with_key(std::string_view name) {
  constexpr std::size_t kDigits = 2 * sizeof(StateKey);
  return name.find_first_not_of("0123456789abcdef") == kDigits && name[kDigits] == '.';
}

struct Entry {
  std::pair<std::int64_t, std::int64_t> used;  // seconds and nanoseconds
  std::uint64_t bytes;
  Path path;
};

// Only the holder of the lock writes, so it finds no partial file but those of writers that were killed.
void list_and_sweep(const Path& folder, std::string_view extension, std::vector<Entry>& entries) {
  for (const auto& item : std::filesystem::directory_iterator(folder)) {
    const Path& path = item.path();
    struct stat status {};
    if (!starts_with_key(path.filename().native()) || lstat(path.c_str(), &status) != 0) continue;
    if (path.extension() == ".partial") unlink(path.c_str());
    if (path.extension() != extension) continue;
    entries.push_back(
        {{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, StateFolder::footprint(status.st_size), path});
  }
}

}  // namespace

StateFolder::StateFolder(const Path& root, std::uint64_t limit)
    : pages_(root / "pages"), snapshots_(root / "snapshots"), limit_(limit) {
  create();
}

const Path& StateFolder::create() const {
  const Path root = pages_.parent_path();
  std::error_code error;
  std::filesystem::create_directories(root, error);
  if (error) fail("{}: cannot create: {}", root.string(), error.message());
  make_private(pages_);
  make_private(snapshots_);
  return pages_;
}

std::uint64_t StateFolder::footprint(std::uint64_t bytes) { return round_up(bytes, 4096); }

Path StateFolder::page_path(const StateKey& key) const { return pages_ / (hex(key) + ".page"); }

Path StateFolder::snapshot_path(std::size_t position, const StateKey& key) const {
  return snapshots_ / fmt::format("{}.{}.snapshot", hex(key), position);
}

std::set<std::size_t> StateFolder::snapshot_positions() const {
  std::set<std::size_t> positions;
  std::error_code error;
  for (std::filesystem::directory_iterator item(snapshots_, error), end; !error && item != end;
       item.increment(error)) {
    const std::string name = item->path().filename();
    if (!starts_with_key(name)) continue;
    std::size_t position = 0;
    std::from_chars(&name[name.find('.') + 1], name.data() + name.size(), position);
    positions.insert(position);
  }
  return positions;
}

// The folders are made again, since a user may empty the cache at any time. The system releases the lock of a
// process that dies, but not of one that is suspended.
StateFolder::Lock::Lock(const StateFolder& folder)
    : descriptor_(open(folder.create().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  constexpr double kPatience = 5;
  for (const Stopwatch waited; flock(descriptor_.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) fail("{}: cannot lock: {}", folder.pages_.string(), last_system_error());
    if (waited.seconds() > kPatience) fail("{}: another process keeps it locked", folder.pages_.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

StateFolder::Trimmed StateFolder::make_room(const Lock& /*lock*/, std::uint64_t bytes,
                                            const std::set<Path>& keep) const {
  std::vector<Entry> entries;
  list_and_sweep(snapshots_, ".snapshot", entries);
  list_and_sweep(pages_, ".page", entries);
  std::ranges::stable_sort(entries, {}, &Entry::used);
  Trimmed result;
  std::uint64_t kept = 0;
  for (const Entry& entry : entries) {
    result.bytes += entry.bytes;
    if (keep.contains(entry.path)) kept += entry.bytes;
  }

  const std::filesystem::space_info disk = std::filesystem::space(pages_);
  const std::uint64_t spared = std::min<std::uint64_t>(std::uint64_t{1} << 30, disk.capacity / 10);
  const std::uint64_t limit = std::min(limit_, std::max(result.bytes + disk.available, spared) - spared);
  result.has_room = kept + bytes <= limit;
  const std::uint64_t target = result.has_room ? limit - bytes : limit_;
  for (const Entry& entry : entries) {
    if (result.bytes <= target) break;
    if ((result.has_room && keep.contains(entry.path)) || unlink(entry.path.c_str()) != 0) continue;
    result.bytes -= entry.bytes;
    ++result.removed;
  }
  result.has_room = result.has_room && result.bytes <= target;
  return result;
}

}  // namespace sluice
