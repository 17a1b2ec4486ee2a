// Who may use the server. Both throw a Refusal.
#pragma once

#include "server/http.h"

namespace sluice::server {

// Keeps web pages from driving it: directly, by their Origin, and through a name that they have pointed at
// this machine, by the Host. Adds the headers that an allowed origin needs.
void check_origin(Exchange& exchange, const Options& options);

void check_key(const Exchange& exchange, const Options& options);

}  // namespace sluice::server
