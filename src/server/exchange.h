#pragma once

#include <string>
#include <string_view>

#include "base/memory.h"

namespace sluice::server {

// The outcome of a request, for the log and the metrics. It holds none of the request's text.
struct Report {
  static constexpr unsigned kClientLeft = 499;

  unsigned status = 200;
  std::string details = {};
};

// One request's body and its response. Writing to a peer that is gone, or too slow, does nothing.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Reads the body, and charges its memory as it arrives. Call it only once. Throws a RequestError.
  virtual std::string read_body(const MemoryCharge& charge) = 0;

  virtual void respond(unsigned status, std::string_view type, std::string_view body) = 0;
  // These three send a streamed response in place of respond().
  virtual void begin_events(std::string_view type) = 0;
  virtual void send_events(std::string_view events) = 0;
  virtual void end_events() = 0;

  virtual bool is_peer_gone() = 0;
  // Whether the server is shutting down, and will wait no longer for this exchange.
  virtual bool is_overdue() const = 0;
};

}  // namespace sluice::server
