#pragma once

#include <condition_variable>
#include <map>

#include "base/system.h"
#include "engine/token_source.h"
#include "session/served_model.h"

namespace sluice::session {

// The texts to embed, or the pairs to score, as tokens.
struct PoolingParams {
  std::vector<std::vector<Token>> prompts;
  std::size_t dimensions = 0;  // of an embedding, which is cut to these before it is normalized
  std::string cache_salt = {};
};

struct Pooled {
  std::vector<std::vector<float>> values;  // for each prompt, its embedding of unit length, or its one score
  std::size_t tokens = 0;
  double seconds = 0;
};

// Runs the prompts of one request for embeddings or scores. Only a batch of them is in the engine at a time,
// so that other requests get their turn. Destroying the object cancels the request.
class PooledRequest {
 public:
  static constexpr std::size_t kMaxInEngine = 32;

  // The model and the source must outlive this object.
  PooledRequest(PoolingParams params, const ServedModel& model, TokenSource& source);
  PooledRequest(const PooledRequest&) = delete;
  PooledRequest& operator=(const PooledRequest&) = delete;
  ~PooledRequest() { cancel(); }

  // Waits until the request is over or the time is up, and returns whether it is over.
  bool await(std::chrono::milliseconds timeout);
  // Cancels the request, and waits until the engine has released it. Any thread may call this.
  void cancel();
  // Returns the result of a request that is over. Throws if it has failed or was cancelled. Call it once.
  Pooled finish();

 private:
  // These two require the mutex.
  void submit_more();
  void stop(std::exception_ptr error);

  Request request_for(std::size_t index);
  void end(std::size_t index, const Reply& reply, std::span<const double> sums);

  PoolingParams params_;
  const Pooling& pooling_;
  TokenSource& source_;
  Stopwatch clock_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t submitted_ = 0;
  std::map<std::size_t, RequestId> in_engine_;  // by prompt
  std::exception_ptr error_;
  Pooled result_;
};

}  // namespace sluice::session
