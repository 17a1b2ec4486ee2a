#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/log.h"
#include "base/numeric.h"

namespace sluice {

std::string last_system_error() { return std::generic_category().message(errno); }

Descriptor::~Descriptor() {
  if (value_ >= 0) close(value_);
}

// O_NONBLOCK keeps a named pipe from hanging the open; it has no effect on a regular file.
File::File(Path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_.get() < 0 || fstat(descriptor_.get(), &status) != 0) {
    fail("{}: cannot open: {}", path_.string(), last_system_error());
  }
  if (!S_ISREG(status.st_mode)) fail("{}: not a regular file", path_.string());
  size_ = static_cast<std::uint64_t>(status.st_size);
  modified_ = status.st_mtim;
  stamp_ = fmt::format("{} {} {}.{} {}.{}", size_, status.st_ino, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = pread(descriptor_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("{}: cannot read: {}", path_.string(), last_system_error());
    if (count == 0) fail("{}: the file is cut short before byte {}", path_.string(), offset + out.size());
    offset += count;
    out = out.subspan(count);
  }
}

std::span<const std::byte> File::read_directly(std::uint64_t offset, std::size_t size, WorkArea& area) const {
  constexpr std::size_t kSector = 4096;  // offsets, sizes and addresses must be multiples of the disk's
  std::call_once(reopened_, [&] {
    // By its descriptor, since the path may name another file by now.
    const std::string same = fmt::format("/proc/self/fd/{}", descriptor_.get());
    direct_.emplace(open(same.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
  });
  const std::size_t lead = offset % kSector;
  const std::size_t whole = round_up(lead + size, kSector);
  const std::span<std::byte> sectors(area.take<std::byte>(whole), whole);
  const ssize_t count =
      direct_ ? pread(direct_->get(), sectors.data(), whole, static_cast<off_t>(offset - lead)) : -1;
  // A plain read either works where this did not, or says why.
  if (count < static_cast<ssize_t>(lead + size)) read(offset, sectors.subspan(lead, size));
  return sectors.subspan(lead, size);
}

void File::check_unchanged() const {
  struct stat status {};
  if (fstat(descriptor_.get(), &status) != 0)
    fail("{}: cannot read: {}", path_.string(), last_system_error());
  if (static_cast<std::uint64_t>(status.st_size) != size_ || status.st_mtim.tv_sec != modified_.tv_sec ||
      status.st_mtim.tv_nsec != modified_.tv_nsec)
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

OutputFile::OutputFile(Path path, unsigned permissions)
    : path_(std::move(path)),
      temporary_(fmt::format("{}.{}.partial", path_.string(), getpid())),
      descriptor_(
          open(temporary_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, permissions)) {
  if (descriptor_.get() < 0) fail("{}: cannot create: {}", path_.string(), last_system_error());
}

OutputFile::~OutputFile() {
  if (!committed_) unlink(temporary_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.get(), bytes.data(), bytes.size());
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
  if (rename(temporary_.c_str(), path_.c_str()) != 0) {
    fail("{}: cannot write: {}", path_.string(), last_system_error());
  }
  committed_ = true;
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
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

}  // namespace sluice
