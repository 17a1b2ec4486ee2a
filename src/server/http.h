#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "server/exchange.h"
#include "server/options.h"

namespace sluice::server {

// An exchange over HTTP. At first only the request's header has been read.
class HttpExchange : public Exchange {
 public:
  // Returns "GET" for a HEAD request too.
  virtual std::string_view method() const = 0;
  // The request's path, without the query string.
  virtual std::string_view path() const = 0;
  virtual std::optional<std::string_view> header(std::string_view name) const = 0;
  // Throws a RequestError if the header was malformed or slow.
  virtual void check() const = 0;
  // Whether the connection exceeds the connection limit, and so is closed after this request.
  virtual bool is_over_limit() const = 0;

  virtual void add_header(std::string_view name, std::string_view value) = 0;
};

// HTTP/1.1, with a thread for each connection, so that a handler may block.
class HttpServer {
 public:
  using Handler = std::function<void(HttpExchange&)>;

  // Starts listening at once, and throws if it cannot.
  HttpServer(const Options& options, Handler handler);
  // Makes all exchanges overdue, and waits for their handlers.
  ~HttpServer();

  std::string url() const;
  bool is_loopback() const;
  std::size_t connections() const;
  // Stops accepting connections, and closes each open one as soon as it is idle.
  void close();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace sluice::server
