#include "hub/hub.h"

#include <algorithm>

#include "base/error.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/environment.h"
#include "hub/selection.h"

namespace sluice::hub {
namespace {

Path entry_point(const Snapshot& snapshot, const Selection& selection) {
  return selection.gguf.empty() ? snapshot.folder() : snapshot.folder() / selection.gguf;
}

// Throws an Error that says what the cache lacks.
Path open_cached(const ModelName& name, Parts parts, const Path& cache) {
  const std::optional<Snapshot> snapshot = Snapshot::find_main(cache, name.repo);
  if (!snapshot) fail("{}: it has not been downloaded", name.repo);

  // With the commit's listing the choice is the one that a pull would make. Other tools leave none,
  // and then what they fetched has to stand in for it.
  const PathSet present = snapshot->present_files();
  const std::optional<PathSet> listed = snapshot->listed_files();
  const Selection selection =
      select_files(name, parts, listed ? *listed : present,
                   [&](const std::string& path) { return snapshot->folder() / path; });
  if (!listed && selection.gguf.empty() && !has_tokenizer(present)) {
    fail("{}: its tokenizer has not been downloaded", name.repo);
  }
  for (const std::string& path : selection.files) {
    if (!present.contains(path)) fail("{}: {} has not been downloaded", name.repo, ascii_excerpt(path));
  }
  return entry_point(*snapshot, selection);
}

void fetch(Client& client, const Snapshot& snapshot, std::vector<RemoteFile> files,
           const DownloadProgress& progress) {
  std::erase_if(files, [&](const RemoteFile& file) { return snapshot.has(file); });
  snapshot.require_space(files);
  std::uint64_t total = 0;
  for (const RemoteFile& file : files) total += file.size;

  std::uint64_t done = 0;
  for (const RemoteFile& file : files) {
    const auto report = [&](std::uint64_t bytes) {
      if (progress) progress(file.path, done + bytes, total);
    };
    report(snapshot.bytes_held(file));
    snapshot.add(file, [&](PartialBlob& blob) {
      client.download(file, blob, [&] {
        if (blob.size() < file.size) report(blob.size());  // the end is reported once verified
      });
    });
    report(file.size);
    done += file.size;
  }
}

Path update_cache(const ModelName& name, Parts parts, const DownloadProgress& progress,
                  const Environment& environment) {
  Client client(environment, name.repo);
  const Snapshot snapshot(environment.cache, name.repo, client.commit());
  const Listing listing = client.list_files();
  PathSet paths;
  for (const auto& [path, file] : listing) paths.insert(path);

  // The index comes before the total is known, so it has no part in the progress.
  const Selection selection = select_files(name, parts, paths, [&](const std::string& path) {
    fetch(client, snapshot, {listing.at(path)}, nullptr);
    return snapshot.folder() / path;
  });
  std::vector<RemoteFile> files;
  files.reserve(selection.files.size());
  for (const std::string& path : selection.files) files.push_back(listing.at(path));
  fetch(client, snapshot, std::move(files), progress);

  snapshot.publish(paths);  // last, so that the previous version stays usable until now
  return entry_point(snapshot, selection);
}

}  // namespace

bool is_model_name(std::string_view name) { return parse_model_name(name).has_value(); }

std::optional<Path> find_cached(std::string_view name, Parts parts) {
  return find_cached(name, parts, Environment::read());
}

std::optional<Path> find_cached(std::string_view name, Parts parts, const Environment& environment) {
  const std::optional<ModelName> model = parse_model_name(name);
  if (!model) return std::nullopt;
  try {
    return open_cached(*model, parts, environment.cache);
  } catch (const Error&) {
    return std::nullopt;  // a pull will mend it or report it
  }
}

Path pull(std::string_view name, Parts parts, const DownloadProgress& progress) {
  return pull(name, parts, progress, Environment::read());
}

Path pull(std::string_view name, Parts parts, const DownloadProgress& progress,
          const Environment& environment) {
  const std::optional<ModelName> model = parse_model_name(name);
  if (!model) fail("'{}' is not a hub name; expected owner/repo or owner/repo:TAG", ascii_excerpt(name));
  if (!environment.offline) return update_cache(*model, parts, progress, environment);
  try {
    return open_cached(*model, parts, environment.cache);
  } catch (const Error& error) {
    fail(
        "{} (offline mode is on, so only the cache in {} was searched; unset HF_HUB_OFFLINE and "
        "TRANSFORMERS_OFFLINE to download)",
        error.what(), environment.cache.string());
  }
}

}  // namespace sluice::hub
