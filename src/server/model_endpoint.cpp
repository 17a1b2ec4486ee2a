#include "server/model_endpoint.h"

#include <future>

#include "base/system.h"
#include "session/dialects/ollama.h"
#include "session/dialects/settings.h"

namespace sluice::server {

using namespace session;

namespace {

// Probes the model with one token, which tells a transient failure from a lasting one.
bool can_answer(TokenSource& source) {
  constexpr std::chrono::seconds kLongestProbe(10);
  const auto ended = std::make_shared<std::promise<Reply::End>>();
  std::future<Reply::End> end = ended->get_future();
  Request probe{.prompt = {0}, .uses_cache = false, .max_tokens = 0};
  probe.outputs = 1;
  probe.on_output = [](std::span<const float> /*output*/) {};
  probe.on_end = [ended](const Reply& reply) { ended->set_value(reply.end); };
  source.submit(std::move(probe));
  return end.wait_for(kLongestProbe) == std::future_status::ready && end.get() != Reply::End::kFailed;
}

}  // namespace

struct ModelEndpoint::Route {
  std::string_view path;
  Report (ModelEndpoint::*answer)(const Incoming&);
};

template <class Reader, class... More>
auto ModelEndpoint::parse(const Reader& read, const Incoming& call, More&&... more) {
  const Body body(call.body, ignored_);
  auto parsed = read(body, model_, std::forward<More>(more)...);
  body.check_unread();
  // Each API key has its own prefix cache. The length prefix keeps one key's salt from colliding with
  // another's.
  if (std::string& salt = parsed.params.cache_salt; !call.api_key.empty() || !salt.empty())
    salt = fmt::format("{} {}{}", call.api_key.size(), call.api_key, salt);
  return parsed;
}

template <auto read>
Report ModelEndpoint::generate(const Incoming& call) {
  return responder_.respond(parse(read, call), call.lease, source_, call.exchange);
}

template <auto read>
Report ModelEndpoint::embed_or_rank(const Incoming& call) {
  const PoolingLimits limits{call.lease, source_.longest_prompt()};
  return responder_.respond(parse(read, call, limits), source_, call.exchange);
}

const ModelEndpoint::Route* ModelEndpoint::find_route(std::string_view path) {
  static constexpr std::array<Route, 15> kRoutes = {{
      {"/v1/chat/completions", &ModelEndpoint::generate<read_chat_completion>},
      {"/v1/completions", &ModelEndpoint::generate<read_completion>},
      {"/v1/responses", &ModelEndpoint::create_response},
      {"/v1/messages", &ModelEndpoint::generate<read_message>},
      {"/v1/messages/count_tokens", &ModelEndpoint::count_tokens},
      {"/v1/embeddings", &ModelEndpoint::embed_or_rank<read_embeddings>},
      {"/v1/rerank", &ModelEndpoint::embed_or_rank<read_rerank>},
      {"/rerank", &ModelEndpoint::embed_or_rank<read_rerank>},
      {"/infill", &ModelEndpoint::generate<read_infill>},
      {"/tokenize", &ModelEndpoint::tokenize},
      {"/detokenize", &ModelEndpoint::detokenize},
      {"/api/chat", &ModelEndpoint::generate<read_ollama_chat>},
      {"/api/generate", &ModelEndpoint::generate<read_ollama_generate>},
      {"/api/embed", &ModelEndpoint::embed_or_rank<read_ollama_embed>},
      {"/api/embeddings", &ModelEndpoint::embed_or_rank<read_ollama_embedding>},
  }};
  const auto found = std::ranges::find(kRoutes, path, &Route::path);
  return found == kRoutes.end() ? nullptr : &*found;
}

std::string_view ModelEndpoint::known_path(std::string_view path) {
  const Route* route = find_route(path);
  return route != nullptr ? route->path : "";
}

ModelEndpoint::ModelEndpoint(Options options, const ServedModel& model, ModelCard card, TokenSource& source)
    : options_(std::move(options)),
      model_(model),
      card_(std::move(card)),
      source_(source),
      memory_(options_.request_memory),
      responder_(options_, model_, metrics_) {}

std::vector<ModelCard> ModelEndpoint::cards() {
  std::vector<ModelCard> cards = {card_};
  cards.front().loaded_bytes = resident_bytes();
  return cards;
}

Report ModelEndpoint::answer(const ModelCall& call) {
  RequestMemory::Lease lease(memory_);
  const Incoming incoming{call, read_json(call.exchange, lease), lease};
  if (call.is_ollama()) read_keep_alive(incoming.body["keep_alive"]);  // which only a ModelPool acts on
  if (call.only_loads(incoming.body)) return call.confirm_loading(model_.name, "load");
  return (this->*find_route(call.path)->answer)(incoming);
}

void ModelEndpoint::check_health() {
  if (source_.counters().has_last_pass_failed && !can_answer(source_))
    throw RequestError(503, "model_failed", "the model cannot answer; the server's log says why");
}

std::string ModelEndpoint::metrics() { return metrics_.exposition(source_.counters()); }

Report ModelEndpoint::create_response(const Incoming& call) {
  return responder_.respond(parse(read_response, call, call.store, call.lease.charge()), call.lease, source_,
                            call.exchange);
}

Report ModelEndpoint::count_tokens(const Incoming& call) {
  const PreparedRequest prepared(parse(read_message, call).params, model_, call.lease);
  return send_json(call.exchange, object({{"input_tokens", prepared.prompt_tokens()}}));
}

Report ModelEndpoint::tokenize(const Incoming& call) {
  constexpr std::size_t kMemoryPerId = 32;  // the memory for one token id as JSON
  const Field& body = call.body;
  std::vector<Token> ids;
  if (!body["messages"].is_absent()) {
    ids = model_.chat_prompt(model_.read_chat(body.value()), call.lease).ids;
  } else {
    const bool is_prompt = !body["prompt"].is_absent();
    const Field given = body[is_prompt ? "prompt" : "content"];
    call.lease.take(kMemoryPerTextByte * given.string().size());
    const TextModel text = model_.text_for(call.lease);
    ids = is_prompt ? text.raw_prompt(given.string())
                    : text.tokenizer().encode(given.string(), SpecialStrings::kPlainText);
  }
  call.lease.take(kMemoryPerId * ids.size());
  return send_json(call.exchange, object({{"tokens", JsonText::array(ids)}, {"count", ids.size()}}));
}

Report ModelEndpoint::detokenize(const Incoming& call) {
  const Tokenizer& tokenizer = model_.text.tokenizer();
  std::string text;
  for (const Token token : read_tokens(call.body["tokens"], std::max(model_.vocabulary, tokenizer.size()))) {
    call.lease.take(kMemoryPerTextByte * tokenizer.bytes(token).size());
    text += tokenizer.bytes(token);
    if (text.size() > options_.max_body) fail("'tokens' spell more than {} bytes", options_.max_body);
  }
  return send_json(call.exchange, object({{"content", text}}));
}

}  // namespace sluice::server
