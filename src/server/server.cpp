#include "server/server.h"

#include <curl/curl.h>
#include <fmt/chrono.h>

#include <thread>

#include "base/system.h"
#include "server/access.h"
#include "server/model_endpoint.h"
#include "server/page.h"
#include "session/dialects/events.h"
#include "session/dialects/ollama.h"

namespace sluice::server {

using namespace session;

namespace {

std::string percent_decoded(std::string_view text) {
  int length = 0;
  const std::unique_ptr<char, void (*)(void*)> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &length), curl_free);
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(length)};
}

// An unknown path could hold anything.
std::string path_for_log(std::string_view path) {
  constexpr std::size_t kLongest = 120;
  std::string text = "\"";
  for (const unsigned char c : path.substr(0, kLongest))
    text +=
        c > ' ' && c <= '~' && c != '"' ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  return text + (path.size() > kLongest ? "...\"" : "\"");
}

std::map<std::string, MemoryResponseStore, std::less<>> response_stores(const Options& options) {
  const std::vector<std::string> keys =
      options.api_keys.empty() ? std::vector<std::string>(1) : options.api_keys;
  std::map<std::string, MemoryResponseStore, std::less<>> stores;
  for (const std::string& key : keys) stores.try_emplace(key, options.stored_responses / keys.size());
  return stores;
}

}  // namespace

struct Server::Route {
  std::string_view path;
  std::string_view method;
  Report (Server::*answer)(HttpExchange&);
  bool needs_key = true;
  bool is_quiet = false;  // a quiet route is logged only if it fails
};

template <auto describe>
Report Server::describe_models(HttpExchange& exchange) {
  return send_json(exchange, describe(models().cards()));
}

std::optional<Server::Route> Server::find_route(std::string_view path) {
  static constexpr std::array<Route, 8> kRoutes = {{
      {"/v1/models", "GET", &Server::list_models},
      {"/api/tags", "GET", &Server::describe_models<ollama_models>, true, true},
      {"/api/ps", "GET", &Server::describe_models<ollama_loaded_models>, true, true},
      {"/api/show", "POST", &Server::show_model},
      {"/api/version", "GET", &Server::version, true, true},
      {"/metrics", "GET", &Server::metrics, true, true},
      {"/health", "GET", &Server::health, false, true},
      {"/", "GET", &Server::page, false, true},
  }};
  if (const std::string_view known = ModelEndpoint::known_path(path); !known.empty())
    return Route{known, "POST", &Server::call_model};
  if (find_page_file(path) != nullptr) path = "/";
  if (path.starts_with("/v1/models/")) path = "/v1/models";
  const auto found = std::ranges::find(kRoutes, path, &Route::path);
  return found == kRoutes.end() ? std::nullopt : std::optional(*found);
}

Server::Server(Options options)
    : options_(std::move(options)),
      stores_(response_stores(options_)),
      http_(options_, [this](HttpExchange& exchange) { handle(exchange); }) {}

void Server::drain(const std::function<bool()>& is_urgent) {
  http_.close();
  for (const Stopwatch waited; http_.connections() != 0 && waited.seconds() < options_.drain && !is_urgent();)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

void Server::handle(HttpExchange& exchange) {
  const Stopwatch stopwatch;
  const std::optional<Route> route = find_route(exchange.path());
  exchange.add_header("Cache-Control", "no-store");
  exchange.add_header("X-Content-Type-Options", "nosniff");
  Report report;
  try {
    report = dispatch(route, exchange);
  } catch (const std::exception&) {
    report = send_error(exchange, exchange.path(), RequestError::current());
  }
  requests_.count(route ? route->path : "other", report.status);
  if (route && route->is_quiet && report.status == 200) return;
  const std::string name = route ? std::string(route->path) : path_for_log(exchange.path());
  const std::string line =
      fmt::format("{:%FT%TZ} {} {} {:.2f}s{}{}\n", fmt::gmtime(unix_time()), name, report.status,
                  stopwatch.seconds(), report.details.empty() ? "" : " ", report.details);
  std::fputs(line.c_str(), stderr);
}

Report Server::dispatch(const std::optional<Route>& route, HttpExchange& exchange) {
  if (exchange.is_over_limit() && (!route || route->answer != &Server::health))
    throw RequestError::overloaded(fmt::format("the server has {} connections already; see --max-connections",
                                               options_.max_connections));
  exchange.check();
  check_origin(exchange, options_);
  if (!route) throw RequestError(404, "not_found", fmt::format("there is no route {}", exchange.path()));
  if (exchange.method() != route->method) {
    exchange.add_header("Allow", route->method);
    if (exchange.method() != "OPTIONS")
      throw RequestError(405, "method_not_allowed", fmt::format("{} takes {}", route->path, route->method));
    exchange.respond(204, "", "");
    return {204};
  }
  if (route->needs_key) check_key(exchange, options_);
  return (this->*route->answer)(exchange);
}

Models& Server::models() const {
  if (models_ == nullptr) throw RequestError(503, "loading", "the model is still loading");
  return *models_;
}

Report Server::call_model(HttpExchange& exchange) {
  const std::string_view key = check_key(exchange, options_);
  return models().answer({exchange.path(), key, stores_.find(key)->second, exchange});
}

Report Server::list_models(HttpExchange& exchange) {
  constexpr std::string_view kFolder = "/v1/models/";
  const std::string name =
      percent_decoded(exchange.path().substr(std::min(kFolder.size(), exchange.path().size())));
  const std::vector<ModelCard> cards = models().cards();
  return send_json(exchange, name.empty() ? model_list(cards) : model_entry(cards[find_model(cards, name)]));
}

Report Server::show_model(HttpExchange& exchange) {
  constexpr std::uint64_t kMemoryForName = std::uint64_t{64} << 10;
  RequestMemory memory(kMemoryForName);
  RequestMemory::Lease lease(memory);
  const Field body = read_json(exchange, lease);
  // Older clients call the field "name".
  const Field name = body[body["model"].value().is_truthy() ? "model" : "name"];
  const std::vector<ModelCard> cards = models().cards();
  return send_json(exchange, ollama_model(cards[choose_model(cards, name.string_or_empty())]));
}

Report Server::version(HttpExchange& exchange) {
  return send_json(exchange, object({{"version", kOllamaVersion}, {"sluice", SLUICE_VERSION}}));
}

Report Server::health(HttpExchange& exchange) {
  models().check_health();
  return send_json(exchange, object({{"status", "ok"}}));
}

Report Server::metrics(HttpExchange& exchange) {
  exchange.respond(
      200, "text/plain; version=0.0.4; charset=utf-8",
      models().metrics() + metric("connections", http_.connections(), "Open connections.") +
          metric("queue_limit", options_.max_queue, "The most sequences that may run and wait.") +
          requests_.exposition());
  return {};
}

Report Server::page(HttpExchange& exchange) {
  const PageFile& file = *find_page_file(exchange.path());
  exchange.add_header(
      "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  exchange.respond(200, file.type, file.contents);
  return {};
}

}  // namespace sluice::server
