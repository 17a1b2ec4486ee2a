// Carries calls from the server's process to the worker that holds their model, each on a channel of its own.
#pragma once

#include "server/channel.h"
#include "server/models.h"

namespace sluice::server {

// Has the worker answer the call, whose body has been read. Throws as Models::answer() does.
Report forward_call(Channel& worker, const ModelCall& call, std::string_view body);
// Returns the worker's metrics, or none if it does not answer.
std::string fetch_metrics(Channel& worker);

// The worker's side of both. It returns once the server has finished the channel and all calls have ended.
void answer_calls(Channel& server, Models& model);

}  // namespace sluice::server
