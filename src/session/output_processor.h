#pragma once

#include "output/reply_parser.h"
#include "output/stop_strings.h"
#include "session/prepared_request.h"

namespace sluice::session {

// Processes one choice of a request: it is the sampler's logits processor, and parses tokens into reply
// pieces. It runs on the engine's thread, so that a reply ends on the same token however slow its client is.
class OutputProcessor {
 public:
  using Pieces = ReplyParser::Pieces;

  explicit OutputProcessor(const PreparedRequest& prepared);

  // Gives the same result however often it is called for one position.
  void process_logits(std::span<float> logits);
  Pieces take(Token token);
  Pieces finish(Reply::End end);

  // Whether a stop string or a limit on lines has ended the reply, or a tool call has and only one is
  // allowed.
  bool has_ended() const { return stops_.found() || has_reached_line_limit() || has_enough_calls_; }
  bool has_reached_line_limit() const { return lines_.is_reached(); }
  const std::optional<std::string>& stop_string() const { return stops_.found(); }
  // Whether the choice has failed because its schema could not be followed, which is the request's fault.
  bool has_schema_failure() const { return has_schema_failure_; }
  // Whether the last token has begun a tool call's arguments, which some clients send back in another order.
  bool has_just_begun_call() const { return last_call_start_ == tokens_; }
  std::size_t reasoning_tokens() const { return reasoning_tokens_; }

 private:
  template <class Step>
  void constrain(const Step& step);
  void close_reasoning(std::span<float> logits);
  Pieces screen(Pieces pieces);

  const PreparedRequest& prepared_;
  std::optional<grammar::GrammarConstraint> filter_;
  ReplyParser parser_;
  LineLimits lines_;
  StopStrings stops_;
  bool has_enough_calls_ = false;
  bool has_schema_failure_ = false;
  std::size_t tokens_ = 0;
  std::size_t reasoning_tokens_ = 0;
  std::size_t last_call_start_ = 0;
  std::size_t budget_spent_ = 0;
  // The remaining tokens that are forced to end the reasoning, once its budget is spent.
  std::span<const Token> forced_;
  bool is_forcing_ = false;  // whether the first of them is being sampled
};

// Computes a token's logprob and the top logprobs under the model's own distribution, before any sampling
// parameter applies.
TokenLogprobs logprobs_of(Token token, std::span<const float> logits, std::size_t top_logprobs);

}  // namespace sluice::session
