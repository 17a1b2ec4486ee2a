#include "engine/speculative/speculator.h"

namespace sluice {
namespace {

// A draft token from a model starts out as likely as one that continues an n-gram match of this length.
constexpr std::size_t kModelEvidence = 7;

// Returns how many of the proposal's first tokens were right.
std::size_t learn_acceptance(Proposal& proposal, std::span<const Token> actual) {
  const std::size_t right = common_prefix(proposal.tokens, actual);
  for (std::size_t i = 0; i < right; ++i) proposal.acceptance.learn(proposal.evidence + i, true);
  if (right < std::min(proposal.tokens.size(), actual.size()))
    proposal.acceptance.learn(proposal.evidence + right, false);
  return right;
}

double first_chance(const Proposal& proposal) { return proposal.acceptance.chance(proposal.evidence); }

}  // namespace

Speculator::Speculator(const DraftOptions& options, Runner& runner, PrefixCache& cache,
                       std::function<double()> clock)
    : drafter_(make_drafter(options, runner, cache)),
      has_ngrams_(options.source == DraftOptions::Source::kContext || options.adds_ngrams),
      fixed_length_(options.length),
      clock_(std::move(clock)) {}

void Speculator::propose(std::span<DecodingSequence> streams, std::size_t room) {
  for (DecodingSequence& stream : streams) {
    DraftState& draft_state = *stream.draft_state;
    draft_state.model.evidence = kModelEvidence + draft_state.streak;
    stream.count = draft_state.is_drafting_disabled ? 0 : std::min(stream.count, kMaxDrafts);
    if (has_ngrams_) propose_ngram(stream);
  }
  if (fixed_length_ != 0) {
    choose_fixed(streams, room);
  } else if (cost_.is_known()) {
    choose_by_gain(streams, room);
  }
  if (drafter_ && !streams.empty()) propose_and_time(streams);
}

void Speculator::choose_fixed(std::span<const DecodingSequence> streams, std::size_t room) const {
  for (const DecodingSequence& stream : streams) {
    DraftState& state = *stream.draft_state;
    state.uses_model =
        drafter_ && (state.ngram.tokens.empty() || first_chance(state.model) > first_chance(state.ngram));
    state.drafts =
        std::min({fixed_length_, room, state.uses_model ? stream.count : state.ngram.tokens.size()});
    room -= state.drafts;
  }
}

void Speculator::choose_by_gain(std::span<const DecodingSequence> streams, std::size_t room) const {
  BatchEstimate pass{static_cast<double>(streams.size()), cost_.seconds(streams.size())};
  for (const DecodingSequence& stream : streams) {
    DraftState& state = *stream.draft_state;
    BatchEstimate with_model = pass;
    const std::size_t from_model = with_model.add_drafts(state.model.acceptance, state.model.evidence,
                                                         drafter_ ? std::min(stream.count, room) : 0,
                                                         cost_.seconds_per_row() + draft_seconds_);
    state.drafts = pass.add_drafts(state.ngram.acceptance, state.ngram.evidence,
                                   std::min(state.ngram.tokens.size(), room), cost_.seconds_per_row());
    state.uses_model = from_model != 0 && (state.drafts == 0 || with_model.is_faster_than(pass));
    if (state.uses_model) {
      state.drafts = from_model;
      pass = with_model;
    }
    room -= state.drafts;
  }
}

void Speculator::propose_and_time(std::span<DecodingSequence> streams) {
  for (DecodingSequence& stream : streams) {
    DraftState& draft_state = *stream.draft_state;
    const bool tries_again =
        draft_state.drafts == 0 && stream.count > 0 && ++draft_state.skipped_steps >= draft_state.rest;
    if (tries_again) draft_state.rest *= 2;
    stream.count = tries_again ? 1 : draft_state.uses_model ? draft_state.drafts : 0;
    if (stream.count > 0) draft_state.skipped_steps = 0;
  }
  std::ranges::sort(streams, std::greater(), &DecodingSequence::count);

  const double start = clock_();
  drafter_->propose(streams);
  std::size_t draft_tokens = 0;
  std::size_t drafts = 0;
  for (const DecodingSequence& stream : streams) {
    DraftState& state = *stream.draft_state;
    draft_tokens += state.model.tokens.size();
    if (!state.uses_model) continue;
    state.drafts = std::min(state.drafts, state.model.tokens.size());
    drafts += state.drafts;
  }
  if (draft_tokens == 0) return;
  // A retry after a backoff includes catching up, so its time may only lower the estimated cost of drafting.
  const double each = (clock_() - start) / static_cast<double>(draft_tokens);
  if (draft_seconds_ == 0) draft_seconds_ = each;
  if (drafts > 0 || each < draft_seconds_) draft_seconds_ += (each - draft_seconds_) / 4;
}

void Speculator::follow(const DecodingSequence& stream) {
  if (drafter_ && !stream.draft_state->is_drafting_disabled) drafter_->follow(stream);
}

void Speculator::learn(DraftState& draft_state, std::span<const Token> actual) {
  learn_acceptance(draft_state.ngram, actual);
  const std::size_t right = learn_acceptance(draft_state.model, actual);
  const bool missed = right < std::min(draft_state.model.tokens.size(), actual.size());
  draft_state.streak = missed ? 0 : draft_state.streak + right;
  if (right > 0) draft_state.rest = std::max<std::size_t>(1, draft_state.rest / 4);
}

}  // namespace sluice
