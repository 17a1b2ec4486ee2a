#include "engine/draft/speculator.h"

namespace sluice {
namespace {

// A model's guess starts out as likely as one that continues a match of this length.
constexpr std::size_t kModelEvidence = 7;

}  // namespace

Speculator::Speculator(const DraftOptions& options, Runner& runner, PrefixCache& cache,
                       std::function<double()> clock)
    : drafter_(make_drafter(options, runner, cache)),
      fixed_length_(options.length),
      clock_(std::move(clock)) {}

void Speculator::propose(std::span<Stream> streams, std::size_t room) {
  for (Stream& stream : streams) {
    DraftNotes& notes = *stream.notes;
    notes.guesses.clear();
    notes.drafts = 0;
    notes.evidence = kModelEvidence + notes.streak;
    stream.count = notes.has_given_up ? 0 : std::min(stream.count, kMaxDrafts);
  }
  if (!drafter_ || streams.empty()) return;
  if (drafter_->is_free()) {
    drafter_->guess(streams);
    for (Stream& stream : streams) stream.count = stream.notes->guesses.size();
  }
  choose(streams, room);
  if (!drafter_->is_free()) guess_at_a_price(streams);
}

void Speculator::choose(std::span<const Stream> streams, std::size_t room) const {
  if (fixed_length_ == 0 && !cost_.is_known()) return;
  PassEstimate pass{static_cast<double>(streams.size()),
                    fixed_length_ == 0 ? cost_.seconds(streams.size()) : 0};
  for (const Stream& stream : streams) {
    DraftNotes& notes = *stream.notes;
    const std::size_t most = std::min(stream.count, room);
    notes.drafts = fixed_length_ != 0 ? std::min(fixed_length_, most)
                                      : pass.add_drafts(notes.acceptance, notes.evidence, most,
                                                        cost_.seconds_per_row() + guess_seconds_);
    room -= notes.drafts;
  }
}

void Speculator::guess_at_a_price(std::span<Stream> streams) {
  for (Stream& stream : streams) {
    DraftNotes& notes = *stream.notes;
    const bool tries_again = notes.drafts == 0 && stream.count > 0 && ++notes.rested >= notes.rest;
    if (tries_again) notes.rest *= 2;
    if (tries_again || notes.drafts > 0) notes.rested = 0;
    stream.count = tries_again ? 1 : notes.drafts;
  }
  std::ranges::sort(streams, std::greater(), &Stream::count);

  const double start = clock_();
  drafter_->guess(streams);
  std::size_t guesses = 0;
  std::size_t drafts = 0;
  for (const Stream& stream : streams) {
    stream.notes->drafts = std::min(stream.notes->drafts, stream.notes->guesses.size());
    guesses += stream.notes->guesses.size();
    drafts += stream.notes->drafts;
  }
  if (guesses == 0) return;
  // A try after a rest includes catching up, so it can only show that guessing has become cheaper.
  const double each = (clock_() - start) / static_cast<double>(guesses);
  if (guess_seconds_ == 0) guess_seconds_ = each;
  if (drafts > 0 || each < guess_seconds_) guess_seconds_ += (each - guess_seconds_) / 4;
}

void Speculator::follow(const Stream& stream) {
  if (drafter_ && !stream.notes->has_given_up) drafter_->follow(stream);
}

void Speculator::learn(DraftNotes& notes, std::span<const Token> actual) {
  const std::size_t right = common_prefix(notes.guesses, actual);
  const bool missed = right < std::min(notes.guesses.size(), actual.size());
  for (std::size_t i = 0; i < right; ++i) notes.acceptance.learn(notes.evidence + i, true);
  if (missed) notes.acceptance.learn(notes.evidence + right, false);
  notes.streak = missed ? 0 : notes.streak + right;
  if (right > 0) notes.rest = std::max<std::size_t>(1, notes.rest / 4);
}

}  // namespace sluice
