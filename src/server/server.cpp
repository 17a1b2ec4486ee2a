#include "server/server.h"

#include <curl/curl.h>
#include <fmt/chrono.h>

#include <future>
#include <thread>

#include "base/system.h"
#include "server/access.h"
#include "server/page.h"
#include "session/dialects/events.h"
#include "session/dialects/settings.h"

namespace sluice::server {

using namespace session;

namespace {

Field read_json(Exchange& exchange, RequestMemory::Lease& lease) {
  const jinja::Value body =
      parse_value(exchange.read_body(lease.charge(kMemoryPerBodyByte)), "the body", lease.charge());
  if (!body.is_mapping()) fail("the body must be a JSON object");
  return {body, ""};
}

Report send_json(Exchange& exchange, const JsonText& body) {
  exchange.respond(200, "application/json", body.str());
  return {};
}

Report refuse(Exchange& exchange, const RequestError& error) {
  if (error.status() == 503) exchange.add_header("Retry-After", "1");
  const bool is_anthropic = exchange.path().starts_with("/v1/messages");
  exchange.respond(error.status(), "application/json",
                   (is_anthropic ? anthropic_error : openai_error)(error).str());
  return {error.status(), std::string(error.code())};
}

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

std::map<std::string, ResponseStore, std::less<>> response_stores(const Options& options) {
  const std::vector<std::string> keys =
      options.api_keys.empty() ? std::vector<std::string>(1) : options.api_keys;
  std::map<std::string, ResponseStore, std::less<>> stores;
  for (const std::string& key : keys) stores.try_emplace(key, options.stored_responses / keys.size());
  return stores;
}

// Probes the model with one token, which tells a transient failure from a lasting one.
bool can_answer(TokenSource& source) {
  constexpr std::chrono::seconds kLongestProbe(10);
  const auto ended = std::make_shared<std::promise<Reply::End>>();
  std::future<Reply::End> end = ended->get_future();
  source.submit({.prompt = {0}, .uses_cache = false, .max_tokens = 1, .on_end = [ended](const Reply& reply) {
                   ended->set_value(reply.end);
                 }});
  return end.wait_for(kLongestProbe) == std::future_status::ready && end.get() != Reply::End::kFailed;
}

}  // namespace

struct Server::Route {
  std::string_view path;
  std::string_view method;
  Report (Server::*answer)(Exchange&);
  bool needs_key = true;
  bool is_polled = false;  // a polled route is logged only if it fails
};

const Server::Route* Server::find_route(std::string_view path) {
  static constexpr std::array<Route, 11> kRoutes = {{
      {"/v1/chat/completions", "POST", &Server::generate<read_chat_completion>},
      {"/v1/completions", "POST", &Server::generate<read_completion>},
      {"/v1/responses", "POST", &Server::create_response},
      {"/v1/messages", "POST", &Server::generate<read_message>},
      {"/v1/messages/count_tokens", "POST", &Server::count_tokens},
      {"/tokenize", "POST", &Server::tokenize},
      {"/detokenize", "POST", &Server::detokenize},
      {"/v1/models", "GET", &Server::list_models},
      {"/metrics", "GET", &Server::metrics, true, true},
      {"/health", "GET", &Server::health, false, true},
      {"/", "GET", &Server::page, false},
  }};
  if (find_page_file(path) != nullptr) path = "/";
  if (path.starts_with("/v1/models/")) path = "/v1/models";
  const auto found = std::ranges::find(kRoutes, path, &Route::path);
  return found == kRoutes.end() ? nullptr : &*found;
}

Server::Server(Options options, ServedModel model)
    : options_(std::move(options)),
      model_(std::move(model)),
      memory_(options_.request_memory),
      stores_(response_stores(options_)),
      responder_(options_, model_, metrics_),
      started_(unix_time()),
      http_(options_, [this](Exchange& exchange) { handle(exchange); }) {}

void Server::drain(const std::function<bool()>& is_urgent) {
  http_.close();
  for (const Stopwatch waited; http_.connections() != 0 && waited.seconds() < options_.drain && !is_urgent();)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

void Server::handle(Exchange& exchange) {
  const Stopwatch stopwatch;
  const Route* route = find_route(exchange.path());
  exchange.add_header("Cache-Control", "no-store");
  exchange.add_header("X-Content-Type-Options", "nosniff");
  Report report;
  try {
    report = dispatch(route, exchange);
  } catch (const std::exception&) {
    report = refuse(exchange, RequestError::current());
  }
  metrics_.count_request(route != nullptr ? route->path : "other", report.status);
  if (route != nullptr && route->is_polled && report.status == 200) return;
  const std::string name = route != nullptr ? std::string(route->path) : path_for_log(exchange.path());
  const std::string line =
      fmt::format("{:%FT%TZ} {} {} {:.2f}s{}{}\n", fmt::gmtime(unix_time()), name, report.status,
                  stopwatch.seconds(), report.details.empty() ? "" : " ", report.details);
  std::fputs(line.c_str(), stderr);
}

Report Server::dispatch(const Route* route, Exchange& exchange) {
  if (exchange.is_over_limit() && (route == nullptr || route->answer != &Server::health))
    throw RequestError::overloaded(fmt::format("the server has {} connections already; see --max-connections",
                                               options_.max_connections));
  exchange.check();
  check_origin(exchange, options_);
  if (route == nullptr)
    throw RequestError(404, "not_found", fmt::format("there is no route {}", exchange.path()));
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

TokenSource& Server::source() const {
  if (source_ == nullptr) throw RequestError(503, "loading", "the model is still loading");
  return *source_;
}

template <class Reader>
ParsedRequest Server::read_call(const Reader& read, Exchange& exchange, RequestMemory::Lease& lease) {
  const Body body(read_json(exchange, lease), ignored_);
  ParsedRequest call = read(body, model_);
  body.check_unread();
  // Each API key has its own prefix cache. The length prefix keeps one key's salt from colliding with
  // another's.
  if (const std::string_view key = check_key(exchange, options_);
      !key.empty() || !call.params.cache_salt.empty())
    call.params.cache_salt = fmt::format("{} {}{}", key.size(), key, call.params.cache_salt);
  return call;
}

template <Server::Dialect read>
Report Server::generate(Exchange& exchange) {
  TokenSource& engine = source();
  RequestMemory::Lease lease(memory_);
  return responder_.respond(read_call(read, exchange, lease), lease, engine, exchange);
}

Report Server::create_response(Exchange& exchange) {
  TokenSource& engine = source();
  RequestMemory::Lease lease(memory_);
  ResponseStore& store = stores_.find(check_key(exchange, options_))->second;
  const auto read = [&](const Body& body, const ServedModel& model) {
    return read_response(body, model, store, lease.charge());
  };
  return responder_.respond(read_call(read, exchange, lease), lease, engine, exchange);
}

Report Server::count_tokens(Exchange& exchange) {
  RequestMemory::Lease lease(memory_);
  const PreparedRequest prepared(read_call(read_message, exchange, lease).params, model_, lease);
  return send_json(exchange, object({{"input_tokens", prepared.prompt_tokens()}}));
}

Report Server::tokenize(Exchange& exchange) {
  constexpr std::size_t kMemoryPerId = 32;  // the memory for one token id as JSON
  RequestMemory::Lease lease(memory_);
  const Field body = read_json(exchange, lease);
  std::vector<Token> ids;
  if (!body["messages"].is_absent()) {
    ids = model_.chat_prompt(model_.read_chat(body.value()), lease).ids;
  } else {
    const bool is_prompt = !body["prompt"].is_absent();
    const Field given = body[is_prompt ? "prompt" : "content"];
    lease.take(kMemoryPerTextByte * given.string().size());
    const TextModel text = model_.text_for(lease);
    ids = is_prompt ? text.raw_prompt(given.string())
                    : text.tokenizer().encode(given.string(), SpecialStrings::kPlainText);
  }
  lease.take(kMemoryPerId * ids.size());
  return send_json(exchange, object({{"tokens", JsonText::array(ids)}, {"count", ids.size()}}));
}

Report Server::detokenize(Exchange& exchange) {
  const Tokenizer& tokenizer = model_.text.tokenizer();
  RequestMemory::Lease lease(memory_);
  std::string text;
  for (const Token token :
       read_tokens(read_json(exchange, lease)["tokens"], std::max(model_.vocabulary, tokenizer.size()))) {
    lease.take(kMemoryPerTextByte * tokenizer.bytes(token).size());
    text += tokenizer.bytes(token);
    if (text.size() > options_.max_body) fail("'tokens' spell more than {} bytes", options_.max_body);
  }
  return send_json(exchange, object({{"content", text}}));
}

Report Server::list_models(Exchange& exchange) {
  constexpr std::string_view kFolder = "/v1/models/";
  const std::string name =
      percent_decoded(exchange.path().substr(std::min(kFolder.size(), exchange.path().size())));
  if (!name.empty() && name != model_.name) {
    throw RequestError(404, "model_not_found",
                       fmt::format("there is no model '{}'; this server has '{}'", name, model_.name));
  }
  const auto describe = name.empty() ? model_list : model_entry;
  return send_json(exchange, describe(model_, source().longest_prompt(), started_));
}

Report Server::health(Exchange& exchange) {
  if (source().counters().has_last_pass_failed && !can_answer(source()))
    throw RequestError(503, "model_failed", "the model cannot answer; the server's log says why");
  return send_json(exchange, object({{"status", "ok"}}));
}

Report Server::metrics(Exchange& exchange) {
  const Counters counters = source().counters();
  exchange.respond(200, "text/plain; version=0.0.4; charset=utf-8",
                   metrics_.exposition(counters, {http_.connections(), options_.max_queue}));
  return {};
}

Report Server::page(Exchange& exchange) {
  const PageFile& file = *find_page_file(exchange.path());
  exchange.add_header(
      "Content-Security-Policy",
      "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'");
  exchange.respond(200, file.type, file.contents);
  return {};
}

}  // namespace sluice::server
