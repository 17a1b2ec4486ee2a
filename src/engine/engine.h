#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "engine/counters.h"
#include "engine/options.h"
#include "engine/request.h"

namespace sluice {

class Scheduler;

// A Scheduler on a thread of its own. Any thread may call it, a request's callbacks too, except for
// generate(). The runner must outlive it, and is not to be used meanwhile.
class Engine {
 public:
  explicit Engine(Runner& runner, const EngineOptions& options = {});
  // Cancels what is left, and finishes the writes to disk.
  ~Engine();

  // Throws at once if the request is malformed or can never fit. Otherwise its on_end() will be called.
  RequestId submit(Request request);
  // Takes effect before the next pass. A request that has ended is left alone.
  void cancel(RequestId id);
  // Prefills, while nothing else runs, tokens that a later prompt is expected to start with. Ignores those
  // that submit() would refuse.
  void expect(std::vector<Token> tokens);
  // Waits for the reply, in place of on_end(). Throws if the request fails.
  Reply generate(Request request);

  // As of the last pass, except that the disk's are current.
  Counters counters() const;

 private:
  void serve();

  std::unique_ptr<Scheduler> scheduler_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::pair<RequestId, Request>> arrivals_;
  std::vector<RequestId> cancellations_;
  RequestId last_id_ = 0;
  bool stopping_ = false;
  Counters counters_;
  std::thread thread_;
};

}  // namespace sluice
