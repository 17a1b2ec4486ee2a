#pragma once

#include <chrono>
#include <vector>

#include "base/file.h"

namespace sluice::server {

// One end of a connection between two of the server's processes, which carries lists of strings. SIGPIPE must
// be ignored. Sending to a peer that is gone does nothing.
class Channel {
 public:
  using Message = std::vector<std::string>;

  // Creates the two ends of a connection.
  static std::pair<std::unique_ptr<Channel>, std::unique_ptr<Channel>> create();

  explicit Channel(int socket) : socket_(socket) {}

  void send(std::span<const std::string_view> message);
  void send(std::initializer_list<std::string_view> message) {
    send(std::span(message.begin(), message.size()));
  }
  // Waits for the next message. Returns an empty one at the end of the connection.
  Message receive();
  // Waits until receive() has something to read, and returns false if the time is up first.
  bool await(std::chrono::milliseconds timeout) const;

  // Creates a connection, whose other end the peer gets from accept(). Any thread may call this.
  std::unique_ptr<Channel> connect();
  // Waits for the peer's next connection. Returns null at the end of this one.
  std::unique_ptr<Channel> accept();

  // Ends the connection in this direction only.
  void finish();
  bool has_peer_finished() const;

 private:
  void write_all(std::string_view bytes);
  bool read_all(void* bytes, std::size_t size);

  Descriptor socket_;
};

}  // namespace sluice::server
