#include "engine/speculative/drafter.h"

namespace sluice {
namespace {

class MtpDrafter : public Drafter {
 public:
  MtpDrafter(Runner& runner, PrefixCache& cache) : runner_(runner), cache_(cache) {
    if (!runner.model().mtp_head) fail("the model was loaded without an MTP head");
  }

  void propose(std::span<const DecodingSequence> streams) override {
    batch_.clear();
    for (const DecodingSequence& stream : streams) {
      if (stream.count > 0 && cache_.try_reserve(stream.state->main, stream.count))
        batch_.push_back({&stream.state->main,
                          stream.tokens.back(),
                          stream.count,
                          &stream.draft_state->model.tokens,
                          {},
                          stream.images});
    }
    runner_.propose(batch_);
  }

 private:
  Runner& runner_;
  PrefixCache& cache_;
  std::vector<MtpProposal> batch_;
};

// Drafts with a smaller model, decoded greedily. Its sequence gets only verified tokens, and each round of
// drafting runs on a fork.
class ModelDrafter : public Drafter {
 public:
  ModelDrafter(Runner& runner, std::size_t vocabulary, PrefixCache& cache)
      : runner_(runner), vocabulary_(std::min(vocabulary, runner.model().vocabulary())), cache_(cache) {}

  // Catches up by at most one chunk, so that a sequence that is far behind does not stall the others.
  void follow(const DecodingSequence& stream) override {
    batch_.clear();
    add_uncomputed(stream, runner_.chunk(), false);
    run({&stream, 1});
  }

  void propose(std::span<const DecodingSequence> streams) override {
    batch_.clear();
    std::size_t rows = 0;
    for (const DecodingSequence& stream : streams) {
      if (stream.count > 0) rows += add_uncomputed(stream, runner_.chunk() - rows, true);
    }
    run(streams);

    std::vector<std::optional<Sequence>> forks(streams.size());
    for (std::size_t step = 1; !batch_.empty(); ++step) {
      batch_.clear();
      for (std::size_t i = 0; i < streams.size(); ++i) {
        const std::vector<Token>& draft_tokens = streams[i].draft_state->model.tokens;
        const std::optional<Sequence>& own = streams[i].state->draft;
        if (draft_tokens.size() != step || step >= streams[i].count || !own) continue;
        std::optional<Sequence>& fork = forks[i];
        if (!fork) fork = own->fork();
        if (fork->position() < runner_.model().context_length && cache_.try_reserve(*fork, 1))
          batch_.push_back(drafting(streams[i], *fork, std::span(draft_tokens).last(1)));
      }
      run(streams);
    }
  }

 private:
  // Returns a span that adds the likeliest next token to the stream's drafts.
  Span drafting(const DecodingSequence& stream, Sequence& sequence, std::span<const Token> tokens) const {
    std::vector<Token>* drafts = &stream.draft_state->model.tokens;
    return {
        .sequence = &sequence,
        .tokens = tokens,
        .logit_rows = 1,
        .sink = [this, drafts](
                    std::span<const float> logits) { drafts->push_back(argmax(logits.first(vocabulary_))); },
        .top_sink =
            [this, drafts](const TopLogits& top) {
              const Token token = argmax(top);
              if (is_known(token)) drafts->push_back(token);
              return is_known(token);
            }};
  }

  bool is_known(Token token) const { return static_cast<std::size_t>(token) < vocabulary_; }

  static void give_up(const DecodingSequence& stream) {
    stream.draft_state->is_drafting_disabled = true;
    stream.state->draft.reset();
  }

  // Adds to the batch up to `most` of the tokens that the sequence lacks, and returns their number.
  std::size_t add_uncomputed(const DecodingSequence& stream, std::size_t most, bool wants_draft) {
    std::optional<Sequence>& sequence = stream.state->draft;
    if (!sequence) sequence = runner_.new_sequence();
    const std::span<const Token> uncomputed = stream.tokens.subspan(sequence->position());
    const std::span<const Token> taken = uncomputed.first(std::min(most, uncomputed.size()));
    if (taken.empty()) return 0;
    if (stream.tokens.size() > runner_.model().context_length ||
        !std::ranges::all_of(taken, [this](Token token) { return is_known(token); }) ||
        !cache_.try_reserve(*sequence, taken.size())) {
      give_up(stream);
      return 0;
    }
    batch_.push_back(wants_draft && taken.size() == uncomputed.size() ? drafting(stream, *sequence, taken)
                                                                      : Span{&*sequence, taken});
    return taken.size();
  }

  void run(std::span<const DecodingSequence> streams) {
    try {
      runner_.forward(batch_);
    } catch (const NonFiniteLogits&) {
      for (const DecodingSequence& stream : streams) {
        if (const std::optional<Sequence>& own = stream.state->draft; own && !own->is_intact())
          give_up(stream);
      }
    }
  }

  Runner& runner_;
  std::size_t vocabulary_;  // the size that both models have; embeddings are padded differently
  PrefixCache& cache_;
  std::vector<Span> batch_;
};

}  // namespace

void propose_ngram(const DecodingSequence& stream) {
  Proposal& proposal = stream.draft_state->ngram;
  const SuffixIndex::Match match = stream.draft_state->index.find(stream.tokens);
  proposal.evidence = match.length;
  // If the copied tokens reach the end of the context, they repeat cyclically.
  const std::span<const Token> source = stream.tokens.subspan(match.next);
  for (std::size_t i = 0; match.length != 0 && i < stream.count; ++i)
    proposal.tokens.push_back(source[i % source.size()]);
}

std::unique_ptr<Drafter> make_drafter(const DraftOptions& options, Runner& runner, PrefixCache& cache) {
  switch (options.source) {
    case DraftOptions::Source::kMtp:
      return std::make_unique<MtpDrafter>(runner, cache);
    case DraftOptions::Source::kModel:
      return std::make_unique<ModelDrafter>(*options.model, runner.model().vocabulary(), cache);
    case DraftOptions::Source::kContext:
    case DraftOptions::Source::kNone:
      break;
  }
  return nullptr;
}

}  // namespace sluice
