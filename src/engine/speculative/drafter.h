#pragma once

#include "engine/cache/prefix_cache.h"
#include "engine/speculative/draft_policy.h"
#include "engine/speculative/suffix_index.h"

namespace sluice {

// The next tokens of a request, as one source of drafts proposes them.
struct Proposal {
  std::vector<Token> tokens;
  std::size_t evidence = 0;  // the first token's; see AcceptanceEstimator
  AcceptanceEstimator acceptance;
};

// The speculative decoding state of one request.
struct DraftState {
  // The tokens that the forward pass verifies. All other proposed tokens only train the acceptance estimates.
  std::span<const Token> verified() const {
    return std::span((uses_model ? model : ngram).tokens).first(drafts);
  }
  void clear_proposals() {
    ngram.tokens.clear();
    model.tokens.clear();
    drafts = 0;
    uses_model = false;
  }

  Proposal ngram;
  Proposal model;  // from the MTP head or a draft model
  bool uses_model = false;
  std::size_t drafts = 0;
  std::size_t streak = 0;  // the number of consecutive correct tokens from `model`
  SuffixIndex index;
  // While drafting does not pay off, it is retried with exponential backoff: `skipped_steps` counts the
  // skipped passes up to `rest`.
  std::size_t skipped_steps = 0;
  std::size_t rest = 2;
  bool is_drafting_disabled = false;
};

// A request that is about to decode its last token.
struct DecodingSequence {
  std::span<const Token> tokens;
  State* state = nullptr;
  DraftState* draft_state = nullptr;
  std::size_t count = 0;  // the most draft tokens that are wanted
  std::span<const PromptImage> images = {};
};

// N-gram drafting (prompt lookup), which costs next to nothing: proposes the tokens that followed an earlier
// occurrence of the context's suffix.
void propose_ngram(const DecodingSequence& stream);

// Drafts with the MTP head or a draft model. A wrong draft costs time, but never changes the output.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Sets each sequence's DraftState::model to `count` tokens or fewer. The sequences come sorted by
  // descending count.
  virtual void propose(std::span<const DecodingSequence> streams) = 0;
  // Tells the drafter that the main model has just prefilled these tokens.
  virtual void follow(const DecodingSequence& /*stream*/) {}
};

// Returns null unless the source is the MTP head or a draft model. A draft model makes room for its state by
// evicting from `cache`.
std::unique_ptr<Drafter> make_drafter(const DraftOptions& options, Runner& runner, PrefixCache& cache);

}  // namespace sluice
