// Boost.Beast is slow to compile, so only this file includes it.
#include "server/http.h"

#include <poll.h>

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <list>
#include <thread>

#include "base/log.h"
#include "base/os.h"
#include "base/system.h"
#include "session/request_error.h"

namespace sluice::server {

using session::RequestError;

namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr int kTickMilliseconds = 100;  // how soon a waiting thread notices that the server stops
constexpr std::uint32_t kLargestHeader = 32 << 10;
constexpr double kIdleTimeouts = 4;

// What all connections share.
struct Site {
  Options options;
  HttpServer::Handler handler;
  std::atomic<std::size_t> connections = 0;
  std::atomic<bool> is_closing = false;
  std::atomic<bool> is_overdue = false;
};

short poll_for(int descriptor, short events, int milliseconds) {
  pollfd wanted{descriptor, events, 0};
  return poll(&wanted, 1, milliseconds) > 0 ? wanted.revents : short{0};
}

// A blocking stream with a deadline.
class TimedSocket {
 public:
  TimedSocket(tcp::socket socket, const Site& site) : socket_(std::move(socket)), site_(site) {
    error_code ignored;
    socket_.non_blocking(true, ignored);
    socket_.set_option(tcp::no_delay(true), ignored);
  }

  void allow(double seconds) { deadline_ = clock_.seconds() + seconds; }

  bool await(short events, const std::atomic<bool>& gives_up) {
    while (poll_for(socket_.native_handle(), events, gives_up ? 0 : kTickMilliseconds) == 0) {
      if (gives_up || clock_.seconds() > deadline_) return false;
    }
    return true;
  }

  bool is_hung_up() { return os::has_peer_hung_up(socket_.native_handle()); }

  template <class Buffers>
  std::size_t read_some(const Buffers& buffers, error_code& error) {
    return transfer(POLLIN, error, [&] { return socket_.read_some(buffers, error); });
  }
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers, error_code& error) {
    return transfer(POLLOUT, error, [&] { return socket_.write_some(buffers, error); });
  }
  // Beast's stream concepts require these overloads, but it never calls them.
  template <class Buffers>
  std::size_t read_some(const Buffers& buffers);
  template <class Buffers>
  std::size_t write_some(const Buffers& buffers);

  // Closing with unread input would reset the connection, and the peer could lose the response.
  void linger() {
    error_code error;
    socket_.shutdown(tcp::socket::shutdown_send, error);
    allow(2);
    for (std::array<char, 16384> discarded; !error;) read_some(asio::buffer(discarded), error);
  }

 private:
  template <class Try>
  std::size_t transfer(short events, error_code& error, const Try& attempt) {
    while (clock_.seconds() <= deadline_) {
      const std::size_t bytes = attempt();
      if (error != asio::error::would_block) return bytes;
      if (!await(events, site_.is_overdue)) break;
    }
    error = asio::error::timed_out;
    return 0;
  }

  tcp::socket socket_;
  const Site& site_;
  Stopwatch clock_;
  double deadline_ = 0;
};

RequestError refusal_for(const error_code& error, const Options& options) {
  if (error == asio::error::timed_out)
    return {408, "request_timeout",
            fmt::format("the request took more than {} s to arrive; see --timeout", options.timeout)};
  if (error == http::error::header_limit)
    return {431, "header_too_large", fmt::format("the header is larger than {} bytes", kLargestHeader)};
  if (error == http::error::body_limit)
    return {413, "request_too_large",
            fmt::format("the body is larger than {} bytes; see --max-body", options.max_body)};
  return {400, "invalid_request", "malformed HTTP: " + error.message()};
}

class BeastExchange final : public HttpExchange {
 public:
  BeastExchange(TimedSocket& socket, boost::beast::flat_buffer& buffer, Site& site, bool is_over_limit)
      : socket_(socket), buffer_(buffer), site_(site), is_surplus_(is_over_limit) {
    parser_.header_limit(kLargestHeader);
    parser_.body_limit(UINT64_MAX);  // the real limit is set once the handler has seen who is asking
    socket_.allow(is_over_limit ? 1 : site.options.timeout);
    http::read_header(socket_, buffer_, parser_, error_);
  }

  bool has_request() const { return parser_.got_some(); }
  bool is_all_read() const { return !error_ && parser_.is_done(); }
  bool can_go_on() const { return response_.keep_alive() && !is_broken_; }

  std::string_view method() const override {
    return is_head() ? std::string_view("GET") : std::string_view(parser_.get().method_string());
  }

  std::string_view path() const override {
    const std::string_view target = parser_.get().target();
    return target.substr(0, target.find('?'));
  }

  std::optional<std::string_view> header(std::string_view name) const override {
    const auto found = parser_.get().find(name);
    if (found == parser_.get().end()) return std::nullopt;
    return std::string_view(found->value());
  }

  void check() const override {
    if (error_) throw refusal_for(error_, site_.options);
  }

  bool is_over_limit() const override { return is_surplus_; }

  std::string read_body(const MemoryCharge& charge) override {
    const std::uint64_t limit = site_.options.max_body;
    if (parser_.content_length().value_or(0) > limit)
      throw refusal_for(http::error::body_limit, site_.options);
    parser_.body_limit(limit);
    if (boost::beast::iequals(header("Expect").value_or(""), "100-continue"))
      write(asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")));
    socket_.allow(site_.options.timeout);
    std::string& body = parser_.get().body();
    while (!parser_.is_done()) {
      const std::size_t before = body.size();
      http::read_some(socket_, buffer_, parser_, error_);
      check();
      charge(body.size() - before);
    }
    return std::move(body);
  }

  void add_header(std::string_view name, std::string_view value) override { response_.set(name, value); }

  void respond(unsigned status, std::string_view type, std::string_view body) override {
    is_broken_ = is_broken_ || is_streaming_;  // a stream has begun, so the connection can only be closed
    if (status == 503) add_header("Retry-After", "1");
    if (!type.empty() && !is_broken_) response_.content_length(body.size());
    write_header(status, type);
    if (!is_head()) write(asio::buffer(body));
  }

  void begin_events(std::string_view type) override {
    is_streaming_ = true;
    response_.chunked(parser_.get().version() >= 11);
    response_.set("X-Accel-Buffering", "no");
    write_header(200, type);
  }

  void send_events(std::string_view events) override {
    if (events.empty()) return;
    if (response_.chunked()) return write(http::make_chunk(asio::buffer(events)));
    write(asio::buffer(events));
  }

  void end_events() override {
    if (response_.chunked()) write(http::make_chunk_last());
  }

  bool is_peer_gone() override { return is_broken_ = is_broken_ || socket_.is_hung_up(); }
  bool is_overdue() const override { return site_.is_overdue; }

 private:
  bool is_head() const { return parser_.get().method() == http::verb::head; }

  void write_header(unsigned status, std::string_view type) {
    response_.result(status);
    if (!type.empty()) response_.set(http::field::content_type, type);
    response_.keep_alive(is_all_read() && parser_.get().version() >= 11 && parser_.keep_alive() &&
                         !is_surplus_ && !site_.is_closing);
    http::response_serializer<http::empty_body> serializer(response_);
    error_code error;
    socket_.allow(site_.options.timeout);
    if (!is_broken_) http::write_header(socket_, serializer, error);
    is_broken_ = is_broken_ || error;
  }

  template <class Buffers>
  void write(const Buffers& buffers) {
    error_code error;
    socket_.allow(site_.options.timeout);
    if (!is_broken_) asio::write(socket_, buffers, error);
    is_broken_ = is_broken_ || error;
  }

  TimedSocket& socket_;
  boost::beast::flat_buffer& buffer_;
  Site& site_;
  bool is_surplus_;
  http::request_parser<http::string_body> parser_;
  error_code error_;  // the error of reading the request
  http::response<http::empty_body> response_;
  bool is_streaming_ = false;
  bool is_broken_ = false;
};

void converse(TimedSocket& socket, Site& site, bool is_over_limit) {
  boost::beast::flat_buffer buffer(4 * kLargestHeader);
  buffer.reserve(kLargestHeader);
  for (double timeout = is_over_limit ? 1 : site.options.timeout;;
       timeout = kIdleTimeouts * site.options.timeout) {
    socket.allow(timeout);
    if (buffer.size() == 0 && !socket.await(POLLIN, site.is_closing)) return;
    BeastExchange exchange(socket, buffer, site, is_over_limit);
    if (!exchange.has_request()) return;
    site.handler(exchange);
    if (!exchange.is_all_read()) return socket.linger();
    if (!exchange.can_go_on()) return;
  }
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const Options& options, Handler handler) : site{options, std::move(handler)} {
    try {
      endpoint =
          tcp::resolver(context_).resolve(options.host, std::to_string(options.port)).begin()->endpoint();
      acceptor_ = tcp::acceptor(context_, endpoint);
      acceptor_.non_blocking(true);
      endpoint = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on {} port {}: {}", options.host, options.port, error.code().message());
    }
    thread_ = std::thread([this] { listen(); });
  }

  ~Listener() {
    site.is_closing = site.is_overdue = true;
    thread_.join();
    for (Connection& connection : connections_) connection.thread.join();
  }

  Site site;
  tcp::endpoint endpoint;

 private:
  struct Connection {
    std::thread thread;
    std::atomic<bool> has_ended = false;
  };

  void listen() {
    error_code error;
    while (!site.is_closing) {
      poll_for(acceptor_.native_handle(), POLLIN, kTickMilliseconds);
      connections_.remove_if([](Connection& connection) {
        if (connection.has_ended) connection.thread.join();
        return !connection.thread.joinable();
      });
      tcp::socket socket = acceptor_.accept(error);
      if (!error) admit(std::move(socket));
      // The process is out of descriptors, or the like.
      if (error && error != asio::error::would_block) poll_for(-1, 0, kTickMilliseconds);
    }
    acceptor_.close(error);
  }

  // A connection over the limit gets an error response, unless there are very many.
  void admit(tcp::socket socket) {
    constexpr std::size_t kMaxSurplus = 256;
    if (connections_.size() >= site.options.max_connections + kMaxSurplus) return;
    const bool is_over_limit = site.connections >= site.options.max_connections;
    if (!is_over_limit) ++site.connections;
    Connection& connection = connections_.emplace_back();
    try {
      connection.thread = std::thread([this, &connection, is_over_limit, own = std::move(socket)]() mutable {
        try {
          TimedSocket timed(std::move(own), site);
          converse(timed, site, is_over_limit);
        } catch (const std::exception& error) {
          warn(fmt::format("a connection was dropped: {}", error.what()));
        }
        if (!is_over_limit) --site.connections;
        connection.has_ended = true;
      });
    } catch (const std::system_error&) {  // no thread could be started
      if (!is_over_limit) --site.connections;
      connections_.pop_back();
    }
  }

  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  std::list<Connection> connections_;
  std::thread thread_;
};

HttpServer::HttpServer(const Options& options, Handler handler)
    : listener_(std::make_unique<Listener>(options, std::move(handler))) {}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const asio::ip::address address = listener_->endpoint.address();
  const std::string host = address.is_v6() ? '[' + address.to_string() + ']' : address.to_string();
  return fmt::format("http://{}:{}", host, listener_->endpoint.port());
}

bool HttpServer::is_loopback() const { return listener_->endpoint.address().is_loopback(); }

std::size_t HttpServer::connections() const { return listener_->site.connections; }

void HttpServer::close() { listener_->site.is_closing = true; }

}  // namespace sluice::server
