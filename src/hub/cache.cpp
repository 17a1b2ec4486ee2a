#include "hub/cache.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/log.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";

void create_folder(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("{}: cannot create: {}", folder.string(), error.message());
}

// Returns a file's size, following links, or nullopt unless `path` leads to a regular file.
std::optional<std::uint64_t> size_of(const Path& path) {
  std::error_code error;
  const std::uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

bool holds_text(const Path& path, std::string_view text) {
  return size_of(path) == text.size() && read_text_file(path) == text;
}

void write_text(const Path& path, std::string_view text) {
  create_folder(path.parent_path());
  OutputFile file(path);
  file.write(text);
  file.commit();
}

}  // namespace

std::string folder_name(std::string repo) {
  return std::string(kFolderPrefix) + repo.replace(repo.find('/'), 1, "--");
}

std::optional<std::string> repo_of_folder(std::string name) {
  const std::size_t joint = name.find("--", kFolderPrefix.size());
  if (!name.starts_with(kFolderPrefix) || joint == std::string::npos) return std::nullopt;
  const std::optional<ModelName> parsed =
      parse_model_name(name.replace(joint, 2, "/").substr(kFolderPrefix.size()));
  return parsed && parsed->tag.empty() ? std::optional(parsed->repo) : std::nullopt;
}

FileLock lock_in(const Path& folder, const std::string& name, std::string_view subject) {
  create_folder(folder);
  return {folder / (name + ".lock"), subject};
}

Snapshot::Snapshot(const Path& cache, const std::string& repo, std::string commit)
    : root_(cache / folder_name(repo)),
      locks_(cache / ".locks" / folder_name(repo)),
      commit_(std::move(commit)) {}

std::optional<Snapshot> Snapshot::find_main(const Path& cache, const std::string& repo) {
  const Path ref = cache / folder_name(repo) / "refs" / "main";
  if (!size_of(ref)) return std::nullopt;
  const std::string commit(trim(read_text_file(ref)));
  if (!is_hex(commit, kSha1Digits)) return std::nullopt;
  return Snapshot(cache, repo, commit);
}

PathSet Snapshot::present_files() const {
  PathSet paths;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder(), error), end; entry != end; entry.increment(error)) {
    if (size_of(entry->path())) paths.insert(entry->path().lexically_relative(folder()));
  }
  return paths;
}

std::optional<PathSet> Snapshot::listed_files() const {
  if (!size_of(listing_path())) return std::nullopt;
  PathSet paths;
  std::istringstream lines(read_text_file(listing_path()));
  for (std::string path; std::getline(lines, path);) paths.insert(path);
  return paths;
}

bool Snapshot::has(const RemoteFile& file) const { return size_of(folder() / file.path) == file.size; }

bool Snapshot::has_contents(const RemoteFile& file) const {
  return has(file) || size_of(blob_path(file)) == file.size;
}

std::uint64_t Snapshot::bytes_held(const RemoteFile& file) const {
  if (has_contents(file)) return file.size;
  return std::min(size_of(partial_path(file)).value_or(0), file.size);
}

Space Snapshot::space_for(const std::vector<RemoteFile>& files) const {
  Space space;
  std::set<std::string> counted;  // files with the same contents share a blob
  for (const RemoteFile& file : files) {
    space.total += file.size;
    if (counted.insert(file.blob).second) space.missing += file.size - bytes_held(file);
  }

  std::error_code error;
  Path place = fs::absolute(root_ / "blobs", error);
  while (!fs::exists(place, error) && place.has_relative_path()) place = place.parent_path();
  const fs::space_info disk = fs::space(place, error);
  if (!error && disk.capacity > 0) space.free = disk.available;
  return space;
}

void Snapshot::require_space(const std::vector<RemoteFile>& files) const {
  if (const Space space = space_for(files); !space.suffices()) {
    fail("{}: the download needs {} but only {} is free; make room, or set HF_HOME to a larger disk",
         root_.string(), format_bytes(space.missing), format_bytes(space.free.value_or(0)));
  }
}

void Snapshot::add(const RemoteFile& file, const std::function<void(PartialBlob&)>& download) const {
  if (has(file)) return;
  const FileLock lock = lock_in(locks_, file.blob, file.path);
  if (has(file)) return;
  if (size_of(blob_path(file)) != file.size) {
    create_folder(blob_path(file).parent_path());
    PartialBlob partial(partial_path(file), file);
    download(partial);
    partial.move_to(blob_path(file));
  }
  link(file);
}

void Snapshot::link(const RemoteFile& file) const {
  const Path entry = folder() / file.path;
  create_folder(entry.parent_path());
  std::error_code error;
  fs::remove(entry, error);
  fs::create_symlink(blob_path(file).lexically_relative(entry.parent_path()), entry, error);
  // Where the file system has no links, the snapshot holds the file itself.
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported ||
      error == std::errc::function_not_supported) {
    fs::rename(blob_path(file), entry, error);
  }
  if (error) fail("{}: cannot create: {}", entry.string(), error.message());
}

void Snapshot::publish(const PathSet& listed) const {
  std::string lines;
  for (const std::string& path : listed) lines.append(path).push_back('\n');
  const Path ref = root_ / "refs" / "main";
  if (holds_text(listing_path(), lines) && holds_text(ref, commit_)) return;

  const FileLock lock = lock_in(locks_, "refs", "refs/main");
  write_text(listing_path(), lines);
  write_text(ref, commit_);  // no newline: the Python client would take it for part of the name
}

}  // namespace sluice::hub
