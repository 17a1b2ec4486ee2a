// What comes over the network: clients' requests, and the hub's documents.
#include <nlohmann/json.hpp>

#include "fuzz/formats.h"
#include "fuzz/targets.h"
#include "hub/documents.h"
#include "hub/gguf_choice.h"
#include "server/access.h"
#include "server/responder.h"
#include "session/dialects/ollama.h"

namespace sluice::test::fuzz {
namespace {

// Checks all that is sent.
class CheckedExchange final : public server::HttpExchange {
 public:
  explicit CheckedExchange(jinja::Value headers) : headers_(std::move(headers)) {}

  std::string_view method() const override { return "OPTIONS"; }
  std::string_view path() const override { return "/"; }
  std::optional<std::string_view> header(std::string_view name) const override {
    const jinja::Value value = headers_.member(name);
    return value.is_string() ? std::optional(value.as_string()) : std::nullopt;
  }
  void check() const override {}
  bool is_over_limit() const override { return false; }
  std::string read_body(const MemoryCharge& /*charge*/) override { return ""; }
  void add_header(std::string_view /*name*/, std::string_view /*value*/) override {}
  void respond(unsigned /*status*/, std::string_view /*type*/, std::string_view body) override {
    require(Json::accept(body), "a response is JSON");
  }
  void begin_events(std::string_view type) override { sends_json_lines_ = type == "application/x-ndjson"; }
  void send_events(std::string_view events) override {
    while (!events.empty()) {
      const std::string_view line = events.substr(0, events.find('\n'));
      require(sends_json_lines_ ? Json::accept(line)
                                : line.empty() || line.starts_with("event: ") || line == "data: [DONE]" ||
                                      (line.starts_with("data: ") && Json::accept(line.substr(6))),
              "an event's data is JSON");
      events.remove_prefix(std::min(line.size() + 1, events.size()));
    }
  }
  void end_events() override {}
  bool is_peer_gone() override { return false; }
  bool is_overdue() const override { return false; }

 private:
  jinja::Value headers_;
  bool sends_json_lines_ = false;
};

// Samples a short reply from flat logits, within submit().
class Babbler final : public TokenSource {
 public:
  explicit Babbler(std::size_t vocabulary) : vocabulary_(vocabulary) {}

  RequestId submit(Request request) override {
    request.sampling.seed = request.prompt.size();
    Sampler sampler(request.sampling, request.prompt);
    const std::vector<float> logits(vocabulary_);
    Reply reply;
    reply.end = Reply::End::kMaxTokens;
    try {
      for (; tokens_left_ > 0 && reply.tokens.size() < request.max_tokens &&
             reply.end == Reply::End::kMaxTokens;
           --tokens_left_) {
        const Token token = reply.tokens.emplace_back(sampler.next(logits, request.process_logits));
        if (std::ranges::count(request.stop_tokens, token) != 0) {
          reply.end = Reply::End::kStopToken;
        } else if (!request.on_token(token, logits)) {
          reply.end = Reply::End::kCancelled;
        }
      }
    } catch (const Error&) {
      reply.end = Reply::End::kFailed;
    }
    request.on_end(std::move(reply));
    return 1;
  }
  void cancel(RequestId /*id*/) override {}
  void expect(std::vector<Token> /*tokens*/, std::string /*cache_salt*/,
              std::vector<PromptImage> /*images*/) override {}
  Counters counters() const override { return {}; }
  std::size_t longest_prompt() const override { return 8192; }

 private:
  std::size_t vocabulary_;
  int tokens_left_ = 96;
};

// {"route", "format", "headers", "body"}
void run_request(std::string_view bytes) {
  static const server::Options options{
      .api_keys = {"key"}, .allowed_origins = {"http://a"}, .allowed_hosts = {}};
  static server::ModelMetrics metrics;
  static std::array<std::optional<server::Responder>, kWireFormats> responders;
  constexpr auto kReadResponse = +[](const session::Body& body, const session::ServedModel& served) {
    static session::MemoryResponseStore store(std::uint64_t{1} << 16);
    return session::read_response(body, served, store, [](std::uint64_t /*bytes*/) {});
  };
  constexpr std::array kReaders = {
      session::read_chat_completion, session::read_completion, kReadResponse,
      session::read_message,         session::read_infill,     session::read_ollama_chat,
      session::read_ollama_generate};
  const Field input(parse_value(bytes, "input"), "");
  const auto format = static_cast<std::size_t>(input["format"].whole_number(0)) % kWireFormats;
  const session::ServedModel& model = wire_formats()[format];
  if (!responders.at(format)) responders.at(format).emplace(options, model, metrics);

  CheckedExchange exchange(input["headers"].value());
  if (!input["headers"].is_absent()) {
    server::check_origin(exchange, {});
    server::check_key(exchange, options);
  }
  Babbler source(model.vocabulary);
  try {
    static session::IgnoredLog ignored;
    session::RequestMemory memory(UINT64_MAX);
    session::RequestMemory::Lease lease(memory);
    const session::Body body(input["body"], ignored);
    session::ParsedRequest call = kReaders.at(input["route"].whole_number(0) % kReaders.size())(body, model);
    body.check_unread();
    require(responders.at(format)->respond(std::move(call), lease, source, exchange).status < 500,
            "no request makes a stream fail");
  } catch (const session::RequestError& error) {
    require(error.status() < 500, "no request makes the server fail");
    throw;
  } catch (const Error&) {
    exchange.respond(400, "", session::openai_error(session::RequestError::current()).str());
    throw;
  }
}

Inputs request_seeds() {
  Inputs seeds;
  for (const std::string& line : lines_of("fuzz/requests.jsonl")) {
    for (std::size_t variant = 0; variant < 2 * kWireFormats; ++variant) {
      Json seed = Json::parse(line);
      seed["format"] = variant / 2;
      seed["body"]["stream"] = variant % 2 == 0;
      seeds.push_back(seed.dump());
    }
  }
  return seeds;
}

void require_inside(const std::string& path) {
  const Path whole = (Path("/cache") / path.c_str()).lexically_normal();
  require(whole.native().starts_with("/cache/"), "a path stays in its folder");
}

// {"revision", "index", "tree", "name"}
void run_hub(std::string_view bytes) {
  const Json input = parse_json(bytes, "input");
  require_inside(hub::parse_commit(text_of(part_of(input, "revision")), "revision"));
  for (const std::string& path : hub::parse_shard_names(text_of(part_of(input, "index")), "index"))
    require_inside(path);
  hub::Listing listing;
  hub::parse_listing_page(text_of(part_of(input, "tree")), "tree", listing);
  hub::PathSet paths;
  for (const auto& [path, file] : listing) {
    require_inside(file.path);
    require_inside(file.blob);
    paths.insert(path);
  }
  const std::optional<hub::ModelName> name = hub::parse_model_name(text_of(part_of(input, "name")));
  if (!name) fail("it is no name");
  require_inside(name->repo);
  for (const std::string& path : hub::choose_gguf(*name, paths)) require_inside(path);
}

}  // namespace

std::span<const Target> request_targets() {
  static constexpr std::array kTargets = {Target{"requests", run_request, request_seeds},
                                          Target{"hub", run_hub, [] { return lines_of("fuzz/hub.jsonl"); }}};
  return kTargets;
}

}  // namespace sluice::test::fuzz
