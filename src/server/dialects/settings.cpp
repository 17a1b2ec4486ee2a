#include "server/dialects/settings.h"

namespace sluice::server {
namespace {

using jinja::Value;

constexpr std::size_t kMostStops = 64;
constexpr std::size_t kLongestStop = 1024;

std::optional<std::uint64_t> read_seed(const Field& seed) {
  if (seed.is_absent()) return std::nullopt;
  if (seed.value().kind() == Value::Kind::kLargeInteger) return seed.value().as_large_integer();
  seed.require(seed.value().kind() == Value::Kind::kInteger, "a whole number");
  // Clients of other local servers send -1 for none.
  return seed.value().as_integer() == -1 ? std::nullopt
                                         : std::optional<std::uint64_t>(seed.value().as_integer());
}

}  // namespace

Task read_settings(const Field& body, const Field& max_tokens, const Field& stop) {
  Task task{.ignore_eos = body["ignore_eos"].boolean_or(false),
            .stream = body["stream"].boolean_or(false),
            .reports_progress = body["return_progress"].boolean_or(false)};
  for (const auto& [name, setting, option, least, most] : kSamplingRanges) {
    if (!body[name].is_absent()) task.sampling.*option = static_cast<float>(body[name].number(least, most));
  }
  task.sampling.seed = read_seed(body["seed"]);
  if (!body["top_k"].is_absent())
    task.sampling.top_k = std::max<std::int64_t>(body["top_k"].whole_number(-1), 0);
  if (!max_tokens.is_absent()) task.max_tokens = max_tokens.whole_number(-1);  // which wraps to no limit
  for (const Field& each : stop.value().is_string() ? std::vector{stop} : stop.items()) {
    if (each.string().size() > kLongestStop || task.stop.size() == kMostStops)
      stop.refuse(fmt::format("may hold {} strings of {} bytes at most", kMostStops, kLongestStop));
    if (!each.string().empty()) task.stop.emplace_back(each.string());
  }
  return task;
}

std::vector<Token> read_tokens(const Field& list, std::size_t vocabulary) {
  list.require(list.value().is_list(), "a list of token ids");
  std::vector<Token> tokens;
  for (const Value& id : list.value().as_list()) {
    if (id.kind() != Value::Kind::kInteger || static_cast<std::size_t>(id.as_integer()) >= vocabulary)
      fail("'{}[{}]' must be a token id from 0 to {}", list.path(), tokens.size(), vocabulary - 1);
    tokens.push_back(static_cast<Token>(id.as_integer()));
  }
  return tokens;
}

}  // namespace sluice::server
