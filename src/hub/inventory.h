// Lists and removes what the Hugging Face cache holds.
#pragma once

#include <vector>

#include "hub/environment.h"
#include "hub/names.h"

namespace sluice::hub {

struct CachedModel {
  std::string name;  // as the commands take it
  std::uint64_t bytes = 0;
  bool is_complete = false;  // whether it opens without a download
};

struct CachedRepository {
  std::string name;
  std::uint64_t bytes = 0;          // of all its commits and unfinished downloads
  std::vector<CachedModel> models;  // none if it has no weights in a format that Sluice reads
};

std::vector<CachedRepository> list_cache(const Environment& environment);

// Removes the model that a tag selects, or without a tag the repository, from every commit. A repository with
// several models is refused unless `may_remove_several`. Waits for a download of a file to remove, and
// leaves open files readable. Returns the bytes freed.
std::uint64_t remove_from_cache(const ModelName& name, bool may_remove_several,
                                const Environment& environment);

}  // namespace sluice::hub
