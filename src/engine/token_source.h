#pragma once

#include "engine/counters.h"
#include "engine/request.h"

namespace sluice {

// The engine's interface for front ends. Any thread may call it, and so may a request's callbacks.
class TokenSource {
 public:
  virtual ~TokenSource() = default;

  // Throws at once if the request is malformed or can never fit. Otherwise its on_end() will be called.
  virtual RequestId submit(Request request) = 0;
  // Cancels a request before the next forward pass. It does nothing if the request has ended.
  virtual void cancel(RequestId id) = 0;
  // Prefills, while nothing else runs, tokens that a later prompt is expected to start with. Ignores those
  // that submit() would refuse.
  virtual void expect(std::vector<Token> tokens, std::string cache_salt, std::vector<PromptImage> images) = 0;

  // The counters as of the last forward pass. Those of the disk tier are current.
  virtual Counters counters() const = 0;
  // The most prompt tokens that the model's context length and the memory limit allow.
  virtual std::size_t longest_prompt() const = 0;
};

}  // namespace sluice
