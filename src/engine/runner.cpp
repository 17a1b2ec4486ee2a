#include "engine/runner.h"

#include <algorithm>

#include "engine/sampler.h"

namespace sluice {
namespace {

// A whole chunk's logits would outweigh the rest of the scratch, so the head takes a few rows at a time.
constexpr std::size_t kHeadRows = 32;

// An odd number of cache lines, so that a column's values do not crowd into a few cache sets.
std::size_t spread_stride(std::size_t width) { return (ceil_div(width, 16) | 1) * 16; }

}  // namespace

NonFiniteLogits::NonFiniteLogits(std::vector<std::size_t> spans, std::size_t position)
    : Error(fmt::format(
          "the logits at position {} are not finite (NaN or infinity); the weights may be damaged",
          position)),
      spans_(std::move(spans)) {}

std::size_t Runner::scratch_bytes(const Model& model, std::size_t chunk, std::size_t draft_rows) {
  return (chunk * spread_stride(model.scratch_width()) + kHeadRows * spread_stride(model.vocabulary()) +
          draft_rows * spread_stride(model.state.record_width())) *
         sizeof(float);
}

Runner::Runner(const Model& model, Backend& backend, std::size_t chunk, std::size_t draft_rows,
               MemoryBudget budget)
    : model_(model),
      backend_(backend),
      budget_(std::move(budget)),
      memory_(backend.allocate(scratch_bytes(model, chunk, draft_rows))),
      logits_(model.vocabulary()) {
  assert(chunk > 0);
  Address next = memory_.address();
  const auto take = [&](std::size_t rows, std::size_t cols) -> Tensor {
    const std::size_t stride = spread_stride(cols);
    return {std::exchange(next, next + rows * stride * sizeof(float)), rows, cols, stride};
  };
  scratch_ = take(chunk, model.scratch_width());
  head_out_ = take(kHeadRows, model.vocabulary());
  record_ = take(draft_rows, model.state.record_width());
}

void Runner::check_tokens(std::span<const Token> tokens, std::size_t position) const {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] < 0 || static_cast<std::size_t>(tokens[i]) >= model_.vocabulary()) {
      fail("token {} at position {} is outside the model's vocabulary of {}", tokens[i], position + i,
           model_.vocabulary());
    }
  }
}

void Runner::check(const Span& span) const {
  if (span.tokens.empty()) fail("there are no tokens to run");
  if (span.logit_rows > span.tokens.size())
    fail("{} tokens cannot give {} rows of logits", span.tokens.size(), span.logit_rows);
  if (span.drafts > kMaxDrafts || (span.drafts > 0 && span.logit_rows <= span.drafts))
    fail("{} drafts cannot be verified with {} rows of logits, or are over {}", span.drafts, span.logit_rows,
         kMaxDrafts);
  if (!span.sequence->is_intact()) fail("the sequence cannot continue, since an earlier pass on it failed");
  const std::size_t position = span.sequence->position();
  if (position + span.tokens.size() > model_.context_length) {
    fail("{} tokens do not fit in the model's context of {}", position + span.tokens.size(),
         model_.context_length);
  }
  check_tokens(span.tokens, position);
}

void Runner::gather(std::span<const Span> batch) {
  tokens_.clear();
  std::size_t drafts = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    check(batch[i]);
    for (const Span& earlier : batch.first(i)) {
      if (earlier.sequence == batch[i].sequence) fail("a sequence appears twice in one batch");
    }
    tokens_.insert(tokens_.end(), batch[i].tokens.begin(), batch[i].tokens.end());
    drafts += batch[i].drafts;
  }
  if (tokens_.size() > chunk())
    fail("a batch of {} tokens exceeds the chunk size of {}", tokens_.size(), chunk());
  if (drafts > draft_rows()) fail("a batch of {} drafts exceeds the limit of {}", drafts, draft_rows());
}

void Runner::begin(std::span<const Span> batch) {
  for (const Span& span : batch) span.sequence->reserve(span.tokens.size());
  states_.clear();
  wanted_rows_.clear();
  owners_.clear();
  outcomes_.clear();
  std::size_t first_row = 0;
  std::size_t first_draft = 0;
  for (const Span& span : batch) {
    SpanState state = span.sequence->begin(first_row, span.tokens.size());
    state.drafts = span.drafts;
    state.record = record_.slice(first_draft, span.drafts);
    for (std::size_t token = state.rows - span.logit_rows; token < state.rows; ++token) {
      wanted_rows_.push_back(first_row + token);
      owners_.push_back({states_.size(), token});
    }
    states_.push_back(state);
    outcomes_.push_back({state.rows});
    first_row += state.rows;
    first_draft += state.drafts;
  }
}

void Runner::forward(std::span<const Span> batch) {
  gather(batch);
  if (tokens_.empty()) return;
  begin(batch);
  const Tensor hidden = model_.forward({backend_, states_, scratch_.slice(0, tokens_.size())}, tokens_,
                                       wanted_rows_, spoilt_rows_);
  // Without this, a chunk that asks for no logits could leave a NaN in the state unnoticed. A draft is judged
  // by its logits, and only if it is accepted.
  for (std::size_t i = 0; i < states_.size(); ++i) {
    const auto row = std::ranges::lower_bound(spoilt_rows_, states_[i].first_row);
    if (row != spoilt_rows_.end() && *row < states_[i].first_row + states_[i].certain_rows())
      outcomes_[i].bad_token = *row - states_[i].first_row;
  }
  deliver(batch, hidden);
  commit(batch);
}

template <class Wanted, class Take>
void Runner::project(Tensor hidden, const Matrix* head, const Wanted& wanted, const Take& take) {
  for (std::size_t first = 0; first < hidden.rows; first += kHeadRows) {
    const std::size_t count = std::min(kHeadRows, hidden.rows - first);
    backend_.matmul(std::array{Product{hidden.slice(first, count), head, head_out_.slice(0, count)}});
    for (std::size_t i = 0; i < count; ++i) {
      if (!wanted(first + i)) continue;
      backend_.download(head_out_.slice(i, 1), logits_);
      take(first + i);
    }
  }
}

void Runner::deliver(std::span<const Span> batch, Tensor hidden) {
  const auto wanted = [&](std::size_t row) {
    const Outcome& outcome = outcomes_[owners_[row].span];
    return owners_[row].token < outcome.bad_token.value_or(outcome.kept);
  };
  project(hidden, model_.head, wanted, [&](std::size_t row) {
    const auto [index, token] = owners_[row];
    if (!all_finite(logits_)) {
      outcomes_[index].bad_token = token;
      return;
    }
    batch[index].sink(logits_);
    const bool draft_follows = token + 1 >= states_[index].certain_rows() && token + 1 < states_[index].rows;
    if (draft_follows && !batch[index].accept()) outcomes_[index].kept = token + 1;
  });
}

void Runner::commit(std::span<const Span> batch) {
  replays_.clear();
  std::size_t rows = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const SpanState& state = states_[i];
    if (outcomes_[i].bad_token || outcomes_[i].kept == state.certain_rows()) continue;
    const std::size_t accepted = outcomes_[i].kept - state.certain_rows();
    replays_.push_back(
        {rows, accepted, state.position + state.certain_rows(), state.recurrent, {}, {}, 0, state.record});
    rows += accepted;
  }
  if (rows > 0) model_.replay({backend_, replays_, scratch_.slice(0, rows)});

  std::vector<std::size_t> failed;
  std::size_t position = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (const std::optional<std::size_t> bad_token = outcomes_[i].bad_token) {
      if (failed.empty()) position = states_[i].position + *bad_token;
      failed.push_back(i);
    } else {
      batch[i].sequence->commit(outcomes_[i].kept);
    }
  }
  if (!failed.empty()) throw NonFiniteLogits(std::move(failed), position);
}

bool Runner::feed(const Span& span, const Proceed& proceed) {
  check(span);
  const std::size_t total = span.tokens.size();
  const std::size_t first_wanted = total - span.logit_rows;
  for (std::size_t done = 0; done < total; done += chunk()) {
    if (proceed && !proceed(done, total)) return false;
    const std::size_t end = std::min(total, done + chunk());
    const std::size_t logit_rows = end - std::clamp(first_wanted, done, end);
    forward(std::array{Span{span.sequence, span.tokens.subspan(done, end - done), logit_rows,
                            LogitSink(std::cref(span.sink))}});
  }
  if (proceed) proceed(total, total);
  return true;
}

void Runner::guess(std::span<const HeadGuess> batch) {
  assert(model_.draft_head && batch.size() <= chunk());
  tokens_.clear();
  for (const HeadGuess& each : batch) {
    each.sequence->reserve(each.count);
    each.guesses->clear();
    tokens_.push_back(each.next);
  }
  for (std::size_t step = 0; !batch.empty() && step < batch.front().count; ++step) {
    states_.clear();
    for (std::size_t i = 0; i < batch.size() && step < batch[i].count; ++i)
      states_.push_back(batch[i].sequence->look_ahead(i, step));
    const Tensor hidden = model_.draft_head->guess({backend_, states_, scratch_.slice(0, states_.size())},
                                                   std::span(tokens_).first(states_.size()), step == 0);
    const auto wanted = [&](std::size_t i) { return batch[i].guesses->size() == step; };
    project(hidden, model_.draft_head->head(), wanted, [&](std::size_t i) {
      if (!all_finite(logits_)) return;
      tokens_[i] = likeliest(logits_);
      batch[i].guesses->push_back(tokens_[i]);
      if (batch[i].sink) batch[i].sink(logits_);
    });
  }
}

}  // namespace sluice
