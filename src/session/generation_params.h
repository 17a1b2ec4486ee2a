// The common request type that every API dialect is parsed into, and the common result that each is written
// from.
#pragma once

#include "chat/infill.h"
#include "engine/request.h"
#include "output/answer_rule.h"
#include "output/line_limits.h"
#include "session/served_model.h"

namespace sluice::session {

struct GenerationParams {
  // A chat-completions body. Only the fields that concern the text are read from it.
  jinja::Value chat = {};
  // Without a chat, the prompts as texts or token ids. The list may be empty.
  std::vector<std::variant<jinja::Value, std::vector<Token>>> prompts = {};
  std::optional<Infill> infill = {};      // in place of a chat or prompts
  std::optional<AnswerRule> answer = {};  // constrains the replies to `prompts`
  std::size_t choices = 1;                // the number of choices for each prompt
  std::size_t max_tokens = SIZE_MAX;
  SamplingOptions sampling = {};
  std::vector<std::pair<Token, float>> logit_bias = {};
  std::vector<std::string> stop = {};
  std::vector<Token> stop_tokens = {};  // in addition to the model's own
  LineLimits::Settings line_limits = {};
  bool ignore_eos = false;
  std::optional<std::size_t> reasoning_budget = {};  // in tokens
  std::optional<std::size_t> logprobs = {};          // the number of top logprobs to report
  bool echoes_prompt = false;
  std::string cache_salt = {};
  bool uses_cache = true;
  CallerState* state = nullptr;  // see Request::state; requires one prompt and one choice

  bool stream = false;
  bool reports_progress = false;
  std::string_view call_id_prefix = "call_";
  bool keeps_native_call_ids = false;
  // Whether the client sends a tool call's arguments back as an object.
  bool sends_arguments_as_object = false;

  bool scores_prompt() const { return echoes_prompt && logprobs; }
  std::size_t replies() const { return choices * std::max<std::size_t>(prompts.size(), 1); }
};

struct ContentBlock {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind;
  std::string text = {};  // for a tool call, its arguments
  std::string name = {};
  std::string id = {};
  bool is_cut = false;       // marks a tool call that the model did not finish
  bool is_raw_json = false;  // as in ReplyPiece
};

struct Logprob {
  Token token;
  double value;
};

struct TokenLogprobs {
  Logprob chosen;                     // NaN for a prompt's first token, which nothing predicts
  std::vector<Logprob> top_logprobs;  // the likeliest first
};

struct Choice {
  enum class Finish { kStop, kStopString, kCalls, kLength, kContextFull };

  std::vector<ContentBlock> blocks;  // without any unfinished tool call
  std::vector<TokenLogprobs> scores;
  Finish finish = Finish::kStop;
  std::string stop_string;

  bool is_cut() const { return finish == Finish::kLength || finish == Finish::kContextFull; }
  std::string joined(ContentBlock::Kind kind) const {
    std::string text;
    for (const ContentBlock& block : blocks) text += block.kind == kind ? block.text : "";
    return text;
  }
};

// Token counts for a response. A prompt counts once, however many choices it has.
struct Usage {
  std::size_t prompt = 0;
  std::size_t cached = 0;
  std::size_t generated = 0;
  std::size_t reasoning = 0;
  std::size_t accepted_drafts = 0;
  std::size_t rejected_drafts = 0;
};

struct Completion {
  std::vector<Choice> choices;
  Usage usage;
  Reply first;  // the first choice's reply, for its timings and prefix cache reuse
};

struct Prefill {
  std::size_t done = 0;
  std::size_t total = 0;  // not counting cached tokens; 0 while the request waits

  bool operator==(const Prefill& other) const = default;
};

inline const char* name_of(Tier tier) {
  return tier == Tier::kNone ? "none" : tier == Tier::kDisk ? "disk" : "memory";
}

// Returns an id that is unguessable, and unique across restarts.
std::string new_id(std::string_view prefix);

}  // namespace sluice::session
