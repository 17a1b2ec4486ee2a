#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/standard_streams.h"
#include "hub/inventory.h"

namespace sluice::cli {
namespace {

OrderedJson as_json(const hub::CachedRepository& repository) {
  OrderedJson models = OrderedJson::array();
  for (const hub::CachedModel& model : repository.models)
    models.push_back({{"name", model.name}, {"bytes", model.bytes}, {"complete", model.is_complete}});
  return {{"name", repository.name}, {"bytes", repository.bytes}, {"models", models}};
}

void print_row(std::uint64_t bytes, const std::string& name, std::string_view remark) {
  print(fmt::format("{:>9}  {}{}\n", format_bytes(bytes), printable(name), remark));
}

std::string_view remark_on(const hub::CachedModel& model) { return model.is_complete ? "" : " (incomplete)"; }

void print_rows(const hub::CachedRepository& repository) {
  const std::vector<hub::CachedModel>& models = repository.models;
  if (models.size() == 1) return print_row(repository.bytes, models[0].name, remark_on(models[0]));
  print_row(repository.bytes, repository.name, models.empty() ? " (no model)" : "");
  for (const hub::CachedModel& model : models) print_row(model.bytes, "  " + model.name, remark_on(model));
}

}  // namespace

void list(const ListOptions& options) {
  const hub::Environment environment = hub::Environment::read();
  const std::vector<hub::CachedRepository> repositories = hub::list_cache(environment);
  if (options.json) {
    OrderedJson all = OrderedJson::array();
    for (const hub::CachedRepository& repository : repositories) all.push_back(as_json(repository));
    return print(all.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + "\n");
  }
  if (repositories.empty())
    fmt::print(stderr, "{} holds no models; see `sluice pull`.\n", environment.cache.string());
  for (const hub::CachedRepository& repository : repositories) print_rows(repository);
}

}  // namespace sluice::cli
