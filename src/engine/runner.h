#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "image/image.h"
#include "models/stages.h"
#include "state/sequence.h"

namespace sluice {

// Receives one position's logits, all finite. They are valid until it returns. Without an LM head, they
// are the final hidden state.
using LogitSink = std::function<void(std::span<const float>)>;

// Receives only the largest of those logits, and returns whether they were enough.
using TopLogitSink = std::function<bool(const TopLogits&)>;

// Tokens that continue one sequence.
struct Span {
  Sequence* sequence = nullptr;
  std::span<const Token> tokens;
  std::size_t logit_rows = 0;  // how many of the last positions send their logits to `sink`, in order
  LogitSink sink = {};
  // How many of the last tokens are draft tokens. `logit_rows` must cover them and the position before them.
  std::size_t drafts = 0;
  // Verifies a draft token, right after `sink` has received the logits that predict it. The first rejected
  // token and all after it are dropped, and leave no trace in the sequence.
  std::function<bool()> accept = {};
  // Whether `sink` and `accept` may run on any thread, at the same time as other spans'.
  bool is_concurrent = false;
  // On a GPU this is tried first, and `sink` gets the position only if it returns false.
  TopLogitSink top_sink = {};
  float temperature = 0;  // for the sum of the logits that `top_sink` does not get; 0 if it needs none
  // All the sequence's images, in order. Those that `tokens` reach into must have their embeddings.
  std::span<const PromptImage> images = {};
};

// Asks the model's MTP head to draft the `count` tokens after `next`, the token that the sequence is about to
// process.
struct MtpProposal {
  Sequence* sequence = nullptr;
  Token next = 0;
  std::size_t count = 0;
  // Receives the draft tokens: fewer than `count` if the MTP head's logits are not finite.
  std::vector<Token>* draft_tokens = nullptr;
  LogitSink sink = {};                       // if set, receives the MTP head's logits
  std::span<const PromptImage> images = {};  // all the sequence's
};

// Names the spans of a batch that produced a NaN or an infinity. Their sequences are no longer
// intact. The batch's other spans have been served in full.
class NonFiniteLogits : public Error {
 public:
  NonFiniteLogits(std::vector<std::size_t> spans, std::size_t position);
  const std::vector<std::size_t>& spans() const { return spans_; }

 private:
  std::vector<std::size_t> spans_;
};

// Runs forward passes of a loaded model, in scratch that is allocated once. Prefill and decode differ
// only in the length of their spans. The model and the backend must outlive the runner.
class Runner {
 public:
  static constexpr std::size_t kDefaultChunk = 512;

  // `chunk` is the most tokens in one batch, and `draft_rows` the most draft tokens. Sequences allocate from
  // `budget`. Without `stages`, the backend runs the whole model. Any `stages` must outlive the runner.
  Runner(const Model& model, Backend& backend, std::size_t chunk = kDefaultChunk, std::size_t draft_rows = 0,
         MemoryBudget budget = MemoryBudget(), Stages* stages = nullptr);

  // The size of the runner's own scratch, without the backend's.
  static std::size_t scratch_bytes(const Model& model, std::size_t chunk, std::size_t draft_rows = 0);

  const Model& model() const { return model_; }
  Backend& backend() const { return backend_; }
  const MemoryBudget& budget() const { return budget_; }
  std::size_t draft_rows() const { return record_.rows; }
  std::size_t chunk() const { return scratch_.rows; }
  StateMemory& state_memory() const { return stages_->state(); }
  Sequence new_sequence() const { return {state_memory(), model_.state, budget_}; }

  // Throws if a token is outside the vocabulary. `position` is the first one's, for the message.
  void check_tokens(std::span<const Token> tokens, std::size_t position) const;

  // Runs one forward pass. Invalid tokens, or too many, are refused before any sequence changes.
  void forward(std::span<const Span> batch);

  // The most batches that may be in flight at once, each with different sequences.
  std::size_t depth() const { return in_flight_batches_.size(); }
  std::size_t in_flight() const { return started_ - ended_; }
  // Starts a forward pass, so that other pipeline stages can do their part. The batch must stay valid until
  // it is finished.
  void start(std::span<const Span> batch);
  // Completes the oldest forward pass in flight. start() and then finish() is the same as forward().
  void finish();
  // Abandons all batches in flight. Their sequences are no longer intact.
  void abandon();

  // Runs a span of any length, one chunk at a time. Progress is reported in tokens.
  void feed(const Span& span, const Progress& progress = {});

  // Drafts tokens with the MTP head, for at most chunk() sequences sorted by descending count. It changes
  // nothing that the sequences' logits depend on.
  void propose(std::span<const MtpProposal> batch);

 private:
  struct LogitRow {
    std::size_t span;
    std::size_t token;  // the index within the span
  };

  struct Outcome {
    std::size_t kept = 0;  // how many of the span's tokens are kept
    std::optional<std::size_t> bad_token = {};
  };

  // A batch that has been started. Its vectors are reused, so that decoding allocates nothing.
  struct InFlightBatch {
    std::span<const Span> batch;
    std::vector<Token> tokens;
    std::vector<Position> positions;
    std::vector<Position> group_positions;
    std::vector<const float*> image_rows;
    std::vector<SpanState> states;
  };

  void check(const Span& span) const;
  void gather(InFlightBatch& flight) const;
  void begin(InFlightBatch& flight) const;
  // Lists the positions and the images' rows of the flight's states, whose images are those of `owners`.
  template <class Owners>
  void place(const Owners& owners, InFlightBatch& flight) const;
  Batch batch_of(const InFlightBatch& flight, Spans spans) const;
  void list_wanted(const InFlightBatch& flight);
  // Applies the LM head to a few rows of `hidden` at a time, and calls take(first row, those rows' logits).
  template <class Take>
  void project(Tensor hidden, const Matrix* head, const Take& take);
  // Waits for the backend. If that is a GPU's, and there is a temperature for each row, returns each row's
  // largest logits.
  std::span<const TopLogits> wait_for_logits(Tensor logits, std::span<const float> temperatures);
  // Requires that the backend has been waited for.
  void note_non_finite(const InFlightBatch& flight);
  // Sends logits to the spans' sinks, and verifies draft tokens. `hidden` has a row for each of `owners_`.
  void deliver(const InFlightBatch& flight, Tensor hidden);
  void deliver_row(const InFlightBatch& flight, LogitRow owner, Tensor logits, const TopLogits& top);
  void commit(const InFlightBatch& flight);

  const Model& model_;
  Backend& backend_;
  std::unique_ptr<Stages> local_stages_;
  Stages* stages_;
  MemoryBudget budget_;
  Buffer memory_;
  Tensor scratch_;
  Tensor lm_head_out_;
  Tensor record_;
  std::vector<float> staged_logits_;              // one row, if the backend's memory is not the host's
  std::vector<InFlightBatch> in_flight_batches_;  // a ring buffer
  std::size_t started_ = 0;
  std::size_t ended_ = 0;
  InFlightBatch mtp_batch_;
  // The members below describe the batch that is being finished.
  std::vector<std::size_t> wanted_rows_;
  std::vector<LogitRow> owners_;
  std::vector<float> temperatures_;  // of the rows that the LM head has just computed
  std::vector<std::size_t> non_finite_rows_;
  std::vector<Outcome> outcomes_;
  std::vector<SpanState> replays_;
};

}  // namespace sluice
