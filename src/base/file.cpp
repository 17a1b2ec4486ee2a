#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os.h"
#include "base/unicode.h"

namespace sluice {

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (value_ >= 0) close(value_);
}

File::File(Path path) : path_(std::move(path)) { open_local(); }

File::File(Path path, std::uint64_t size, RemoteRead read)
    : path_(std::move(path)), remote_(std::move(read)), size_(size) {}

// O_NONBLOCK keeps a named pipe from hanging the open; it has no effect on a regular file.
void File::open_local() {
  descriptor_ = std::make_unique<Descriptor>(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (descriptor_->get() < 0 || fstat(descriptor_->get(), &status) != 0) {
    const std::string cause = last_system_error();
    std::error_code no_link;
    const Path target = read_symlink(path_, no_link);
    fail("{}: cannot open{}: {}", path_.string(), no_link ? "" : " the link to " + target.string(), cause);
  }
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
  size_ = static_cast<std::uint64_t>(status.st_size);
  modified_ = os::modification_time(status);
  const std::timespec changed = os::change_time(status);
  stamp_ = fmt::format("{} {} {}.{} {}.{}", size_, status.st_ino, modified_.tv_sec, modified_.tv_nsec,
                       changed.tv_sec, changed.tv_nsec);
  remote_ = nullptr;
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  if (remote_) {
    if (offset > size_ || out.size() > size_ - offset)
      fail("{}: the file is cut short before byte {}", path_.string(), offset + out.size());
    return remote_(offset, out);
  }
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_->get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot read: {}", path_.string(), last_system_error());
    if (count == 0) fail("{}: the file is cut short before byte {}", path_.string(), offset + out.size());
    offset += count;
    out = out.subspan(count);
  }
}

void File::prefetch(std::uint64_t offset, std::size_t size) const {
  if (!remote_) os::advise_will_read(descriptor_->get(), offset, size);
}

std::span<const std::byte> File::read_directly(std::uint64_t offset, std::size_t size, WorkArea& area) const {
  // Offsets, sizes and addresses must be multiples of the disk's sector size.
  constexpr std::size_t kSector = 4096;
  if (remote_) {
    const std::span<std::byte> bytes(area.take<std::byte>(size), size);
    read(offset, bytes);
    return bytes;
  }
  std::call_once(reopened_, [&] {
    // The file is reopened by its descriptor, since the path may name another file by now.
    direct_.emplace(os::reopen_uncached(descriptor_->get()));
  });
  const std::size_t lead = offset % kSector;
  const std::size_t whole = round_up(lead + size, kSector);
  const std::span<std::byte> sectors(area.take<std::byte>(whole), whole);
  const ssize_t count =
      direct_ ? pread(direct_->get(), sectors.data(), whole, static_cast<off_t>(offset - lead)) : -1;
  // If the direct read fell short, a plain read either succeeds or reports the cause.
  if (count < static_cast<ssize_t>(lead + size)) read(offset, sectors.subspan(lead, size));
  return sectors.subspan(lead, size);
}

void File::check_unchanged() const {
  if (remote_) return;
  struct stat status {};
  if (fstat(descriptor_->get(), &status) != 0)
    fail("{}: cannot read: {}", path_.string(), last_system_error());
  const std::timespec now = os::modification_time(status);
  if (static_cast<std::uint64_t>(status.st_size) != size_ || now.tv_sec != modified_.tv_sec ||
      now.tv_nsec != modified_.tv_nsec)
    fail("{}: has changed since the model was opened; start Sluice again", path_.string());
}

void File::refuse_lfs_pointer() const {
  constexpr std::string_view kMark = "version https://git-lfs";
  if (size_ < kMark.size()) return;
  std::string start(kMark.size(), '\0');
  read(0, std::as_writable_bytes(std::span(start)));
  if (start == kMark) {
    fail("{}: this is a Git LFS pointer, not the file itself; run 'git lfs pull'", path_.string());
  }
}

std::shared_ptr<const File> open_file(const Path& path, const RemoteFiles& remote) {
  const auto found = remote.find(path);
  return found != remote.end() ? found->second : std::make_shared<const File>(path);
}

Path OutputFile::partial_name(const Path& path) {
  return fmt::format("{}.{}.partial", path.string(), os::thread_id());
}

OutputFile::OutputFile(Path path, unsigned permissions)
    : path_(std::move(path)), temporary_(partial_name(path_)) {
  const Path folder = path_.has_parent_path() ? path_.parent_path() : ".";
  descriptor_ = std::make_unique<Descriptor>(os::create_unnamed(folder, permissions));
  is_unnamed_ = descriptor_->get() >= 0;
  if (is_unnamed_) return;
  descriptor_ = std::make_unique<Descriptor>(
      open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, permissions));
  if (descriptor_->get() < 0) fail("{}: cannot create: {}", path_.string(), last_system_error());
}

OutputFile::~OutputFile() {
  if (!committed_) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_->get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot write: {}", path_.string(), last_system_error());
    bytes = bytes.subspan(count);
  }
}

void OutputFile::commit() {
  // Renaming over a device or a pipe would replace it instead of writing to it.
  struct stat status {};
  if (stat(path_.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    fail("{}: cannot write: it exists and is not a regular file", path_.string());
  }
  if (is_unnamed_) {
    committed_ = os::link_unnamed(descriptor_->get(), path_);
    if (committed_) return;
    // Linking cannot replace an existing name, be it the old file or a partial one left by a killed process.
    unlink(temporary_.c_str());
    if (!os::link_unnamed(descriptor_->get(), temporary_))
      fail("{}: cannot write: {}", path_.string(), last_system_error());
  }
  if (rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail("{}: cannot write: {}", path_.string(), last_system_error());
  }
  committed_ = true;
}

Path resolve_symlinks(Path path) {
  constexpr int kMaxLinks = 40;  // the system's own limit
  std::error_code no_link;
  for (int links = 0; links < kMaxLinks; ++links) {
    const Path target = read_symlink(path, no_link);
    if (no_link) return path;
    path = path.parent_path() / target;
  }
  fail("{}: cannot create: its symbolic links form a loop", path.string());
}

std::string decode_text(std::string bytes, std::string_view source) {
  require_utf8(bytes, source);
  if (bytes.starts_with("\uFEFF")) bytes.erase(0, 3);
  return bytes;
}

std::string read_text_file(const Path& path) {
  const File file(path);
  file.refuse_lfs_pointer();
  if (file.size() > kMaxTextFileBytes) {
    fail("{}: {} is too large; the limit is {}", path.string(), format_bytes(file.size()),
         format_bytes(kMaxTextFileBytes));
  }
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return decode_text(std::move(text), path.string());
}

}  // namespace sluice
