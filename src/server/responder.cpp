#include "server/responder.h"

#include "session/active_request.h"

namespace sluice::server {

using namespace session;

namespace {

constexpr std::chrono::milliseconds kPollInterval(25);  // how soon a disconnection is noticed

// Agents recognize these words, and compact their history.
RequestError too_long(std::string_view tokens, std::size_t most) {
  return {400, RequestError::kTooLong,
          fmt::format("prompt is too long: {} tokens > {} maximum", tokens, most)};
}

PreparedRequest prepare_within(std::size_t most, GenerationParams params, const ServedModel& model,
                               RequestMemory::Lease& lease) {
  // Agents judge by the count how much to cut, so a prompt that is only somewhat too long is counted exactly.
  constexpr std::size_t kAlwaysCounted = 65536;
  try {
    PreparedRequest prepared(std::move(params), model, lease, std::max(2 * most, kAlwaysCounted));
    for (const std::vector<Token>& prompt : prepared.prompts) {
      if (prompt.size() > most) throw too_long(std::to_string(prompt.size()), most);
    }
    return prepared;
  } catch (const TooManyTokens& excess) {
    throw too_long(fmt::format("at least {}", excess.at_least()), most);
  }
}

std::string summary(const Completion& completion) {
  const Usage& usage = completion.usage;
  const Reply& first = completion.first;
  return fmt::format(
      "prompt={} cached={} tier={} first_difference={} generated={} drafts={}/{} queue={:.2f}s "
      "prefill={:.2f}s decode={:.2f}s",
      usage.prompt, usage.cached, name_of(first.reuse.tier), first.reuse.matched, usage.generated,
      usage.accepted_drafts, usage.accepted_drafts + usage.rejected_drafts, first.queue_seconds,
      first.prefill_seconds, first.decode_seconds);
}

Report abort_stream(const RequestError& error, Writer& writer, Exchange& exchange) {
  exchange.send_events(writer.abort(error));
  exchange.end_events();
  return {error.status(), std::string(error.code())};
}

// Returns false if the client has left.
bool follow(ActiveRequest& request, const GenerationParams& params, double heartbeat, Writer& writer,
            Exchange& exchange) {
  Stopwatch silence;
  for (ActiveRequest::Update update; !update.is_over;) {
    if (exchange.is_peer_gone()) return false;
    if (exchange.is_overdue()) request.cancel();
    const Prefill before = update.prefill;
    update = request.next(kPollInterval);
    const bool has_progress = params.reports_progress && update.prefill != before;
    std::string events =
        (params.stream && has_progress ? writer.heartbeat(update.prefill) : "") + update.events;
    if (params.stream && events.empty() && silence.seconds() >= heartbeat)
      events = writer.heartbeat(update.prefill);
    if (events.empty()) continue;
    exchange.send_events(events);
    silence = {};
  }
  return true;
}

}  // namespace

// Holds a request's places in the queue, whose size is Options::max_queue.
class Responder::Admission {
 public:
  Admission(Responder& responder, std::size_t count) : admitted_(responder.admitted_), count_(count) {
    const std::size_t limit = responder.options_.max_queue;
    if (count > limit) fail("the request asks for {} replies, but --max-queue is {}", count, limit);
    std::size_t before = admitted_;
    do {
      if (before + count > limit)
        throw RequestError::overloaded(fmt::format("{} replies are queued already; see --max-queue", before));
    } while (!admitted_.compare_exchange_weak(before, before + count));
  }
  Admission(const Admission&) = delete;
  Admission& operator=(const Admission&) = delete;
  ~Admission() { admitted_ -= count_; }

 private:
  std::atomic<std::size_t>& admitted_;
  std::size_t count_;
};

Responder::Responder(const Options& options, const ServedModel& model, ModelMetrics& metrics)
    : options_(options), model_(model), metrics_(metrics) {}

Report Responder::respond(ParsedRequest call, RequestMemory::Lease& lease, TokenSource& source,
                          Exchange& exchange) {
  std::optional<Admission> admission(std::in_place, *this, call.params.replies());
  Writer& writer = *call.writer;
  const bool streams = call.params.stream;
  std::optional<PreparedRequest> maybe_prepared;
  try {
    maybe_prepared.emplace(prepare_within(source.longest_prompt(), std::move(call.params), model_, lease));
  } catch (const RequestError& error) {
    if (!streams || !writer.streams(error)) throw;
    exchange.begin_events(writer.stream_type());
    exchange.send_events(writer.begin(0));
    return abort_stream(error, writer, exchange);
  }
  PreparedRequest& prepared = *maybe_prepared;
  writer.note_prompts(prepared.prompts);

  ActiveRequest request(
      prepared, source, streams ? &writer : nullptr, [this](double seconds, bool is_first_token) {
        is_first_token ? metrics_.observe_first_token(seconds) : metrics_.observe_next_token(seconds);
      });
  const Completion* completion = nullptr;
  if (streams) {
    exchange.begin_events(writer.stream_type());
    exchange.send_events(writer.begin(prepared.prompt_tokens()));
  }
  try {
    if (!follow(request, prepared.params, options_.heartbeat, writer, exchange))
      return {Report::kClientLeft, fmt::format("prompt={}", prepared.prompt_tokens())};
    completion = &request.finish();
  } catch (const std::exception&) {
    if (!streams) throw;
    return abort_stream(RequestError::current(), writer, exchange);
  }
  // The client may send its next request as soon as it has this response.
  admission.reset();
  request.expect_next_turn(*completion);
  if (streams) {
    exchange.send_events(request.last_events(*completion));
    exchange.end_events();
  } else {
    exchange.respond(200, "application/json", writer.whole(*completion).str());
  }
  return {200, summary(*completion)};
}

Report Responder::respond(ParsedPooling call, TokenSource& source, Exchange& exchange) {
  std::optional<Admission> admission(std::in_place, *this, 1);
  PooledRequest request(std::move(call.params), model_, source);
  while (!request.await(kPollInterval)) {
    if (exchange.is_peer_gone()) return {Report::kClientLeft};
    if (exchange.is_overdue()) request.cancel();
  }
  const Pooled pooled = request.finish();
  admission.reset();
  exchange.respond(200, "application/json", call.write(pooled).str());
  return {200, fmt::format("inputs={} prompt={}", pooled.values.size(), pooled.tokens)};
}

}  // namespace sluice::server
