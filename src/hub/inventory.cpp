#include "hub/inventory.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/gguf_names.h"
#include "hub/cache.h"
#include "hub/gguf_choice.h"
#include "hub/selection.h"

namespace sluice::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartial = ".incomplete";

// Returns the entries of a folder, which may be missing, in order.
std::set<Path> entries_of(const Path& folder) {
  std::error_code error;
  return {fs::directory_iterator(folder, error), fs::directory_iterator()};
}

// Counts each file once, however many links lead to it.
std::uint64_t distinct_bytes(const std::set<Path>& files) {
  std::set<Path> seen;
  std::uint64_t bytes = 0;
  for (const Path& file : files) {
    std::error_code error;
    const std::uint64_t size = fs::file_size(file, error);
    if (!error && seen.insert(fs::canonical(file, error)).second) bytes += size;
  }
  return bytes;
}

// One repository's folder in the cache, with all its commits.
class RepositoryFolder {
 public:
  RepositoryFolder(const Environment& environment, std::string repo)
      : environment_(environment), repo_(std::move(repo)), root_(environment.cache / folder_name(repo_)) {
    for (const Path& commit : entries_of(root_ / "snapshots")) {
      const Snapshot snapshot(environment.cache, repo_, commit.filename());
      for (const std::string& path : snapshot.present_files()) {
        present_.insert(path);
        files_.emplace(commit / path, path);
      }
      known_.merge(snapshot.listed_files().value_or(PathSet()));
    }
    known_.insert(present_.begin(), present_.end());
  }

  bool exists() const { return fs::exists(root_); }

  CachedRepository describe() const {
    std::set<Path> all = files_of(present_);
    all.merge(entries_of(root_ / "blobs"));
    CachedRepository repository{repo_, distinct_bytes(all), {}};
    const auto add = [&](const std::string& name, const PathSet& paths) {
      if (const std::set<Path> files = files_of(paths); !files.empty()) {
        repository.models.push_back(
            {name, distinct_bytes(files), find_cached(name, Parts::kWholeModel, environment_).has_value()});
      }
    };
    if (has_safetensors(present_)) {
      PathSet others = present_;
      std::erase_if(others, [](const std::string& path) { return path.ends_with(".gguf"); });
      add(repo_, others);
    }
    for (const std::string& tag : gguf_tags(known_)) add(repo_ + ":" + tag, parts_of(tag));
    return repository;
  }

  void remove_whole() const {
    remove_files(present_);
    for (const Path& blob : entries_of(root_ / "blobs")) {
      const FileLock lock = lock_blob(blob.extension() == kPartial ? blob.stem() : blob.filename());
      fs::remove(blob);
    }
    // The folder may be a link to another disk.
    for (const Path& rest : entries_of(root_)) fs::remove_all(rest);
    fs::remove(root_);
  }

  // The vision towers go with the last GGUF model, and the folder with its last file.
  void remove_tag(const std::string& tag) const {
    PathSet paths = parts_of(tag);
    if (files_of(paths).empty()) fail("{}:{}: has not been downloaded; see `sluice list`", repo_, tag);
    const bool is_downloading = std::ranges::any_of(
        entries_of(root_ / "blobs"), [](const Path& blob) { return blob.extension() == kPartial; });
    const bool is_last = !is_downloading && std::ranges::none_of(present_, [&](const std::string& path) {
      return is_gguf_model(path) && !paths.contains(path);
    });
    if (is_last) std::ranges::copy_if(present_, std::inserter(paths, paths.end()), is_mmproj);
    remove_files(paths);
    if (std::ranges::includes(paths, present_) && entries_of(root_ / "blobs").empty()) remove_whole();
  }

 private:
  PathSet parts_of(const std::string& tag) const {
    const std::vector<std::string> parts = choose_gguf({repo_, tag}, known_);
    return {parts.begin(), parts.end()};
  }

  // Returns the files that have these paths, in every commit.
  std::set<Path> files_of(const PathSet& paths) const {
    std::set<Path> found;
    for (const auto& [file, path] : files_) {
      if (paths.contains(path)) found.insert(file);
    }
    return found;
  }

  FileLock lock_blob(const std::string& blob) const {
    return lock_in(environment_.cache / ".locks" / root_.filename(), blob, repo_);
  }

  // Returns the name of the blob that a file links to, or an empty one.
  std::string blob_of(const Path& file) const {
    std::error_code error;
    const Path name = fs::read_symlink(file, error).filename();
    return !error && fs::equivalent(file, root_ / "blobs" / name, error) ? name : Path();
  }

  // Removes these paths from every commit, broken links too, and then the blobs to which no other file links.
  void remove_files(const PathSet& paths) const {
    std::set<std::string> blobs;
    for (const Path& commit : entries_of(root_ / "snapshots")) {
      for (const std::string& path : paths) {
        if (!is_safe_path(path) || !fs::is_directory(commit)) continue;
        blobs.insert(blob_of(commit / path));
        fs::remove(commit / path);
      }
    }
    blobs.erase("");
    for (const std::string& blob : blobs) {
      // The links are listed under the lock, since a download may have added one.
      const FileLock lock = lock_blob(blob);
      const auto is_link = [&](const fs::directory_entry& entry) { return blob_of(entry.path()) == blob; };
      if (std::none_of(fs::recursive_directory_iterator(root_ / "snapshots"), {}, is_link))
        fs::remove(root_ / "blobs" / blob);
    }
  }

  const Environment& environment_;
  std::string repo_;
  Path root_;
  std::map<Path, std::string> files_;  // the files of all commits, with their paths in the repository
  PathSet present_;                    // those paths
  PathSet known_;                      // and the paths that the hub has listed, which give tags their meaning
};

}  // namespace

std::vector<CachedRepository> list_cache(const Environment& environment) {
  std::vector<CachedRepository> repositories;
  for (const Path& folder : entries_of(environment.cache)) {
    if (const std::optional<std::string> repo = repo_of_folder(folder.filename()))
      repositories.push_back(RepositoryFolder(environment, *repo).describe());
  }
  return repositories;
}

std::uint64_t remove_from_cache(const ModelName& name, bool may_remove_several,
                                const Environment& environment) {
  const RepositoryFolder folder(environment, name.repo);
  if (!folder.exists()) fail("{}: has not been downloaded; see `sluice list`", name.repo);
  const CachedRepository before = folder.describe();
  if (!name.tag.empty()) {
    folder.remove_tag(name.tag);
  } else if (before.models.size() > 1 && !may_remove_several) {
    std::vector<std::string> names(before.models.size());
    std::ranges::transform(before.models, names.begin(), &CachedModel::name);
    fail("{}: holds several models; name one of {}, or add --all", name.repo, fmt::join(names, ", "));
  } else {
    folder.remove_whole();
  }
  return before.bytes - std::min(before.bytes, RepositoryFolder(environment, name.repo).describe().bytes);
}

}  // namespace sluice::hub
