#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/memory.h"

namespace sluice {

using Path = std::filesystem::path;

// Owns a file descriptor; negative means none.
class Descriptor {
 public:
  explicit Descriptor(int value) : value_(value) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return value_; }

 private:
  int value_;
};

// A regular file, open for reading from any thread. It is read and never mapped, so a file that
// shrinks or a disk that fails gives an Error and not a signal.
class File {
 public:
  using RemoteRead = std::function<void(std::uint64_t offset, std::span<std::byte> out)>;

  explicit File(Path path);
  // Creates a file that has not been downloaded yet. Until open_local(), `read` serves its bytes to one
  // thread at a time, and stamp() is empty.
  File(Path path, std::uint64_t size, RemoteRead read);
  // Opens the file at path(), which serves all later reads.
  void open_local();

  const Path& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  // Identifies the file's version. It changes whenever the file is written or replaced, even if the
  // modification time is then restored.
  const std::string& stamp() const { return stamp_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  // Starts reading bytes in the background, so that read() need not wait for the disk.
  void prefetch(std::uint64_t offset, std::size_t size) const;
  // Reads into `area`, bypassing the page cache where the file system allows that.
  std::span<const std::byte> read_directly(std::uint64_t offset, std::size_t size, WorkArea& area) const;
  // Throws if the file has been written to since it was opened. Renaming or replacing it does no harm.
  void check_unchanged() const;

  // Throws if this is the stub that Git LFS leaves in place of a file that it has not fetched.
  void refuse_lfs_pointer() const;

 private:
  Path path_;
  std::unique_ptr<Descriptor> descriptor_;  // null while the file is remote
  RemoteRead remote_;
  std::uint64_t size_ = 0;
  std::timespec modified_ = {};
  std::string stamp_;
  mutable std::once_flag reopened_;
  mutable std::optional<Descriptor> direct_;
};

// Files that have not been downloaded yet, keyed by their future local paths.
using RemoteFiles = std::map<Path, std::shared_ptr<const File>>;

// The file at `path`: from `remote` if it is there, and otherwise from the disk.
std::shared_ptr<const File> open_file(const Path& path, const RemoteFiles& remote);

// A file that appears under its name only once complete. Without commit() nothing is left. Where the file
// system allows, it has no name at all until then, so that even a process that is killed leaves nothing.
class OutputFile {
 public:
  // Returns the temporary name that the calling thread's incomplete file has, if it needs a name.
  static Path partial_name(const Path& path);

  explicit OutputFile(Path path, unsigned permissions = 0666);
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  Path path_;
  Path temporary_;
  std::unique_ptr<Descriptor> descriptor_;
  bool is_unnamed_ = false;
  bool committed_ = false;
};

// Follows symbolic links to their final target, which need not exist yet. Use this on an output path that the
// user has named, because an OutputFile would replace the link instead of its target.
Path resolve_symlinks(Path path);

inline constexpr std::uint64_t kMaxTextFileBytes = 256U << 20;

// Returns the text without a byte-order mark. Throws an Error that starts with `source` unless it is UTF-8.
std::string decode_text(std::string bytes, std::string_view source);

// The decoded contents of one of a model's text files.
std::string read_text_file(const Path& path);

// The system's description of `errno`.
std::string last_system_error();

}  // namespace sluice
