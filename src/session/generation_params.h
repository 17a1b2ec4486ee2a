// The common request type that every API dialect is parsed into, and the common result that each is written
// from.
#pragma once

#include <mutex>
#include "chat/text_model.h"
#include "engine/request.h"
#include "grammar/constraint.h"
#include "output/answer_rule.h"
#include "session/request_memory.h"

namespace sluice::session {

// What is needed of a model to turn requests into prompts, and tokens into replies. This struct is
// thread-safe.
struct ServedModel {
  std::string name;
  TextModel text;
  // Sampling parameters from the command line. They override `default_sampling`, and a request overrides
  // them.
  SamplingOptions sampling_flags;
  Sampling default_sampling;
  std::size_t vocabulary = 0;
  bool hides_template_errors = false;  // template errors may name the server's files
  ImageProcessor* images = nullptr;    // null without a vision tower

  // The vocabulary as grammars need it. It is built on first use.
  struct LazyTokenIndex {
    std::once_flag built;
    std::optional<grammar::TokenTrie> index;
  };
  std::shared_ptr<LazyTokenIndex> lazy_token_index = std::make_shared<LazyTokenIndex>();
  const grammar::TokenTrie& token_index() const;

  // Reads a chat-completions body, and the headers of its images.
  Conversation read_chat(const jinja::Value& body, const std::string& cache_salt = {}) const;
  // Renders and tokenizes a conversation, and charges the work to the lease. Throws if the model cannot chat.
  Prompt chat_prompt(const Conversation& conversation, RequestMemory::Lease& lease,
                     std::size_t max_tokens = SIZE_MAX) const;
  // Returns a text model that charges its tokenizer's scratch to the lease, and rejects early a text that has
  // far more than `max_tokens` tokens.
  TextModel text_for(RequestMemory::Lease& lease, std::size_t max_tokens = SIZE_MAX) const;
};

// An upper bound on the memory for each byte of a prompt's text, while its chat template is rendered and it
// is tokenized.
inline constexpr std::size_t kMemoryPerTextByte = 20;

struct GenerationParams {
  // A chat-completions body. Only the fields that concern the text are read from it.
  jinja::Value chat = {};
  // Without a chat, the prompts as texts or token ids. The list may be empty.
  std::vector<std::variant<jinja::Value, std::vector<Token>>> prompts = {};
  std::optional<AnswerRule> answer = {};  // constrains the replies to `prompts`
  std::size_t choices = 1;                // the number of choices for each prompt
  std::size_t max_tokens = SIZE_MAX;
  SamplingOptions sampling = {};
  std::vector<std::pair<Token, float>> logit_bias = {};
  std::vector<std::string> stop = {};
  std::vector<Token> stop_tokens = {};  // in addition to the model's own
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
