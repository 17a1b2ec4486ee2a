#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace sluice::server {

struct Options {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;  // 0 picks any free port
  std::vector<std::string> api_keys;
  std::vector<std::string> allowed_origins;
  std::vector<std::string> allowed_hosts;

  std::uint64_t max_body = std::uint64_t{32} << 20;
  std::uint64_t request_memory = UINT64_MAX;  // for all requests and replies together
  std::uint64_t stored_responses = 0;         // bytes, which the API keys share equally
  std::size_t max_connections = 256;
  std::size_t max_queue = 128;  // the most replies that may be running or waiting
  // The times below are in seconds.
  double timeout = 30;  // for a peer to send a header or a body, or to accept what it is sent
  // The longest silence on a stream before a keep-alive event is sent.
  double heartbeat = 5;
  // How long shutdown waits for requests in progress.
  double drain = 30;
};

}  // namespace sluice::server
