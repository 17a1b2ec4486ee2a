#pragma once

#include <atomic>
#include <map>

#include "server/http.h"
#include "server/metrics.h"
#include "server/models.h"

namespace sluice::server {

// The HTTP API: access, the log, and the routes that need no loaded model. The server listens from
// construction, and answers 503 until open() is called.
class Server {
 public:
  // Throws if it cannot listen.
  explicit Server(Options options);

  const HttpServer& http() const { return http_; }
  // The models must outlive the server.
  void open(Models& models) { models_ = &models; }
  // Stops accepting requests, and waits for those in progress until Options::drain seconds have passed or
  // `is_urgent` holds. The destructor cancels the rest.
  void drain(const std::function<bool()>& is_urgent);

 private:
  struct Route;
  static std::optional<Route> find_route(std::string_view path);

  void handle(HttpExchange& exchange);
  Report dispatch(const std::optional<Route>& route, HttpExchange& exchange);
  Models& models() const;

  Report call_model(HttpExchange& exchange);
  Report list_models(HttpExchange& exchange);
  template <auto describe>
  Report describe_models(HttpExchange& exchange);
  Report show_model(HttpExchange& exchange);
  Report version(HttpExchange& exchange);
  Report health(HttpExchange& exchange);
  Report metrics(HttpExchange& exchange);
  Report page(HttpExchange& exchange);

  Options options_;
  RequestCounts requests_;
  std::map<std::string, session::MemoryResponseStore, std::less<>> stores_;  // by API key
  std::atomic<Models*> models_ = nullptr;
  HttpServer http_;  // declared last, since its threads use the other members
};

}  // namespace sluice::server
