#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "engine/options.h"
#include "engine/token_source.h"

namespace sluice {

class PrefixCache;
class Scheduler;

// Runs a Scheduler on a background thread. Any thread may call the engine. A request's callbacks may call it
// too, except for generate() and call(). The runner must outlive the engine, and nothing else may use it
// meanwhile.
class Engine final : public TokenSource {
 public:
  explicit Engine(Runner& runner, const EngineOptions& options = {});
  // Cancels the remaining requests, and finishes the writes to disk.
  ~Engine() override;

  RequestId submit(Request request) override;
  void cancel(RequestId id) override;
  void expect(std::vector<Token> tokens, std::string cache_salt, std::vector<PromptImage> images) override;
  Counters counters() const override;
  std::size_t longest_prompt() const override;

  // Submits the request and waits for its reply, which replaces on_end(). Throws if the request fails.
  Reply generate(Request request);
  // Runs `work` on the engine's thread between two forward passes, waits for it, and rethrows what it throws.
  // `work` may allocate, fork and free sequences. It may also use the runner, unless that spans several
  // ranks.
  void call(const std::function<void(PrefixCache&)>& work);

 private:
  void serve();

  std::unique_ptr<Scheduler> scheduler_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::pair<RequestId, Request>> arrivals_;
  std::vector<RequestId> cancellations_;
  std::vector<std::packaged_task<void()>> calls_;
  RequestId last_id_ = 0;
  bool stopping_ = false;
  Counters counters_;
  std::thread thread_;
};

}  // namespace sluice
