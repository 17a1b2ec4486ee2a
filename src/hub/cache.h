#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/documents.h"
#include "hub/file_lock.h"
#include "hub/hub.h"
#include "hub/names.h"
#include "hub/partial_blob.h"

namespace sluice::hub {

// The name of a repository's folder in the cache.
std::string folder_name(std::string repo);
// The inverse of folder_name(). Returns nothing for another kind of folder, such as a dataset's.
std::optional<std::string> repo_of_folder(std::string name);

// Takes the lock called `name` in a folder of locks, which is created if it is missing.
FileLock lock_in(const Path& folder, const std::string& name, std::string_view subject);

// One commit of one repository in the Hugging Face cache, which is shared with the Python tools.
// docs/models.md shows the layout. Any number of processes may fill it at once.
class Snapshot {
 public:
  Snapshot(const Path& cache, const std::string& repo, std::string commit);
  // The snapshot that the main branch was last seen to point to.
  static std::optional<Snapshot> find_main(const Path& cache, const std::string& repo);

  Path folder() const { return root_ / "snapshots" / commit_; }
  PathSet present_files() const;
  // Returns all the files of the commit, downloaded or not, if publish() has recorded them.
  std::optional<PathSet> listed_files() const;

  bool has(const RemoteFile& file) const;
  // Whether add() needs no download, as when another commit has the same file.
  bool has_contents(const RemoteFile& file) const;
  // Returns how many bytes of `file` are on disk, whether complete or partial.
  std::uint64_t bytes_held(const RemoteFile& file) const;
  Space space_for(const std::vector<RemoteFile>& files) const;
  // Throws unless the disk has room for what is still missing of `files`.
  void require_space(const std::vector<RemoteFile>& files) const;

  // Puts `file` in the snapshot. If the cache lacks its contents, calls `download`, which must leave the blob
  // complete and verified.
  void add(const RemoteFile& file, const std::function<void(PartialBlob&)>& download) const;
  // Records the commit's files and points the main branch here.
  void publish(const PathSet& listed) const;

 private:
  Path blob_path(const RemoteFile& file) const { return root_ / "blobs" / file.blob; }
  Path partial_path(const RemoteFile& file) const { return blob_path(file) += ".incomplete"; }
  Path listing_path() const { return root_ / ".sluice" / commit_; }
  void link(const RemoteFile& file) const;

  Path root_;
  Path locks_;
  std::string commit_;
};

}  // namespace sluice::hub
