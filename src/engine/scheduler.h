#pragma once

#include "engine/image_encoder.h"
#include "engine/request_queues.h"
#include "engine/speculative/speculator.h"

namespace sluice {

// Continuous batching with chunked prefill. Results are batch-invariant: each request gets the logits that it
// would get alone and without the prefix cache. The scheduler is single-threaded, and a request's callbacks
// must not re-enter it; Engine adds the thread. The runner must outlive it.
class Scheduler {
 public:
  // The `draft_rows` that a Runner needs to get the full benefit of speculative decoding.
  static constexpr std::size_t kDraftRows = 2 * kMaxDrafts;

  // Throws if the runner's budget cannot hold a sequence.
  explicit Scheduler(Runner& runner, const EngineOptions& options = {});
  // Cancels the remaining requests, and finishes the writes to disk.
  ~Scheduler();

  // Throws if the request is malformed or can never fit. Any thread may call this.
  void check(const Request& request) const;
  std::size_t longest_prompt() const { return limit_.tokens; }
  // Each id must be greater than the previous one.
  void submit(RequestId id, Request request);
  // Ends the request before the next forward pass. What it has computed stays in the prefix cache.
  void cancel(RequestId id);
  // Ends all requests at once, or when their batches in flight finish.
  void cancel_all();

  bool has_work() const { return !queues_.running().empty() || !queues_.waiting().empty(); }
  // Starts as many batches as may be in flight, and finishes one.
  void step();

  PrefixCache& cache() { return cache_; }
  Counters counters() const;

 private:
  struct Slot {
    Job* job = nullptr;
    std::size_t tokens = 0;  // not counting draft tokens
  };

  struct InFlightBatch {
    std::vector<Slot> slots;
    std::vector<Span> batch;
    std::size_t rows = 0;
    bool only_decodes = true;
    bool has_generating_job = false;
    double start = 0;
  };

  void encode_images();
  std::size_t prefill_tokens(std::size_t streams) const;
  bool choose(std::vector<Slot>& slots);
  void add_drafts(std::span<const Slot> slots);
  // Starts one batch. Returns false if nothing can start now.
  bool start_pass();
  void finish_pass();
  template <class Work>
  void guarded(const Work& work);
  void account(Job& job, double now);

  Runner& runner_;
  EngineOptions options_;
  Job::Limit limit_;
  Counters counters_;
  PrefixCache cache_;
  Speculator speculator_;
  RequestQueues queues_;
  ImageEncoder images_;
  // Encoding images and prefilling take turns, and encoding gets as long as the last prefill took.
  bool is_prefills_turn_ = false;
  double last_prefill_seconds_ = 0;
  double prefill_seconds_per_token_ = 0;
  DecodePacer pacer_;
  std::vector<InFlightBatch> in_flight_batches_;  // a ring buffer of Runner::depth() entries
  std::size_t oldest_ = 0;
  std::vector<PrefillShare> shares_;
  std::vector<DecodingSequence> streams_;
};

}  // namespace sluice
