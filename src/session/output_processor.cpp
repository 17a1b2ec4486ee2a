#include "session/output_processor.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace sluice::session {

OutputProcessor::OutputProcessor(const PreparedRequest& prepared)
    : prepared_(prepared),
      parser_(prepared.is_chat()
                  ? ReplyParser(prepared.model.text.tokenizer(), prepared.model.text.call_syntax(),
                                prepared.start, prepared.rules)
                  : ReplyParser(prepared.model.text.tokenizer())),
      lines_(prepared.params.line_limits),
      stops_(prepared.params.stop) {
  if (prepared.language) filter_.emplace(prepared.model.token_index(), prepared.language);
}

template <class Step>
void OutputProcessor::constrain(const Step& step) {
  try {
    if (filter_) step(*filter_);
  } catch (const Error&) {
    has_schema_failure_ = true;
    throw;
  }
}

void OutputProcessor::process_logits(std::span<float> logits) {
  for (const auto& [token, bias] : prepared_.params.logit_bias) logits[token] += bias;
  constrain([&](grammar::GrammarConstraint& filter) { filter.apply(logits); });
  close_reasoning(logits);
}

void OutputProcessor::close_reasoning(std::span<float> logits) {
  const std::optional<std::size_t>& budget = prepared_.params.reasoning_budget;
  if (forced_.empty() && budget && budget_spent_ >= *budget && parser_.is_reasoning())
    forced_ = prepared_.reasoning_end;
  if (forced_.empty()) return;
  const auto token = static_cast<std::size_t>(forced_.front());
  // A grammar may need a character finished first.
  is_forcing_ = token < logits.size() && std::isfinite(logits[token]);
  if (!is_forcing_) return;
  std::ranges::fill(logits, -INFINITY);
  logits[token] = 0;
}

OutputProcessor::Pieces OutputProcessor::take(Token token) {
  ++tokens_;
  forced_ = forced_.subspan(std::exchange(is_forcing_, false) ? 1 : forced_.size());
  if (parser_.is_reasoning()) ++budget_spent_;
  constrain([&](grammar::GrammarConstraint& filter) { filter.advance(token); });
  return screen(parser_.push(token));
}

OutputProcessor::Pieces OutputProcessor::finish(Reply::End end) {
  Pieces pieces = screen(parser_.finish(end != Reply::End::kStopToken));
  if (std::string held = stops_.release(); !held.empty())
    pieces.push_back({ReplyPiece::Kind::kText, std::move(held)});
  return pieces;
}

// Stop strings end only the answer: in reasoning or in a call's arguments they mean nothing.
OutputProcessor::Pieces OutputProcessor::screen(Pieces pieces) {
  Pieces passed;
  for (ReplyPiece& piece : pieces) {
    if (has_ended()) break;
    const bool is_text = piece.kind == ReplyPiece::Kind::kText;
    if (std::string text = is_text ? stops_.pass(lines_.pass(piece.text)) : stops_.release(); !text.empty())
      passed.push_back({ReplyPiece::Kind::kText, std::move(text)});
    if (piece.kind == ReplyPiece::Kind::kReasoning) reasoning_tokens_ = tokens_;
    if (piece.kind == ReplyPiece::Kind::kCall) last_call_start_ = tokens_;
    has_enough_calls_ = piece.kind == ReplyPiece::Kind::kCallEnd && prepared_.rules.stops_after_first_call;
    if (!is_text) passed.push_back(std::move(piece));
  }
  return passed;
}

TokenLogprobs logprobs_of(Token token, std::span<const float> logits, std::size_t top_logprobs) {
  const float top = logits[argmax(logits)];
  double sum = 0;
  std::vector<Logprob> best;
  for (std::size_t i = 0; i < logits.size(); ++i) {
    sum += std::exp(logits[i] - top);
    if (top_logprobs == 0 || (best.size() == top_logprobs && logits[i] <= best.back().value)) continue;
    if (best.size() == top_logprobs) best.pop_back();
    best.insert(std::ranges::upper_bound(best, logits[i], std::greater(), &Logprob::value),
                {static_cast<Token>(i), logits[i]});
  }
  const double offset = top + std::log(sum);
  for (Logprob& other : best) other.value -= offset;
  return {{token, logits[token] - offset}, std::move(best)};
}

}  // namespace sluice::session
