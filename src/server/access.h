// Access control for the server. Each check throws a RequestError to refuse a request.
#pragma once

#include "server/http.h"

namespace sluice::server {

// Keeps web pages from using the server: cross-origin requests are refused by their Origin header, and DNS
// rebinding by the Host header. Adds the CORS headers for an allowed origin.
void check_origin(HttpExchange& exchange, const Options& options);

// Checks the API key and returns it. The result is empty if the server requires no key.
std::string_view check_key(const HttpExchange& exchange, const Options& options);

}  // namespace sluice::server
