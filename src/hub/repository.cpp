#include "hub/repository.h"

namespace sluice::hub {

Repository::Repository(std::string name, Environment environment)
    : name_(std::move(name)),
      environment_(std::move(environment)),
      client_(environment_, name_),
      snapshot_(environment_.cache, name_, client_.commit()),
      listing_(client_.list_files()) {
  for (const auto& entry : listing_) paths_.insert(entry.first);
}

std::vector<RemoteFile> Repository::files(const std::vector<std::string>& paths) const {
  std::vector<RemoteFile> found;
  found.reserve(paths.size());
  for (const std::string& path : paths) found.push_back(file(path));
  return found;
}

void Repository::fetch(const std::vector<std::string>& paths, const DownloadProgress& progress) {
  std::vector<RemoteFile> wanted = files(paths);
  std::erase_if(wanted, [&](const RemoteFile& each) { return snapshot_.has(each); });
  snapshot_.require_space(wanted);
  std::uint64_t total = 0;
  for (const RemoteFile& each : wanted) total += each.size;

  std::uint64_t done = 0;
  for (const RemoteFile& each : wanted) {
    const auto report = [&](std::uint64_t bytes) {
      if (progress) progress(each.path, done + bytes, total);
    };
    report(snapshot_.bytes_held(each));
    snapshot_.add(each, [&](PartialBlob& blob) {
      client_.download(each, blob, [&] {
        if (blob.size() < each.size) report(blob.size());  // the end is reported once verified
      });
    });
    report(each.size);
    done += each.size;
  }
}

}  // namespace sluice::hub
