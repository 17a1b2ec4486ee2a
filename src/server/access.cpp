#include "server/access.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "base/unicode.h"
#include "session/request_error.h"

namespace sluice::server {

using session::RequestError;

namespace {

bool is_listed(std::string_view name, const std::vector<std::string>& allowed) {
  return std::ranges::any_of(allowed, [&](const std::string& each) {
    return each == "*" || ascii_lower(each) == name || ascii_lower(each) == std::string(name) + '/';
  });
}

// Whoever controls a DNS name can point it at this machine. That is not possible with an IP address or
// localhost.
bool is_trusted_host(const std::string& host, const Options& options) {
  const bool is_v6 = host.starts_with('[');
  const std::string name = is_v6 ? host.substr(1, host.find(']') - 1) : host.substr(0, host.find(':'));
  in6_addr address{};
  return inet_pton(is_v6 ? AF_INET6 : AF_INET, name.c_str(), &address) == 1 || name == "localhost" ||
         name == ascii_lower(options.host) || is_listed(name, options.allowed_hosts);
}

// Compares in constant time, so that timing does not reveal how much of the key was right.
bool is_key(std::string_view given, std::string_view key) {
  return given.size() == key.size() && CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0;
}

}  // namespace

void check_origin(HttpExchange& exchange, const Options& options) {
  const std::string host = ascii_lower(exchange.header("Host").value_or("localhost"));
  // With API keys the host need not be checked, since no web page knows a key.
  if (options.api_keys.empty() && !is_trusted_host(host, options))
    throw RequestError(403, "host_not_allowed",
                       fmt::format("the host '{}' is not allowed; see --allow-host", host));
  const std::optional<std::string_view> given = exchange.header("Origin");
  if (!given) return;
  const std::string origin = ascii_lower(*given);
  if (origin == "http://" + host || origin == "https://" + host) return;
  if (!is_listed(origin, options.allowed_origins))
    throw RequestError(403, "origin_not_allowed",
                       fmt::format("the origin '{}' is not allowed; see --allow-origin", origin));
  exchange.add_header("Access-Control-Allow-Origin", *given);
  exchange.add_header("Vary", "Origin");
  if (exchange.method() != "OPTIONS") return;
  exchange.add_header("Access-Control-Allow-Methods", "GET, POST");
  exchange.add_header("Access-Control-Allow-Headers",
                      exchange.header("Access-Control-Request-Headers").value_or(""));
  exchange.add_header("Access-Control-Max-Age", "600");
}

std::string_view check_key(const HttpExchange& exchange, const Options& options) {
  if (options.api_keys.empty()) return "";
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view credentials = exchange.header("Authorization").value_or("");
  const std::string_view bearer =
      ascii_lower(credentials).starts_with(kScheme) ? credentials.substr(kScheme.size()) : "";
  for (const std::string& key : options.api_keys) {
    if (is_key(exchange.header("X-Api-Key").value_or(""), key) || is_key(bearer, key)) return key;
  }
  throw RequestError(401, "invalid_api_key", "the API key is missing or wrong");
}

}  // namespace sluice::server
