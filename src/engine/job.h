#pragma once

#include "engine/cache/prefix_cache.h"
#include "engine/pass_plan.h"
#include "engine/speculative/drafter.h"

namespace sluice {

// A request inside the scheduler. It may be preempted: its state is then dropped, and later rebuilt from its
// tokens. State that a caller owns goes back to the caller instead.
class Job {
 public:
  // The most tokens that a sequence can hold, and the finish reason of a reply that reaches them.
  struct Limit {
    std::size_t tokens = 0;
    Reply::End end = Reply::End::kContextFull;
  };

  Job(RequestId id, Request request, Limit limit, const EngineOptions& options, double now);

  RequestId id() const { return id_; }
  bool is_idle_prefill() const { return request_.when_idle; }
  // The prompt, then the reply so far.
  std::span<const Token> tokens() const { return tokens_; }
  // How many tokens may come from the prefix cache: all but those whose logits are needed.
  std::size_t reusable() const { return tokens_.size() - (request_.max_tokens == 0 ? request_.outputs : 1); }
  SaltedTokens salted_tokens() const {
    return {request_.cache_salt, request_.images.empty() ? tokens_ : keys_, image_keys_};
  }
  bool uses_cache() const {
    return request_.uses_cache && !request_.on_prompt_token && request_.state == nullptr;
  }
  // Whether the state is worth a snapshot when the job gives it up. Requires has_state().
  bool leaves_snapshot() const {
    return uses_cache() && (request_.may_be_continued || !has_ended_ || position() < prompt_size_);
  }
  // Takes the sequence out of Request::state, if there is one.
  std::optional<Sequence> take_callers_sequence();
  // The length of the prefix that both jobs have in common, or 0 if they may not share state.
  std::size_t shared_with(const Job& other) const;
  std::span<const PromptImage> images() const { return request_.images; }
  const Reply& reply() const { return reply_; }
  SnapshotPlan& plan() { return plan_; }
  DraftState& draft_state() { return draft_state_; }
  // The job that is prefilling a prefix of this one, and the position at which it will leave a snapshot.
  struct Awaited {
    RequestId leader = 0;
    std::size_t position = 0;
  };
  Awaited& awaited() { return awaited_; }

  bool has_started() const { return has_started_; }
  bool has_state() const { return resumed_ != nullptr; }
  // Gives the job its state. It cannot join a batch until start().
  void resume(PrefixCache::Resumed resumed, double now);
  bool is_reading_disk() const { return has_state() && resumed_->reading; }
  // Makes the job ready to join batches. Reused tokens are reported only for the first start, not after a
  // preemption.
  void start();
  // Drops the job's state, or returns it to the caller who owns it.
  void suspend();

  // The accessors below require has_state().
  PrefixCache::Resumed& resumed() { return *resumed_; }
  State& state() { return resumed_->state; }
  const State& state() const { return resumed_->state; }
  std::size_t position() const { return state().main.position(); }
  std::size_t uncomputed_tokens() const { return tokens_.size() - position(); }
  // The first image that the state does not cover in full, or null. Only this one keeps its embeddings.
  PromptImage* next_image();
  // The uncomputed tokens before the first image that lacks its embeddings.
  std::size_t ready_tokens() const;
  bool is_decoding() const { return position() >= reusable() && uncomputed_tokens() == 1; }
  // Whether the job has generated a token, and needs only decode steps from here on.
  bool is_generating() const {
    return has_state() && !reply_.tokens.empty() && !is_reading_disk() && is_decoding();
  }
  // The most draft tokens that could still become part of the reply.
  std::size_t max_drafts() const;

  // Returns the job's span of a batch: `count` uncomputed tokens, followed by its draft tokens if it is
  // decoding.
  Span begin_pass(std::size_t count);
  // What one forward pass did for the job.
  struct Progress {
    std::size_t from = 0;  // the position before the pass
    bool was_prefill = false;
    std::span<const Token> generated;
    std::size_t accepted = 0;
    std::size_t rejected = 0;
  };
  Progress end_pass(double now);
  // True from begin_pass() until end_pass() or the loss of the state. Meanwhile the state must not be
  // touched.
  bool is_in_pass() const { return is_in_pass_; }

  bool has_ended() const { return has_ended_; }
  // Marks the job as ended. The first reason is kept, unless a failure follows.
  void end(Reply::End reason);
  void fail(std::string error, bool is_system_failure = false);
  // Passes the reply to the request's on_end().
  void finish(double now);

 private:
  void take(std::span<const float> logits);
  bool take_top(const TopLogits& top);
  void sample(std::span<const float> logits);
  void add_token(Token token, std::span<const float> logits);
  void report_progress();
  template <class Call>
  void call_back(const Call& call);

  RequestId id_;
  Request request_;
  Limit limit_;
  std::vector<Token> tokens_;
  std::size_t prompt_size_;
  // With images, salted_tokens() uses these: the tokens with each image's key for its placeholders, and the
  // images' digests.
  std::vector<Token> keys_;
  std::vector<ImageKey> image_keys_;
  Sampler sampler_;
  SnapshotPlan plan_;
  DraftState draft_state_;
  Awaited awaited_;
  std::unique_ptr<PrefixCache::Resumed> resumed_;
  Reply reply_;
  // The next position for on_prompt_token(), which skips the first.
  std::size_t reported_prompt_tokens_ = 1;
  std::size_t next_output_;  // the next position for on_output()
  std::size_t last_snapshot_in_reply_ = 0;
  bool is_queued_ = true;
  bool has_started_ = false;
  bool has_ended_ = false;
  double since_;  // the start of the time that is not yet added to the reply's timings

  // The members below describe the forward pass in progress.
  bool is_in_pass_ = false;
  std::vector<Token> fed_;
  std::size_t next_row_ = 0;  // the position whose logits come next
  std::size_t drafts_ = 0;
  std::size_t replied_before_ = 0;
  Progress progress_;
};

}  // namespace sluice
