#pragma once

#include <deque>

#include "cluster/placed_model.h"
#include "engine/scheduler.h"

namespace sluice::test {

using Tokens = std::vector<Token>;

// Of the 261 tokens, with none below 10. The same seed starts the same way.
Tokens random_tokens(std::size_t count, unsigned seed);
Tokens joined(Tokens first, std::span<const Token> second);
Tokens first_of(const Tokens& tokens, std::size_t count);

// A request, and all that came of it.
struct Exchange {
  RequestId id = 0;
  Request request;
  Logits logits = {};
  Reply reply = {};
  std::size_t endings = 0;

  Tokens tokens() const { return joined(request.prompt, reply.tokens); }
};

// A scheduler on a tiny model, whose clock ticks once each time it is read.
class ServingRig {
 public:
  struct Setup {
    Path model = model_path("kimi-mlx");
    std::size_t chunk = 100;
    // The budget holds this many sequences of this many tokens; or any number.
    std::size_t room_for = 0;
    std::size_t of_tokens = 0;
    EngineOptions options = {};
    Path draft_model = {};
    CpuOptions cpu = {.threads = 1};
    Placing placing = {};
    // If set, that budget is for running sequences, and this many times as much may be swapped out.
    std::size_t swapped = 0;
  };

  explicit ServingRig(const Setup& setup);

  // As a new process would.
  void restart();

  Exchange& submit(Request request);
  Exchange& submit(const Tokens& prompt, std::size_t max_tokens = 5);
  void finish();
  Exchange& answer(Request request);
  Exchange& answer(const Tokens& prompt, std::size_t max_tokens = 5);

  // Holds if its logits and tokens are those of one cold pass on a model that has no cache and no drafts.
  testing::AssertionResult is_as_if_alone(const Exchange& exchange);

  Scheduler& scheduler() { return *scheduler_; }
  const MemoryBudget& budget() const { return runner_.budget(); }
  // Takes effect at a restart.
  EngineOptions& options() { return options_; }

 private:
  PlacedModel cold_;
  Runner cold_runner_;
  PlacedModel served_;
  Runner runner_;
  std::optional<TinyModel> draft_;
  std::optional<Runner> draft_runner_;
  EngineOptions options_;
  std::deque<Exchange> exchanges_;
  std::unique_ptr<Scheduler> scheduler_;
};

}  // namespace sluice::test
