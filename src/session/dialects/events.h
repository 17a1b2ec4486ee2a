// Helpers for writing responses, which the API dialects share.
#pragma once

#include "session/dialects/dialect.h"

namespace sluice::session {

std::string data_event(const JsonText& data);
// Returns a named server-sent event whose data repeats the name as `type`.
std::string typed_event(std::string_view type, JsonText::Members members, JsonText::Members more = {});

std::int64_t unix_time();
std::string iso_time(std::int64_t seconds);
// A token's log-probability and the likeliest others', as chat completions and Ollama have them.
JsonText logprob_entry(const TokenLogprobs& score, const Tokenizer& tokenizer);
// The timings that Sluice adds to a response, as an extension of the APIs.
JsonText timings(const Completion& completion);
JsonText progress(const Prefill& prefill);

}  // namespace sluice::session
