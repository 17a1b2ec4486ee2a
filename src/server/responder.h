#pragma once

#include <atomic>

#include "engine/token_source.h"
#include "server/exchange.h"
#include "server/metrics.h"
#include "server/options.h"
#include "session/dialects/dialect.h"
#include "session/prepared_request.h"

namespace sluice::server {

using session::ParsedRequest;
using session::RequestMemory;
using session::ServedModel;

// Generates the responses for every API dialect, each on its connection's thread.
class Responder {
 public:
  Responder(const Options& options, const ServedModel& model, ModelMetrics& metrics);

  // These throw only if nothing has been written to the client yet.
  Report respond(ParsedRequest call, RequestMemory::Lease& lease, TokenSource& source, Exchange& exchange);
  Report respond(session::ParsedPooling call, TokenSource& source, Exchange& exchange);

 private:
  class Admission;

  const Options& options_;
  const ServedModel& model_;
  ModelMetrics& metrics_;
  std::atomic<std::size_t> admitted_ = 0;
};

}  // namespace sluice::server
