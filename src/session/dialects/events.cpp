#include "session/dialects/events.h"

#include <fmt/chrono.h>

#include <ctime>

#include "engine/cache/state.h"

namespace sluice::session {

std::string data_event(const JsonText& data) { return "data: " + data.str() + "\n\n"; }

std::string typed_event(std::string_view type, JsonText::Members members, JsonText::Members more) {
  return fmt::format("event: {}\n", type) + data_event(object({{"type", type}}).with(members).with(more));
}

std::int64_t unix_time() { return std::time(nullptr); }

std::string iso_time(std::int64_t seconds) { return fmt::format("{:%FT%TZ}", fmt::gmtime(seconds)); }

JsonText logprob_entry(const TokenLogprobs& score, const Tokenizer& tokenizer) {
  const auto entry = [&](const Logprob& logprob) {
    const std::string_view bytes = tokenizer.bytes(logprob.token);
    std::vector<int> codes;
    for (const unsigned char byte : bytes) codes.push_back(byte);
    return object({{"token", bytes}, {"logprob", logprob.value}, {"bytes", JsonText::array(codes)}});
  };
  std::vector<JsonText> top_logprobs(score.top_logprobs.size());
  std::ranges::transform(score.top_logprobs, top_logprobs.begin(), entry);
  return entry(score.chosen).with({{"top_logprobs", JsonText::array(top_logprobs)}});
}

JsonText timings(const Completion& completion) {
  const Reply& reply = completion.first;
  return object({{"queue_s", reply.queue_seconds},
                 {"prefill_s", reply.prefill_seconds},
                 {"decode_s", reply.decode_seconds},
                 {"cache_tier", name_of(reply.reuse.tier)},
                 {"first_difference", std::max(reply.reuse.tokens, whole_pages(reply.reuse.matched))}});
}

JsonText progress(const Prefill& prefill) {
  return object({{"done", prefill.done}, {"total", prefill.total}});
}

JsonText openai_error(const RequestError& error) {
  const char* type = error.status() >= 500 ? "server_error" : "invalid_request_error";
  return object(
      {{"error",
        object({{"message", error.what()}, {"type", type}, {"param", nullptr}, {"code", error.code()}})}});
}

}  // namespace sluice::session
