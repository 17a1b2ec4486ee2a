#pragma once

#include <map>

#include "server/responder.h"

namespace sluice::server {

// The HTTP API and its routes. The server listens from construction, and answers 503 until open() is called.
class Server {
 public:
  // Throws if it cannot listen.
  Server(Options options, ServedModel model);

  const HttpServer& http() const { return http_; }
  // The source must outlive the server.
  void open(TokenSource& source) { source_ = &source; }
  // Stops accepting requests, and waits for those in progress until Options::drain seconds have passed or
  // `is_urgent` holds. The destructor cancels the rest.
  void drain(const std::function<bool()>& is_urgent);

 private:
  struct Route;
  static const Route* find_route(std::string_view path);

  void handle(Exchange& exchange);
  Report dispatch(const Route* route, Exchange& exchange);
  TokenSource& source() const;

  using Dialect = ParsedRequest (*)(const session::Body&, const ServedModel&);
  template <class Reader>
  ParsedRequest read_call(const Reader& read, Exchange& exchange, RequestMemory::Lease& lease);
  template <Dialect read>
  Report generate(Exchange& exchange);
  Report create_response(Exchange& exchange);
  Report count_tokens(Exchange& exchange);
  Report tokenize(Exchange& exchange);
  Report detokenize(Exchange& exchange);
  Report list_models(Exchange& exchange);
  Report health(Exchange& exchange);
  Report metrics(Exchange& exchange);
  Report page(Exchange& exchange);

  Options options_;
  ServedModel model_;
  Metrics metrics_;
  RequestMemory memory_;
  session::IgnoredLog ignored_;
  std::map<std::string, session::ResponseStore, std::less<>> stores_;  // by API key
  Responder responder_;
  std::atomic<TokenSource*> source_ = nullptr;
  std::int64_t started_;
  HttpServer http_;  // declared last, since its threads use the other members
};

}  // namespace sluice::server
