// A message is the number of its strings, their sizes, and their bytes. Both ends run the same program, so
// the format needs no version.
#include "server/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/os.h"
#include "session/request_error.h"

namespace sluice::server {
namespace {

// One byte with a descriptor attached, as sendmsg() and recvmsg() take it.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

template <class Call>
ssize_t uninterrupted(const Call& call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

std::pair<std::unique_ptr<Channel>, std::unique_ptr<Channel>> Channel::create() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
    throw session::SystemFailure("cannot connect to a model's process: " + last_system_error());
  return {std::make_unique<Channel>(ends[0]), std::make_unique<Channel>(ends[1])};
}

void Channel::write_all(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = uninterrupted([&] { return write(socket_.get(), bytes.data(), bytes.size()); });
    if (done < 0) return finish();  // the peer must not read on from the middle of a message
    bytes.remove_prefix(done);
  }
}

bool Channel::read_all(void* bytes, std::size_t size) {
  for (std::span rest(static_cast<char*>(bytes), size); !rest.empty();) {
    const ssize_t done = uninterrupted([&] { return read(socket_.get(), rest.data(), rest.size()); });
    if (done <= 0) return false;
    rest = rest.subspan(done);
  }
  return true;
}

void Channel::send(std::span<const std::string_view> message) {
  std::vector<std::size_t> sizes(1 + message.size(), message.size());
  std::ranges::transform(message, sizes.begin() + 1, [](std::string_view text) { return text.size(); });
  write_all({reinterpret_cast<const char*>(sizes.data()), sizes.size() * sizeof(std::size_t)});
  for (const std::string_view text : message) write_all(text);
}

Channel::Message Channel::receive() {
  std::size_t count = 0;
  if (!read_all(&count, sizeof(count))) return {};
  std::vector<std::size_t> sizes(count);
  if (!read_all(sizes.data(), count * sizeof(std::size_t))) return {};
  Message message(count);
  for (std::size_t i = 0; i < count; ++i) {
    message[i].resize(sizes[i]);
    if (!read_all(message[i].data(), sizes[i])) return {};
  }
  return message;
}

bool Channel::await(std::chrono::milliseconds timeout) const {
  pollfd wanted{socket_.get(), POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(timeout.count())) > 0;
}

// If the peer is gone, the new connection is at its end already.
std::unique_ptr<Channel> Channel::connect() {
  auto ends = create();
  const int descriptor = ends.second->socket_.get();
  DescriptorMessage message;
  auto* attached = reinterpret_cast<cmsghdr*>(message.control.data());
  attached->cmsg_level = SOL_SOCKET;
  attached->cmsg_type = SCM_RIGHTS;
  attached->cmsg_len = CMSG_LEN(sizeof(descriptor));
  std::memcpy(CMSG_DATA(attached), &descriptor, sizeof(descriptor));
  uninterrupted([&] { return sendmsg(socket_.get(), &message.header, 0); });
  return std::move(ends.first);
}

std::unique_ptr<Channel> Channel::accept() {
  DescriptorMessage message;
  if (uninterrupted([&] { return recvmsg(socket_.get(), &message.header, 0); }) <= 0) return nullptr;
  int descriptor = -1;  // none arrives if this process has too many
  if (const cmsghdr* attached = CMSG_FIRSTHDR(&message.header))
    std::memcpy(&descriptor, CMSG_DATA(attached), sizeof(descriptor));
  return std::make_unique<Channel>(descriptor);
}

void Channel::finish() { shutdown(socket_.get(), SHUT_WR); }

bool Channel::has_peer_finished() const { return os::has_peer_hung_up(socket_.get()); }

}  // namespace sluice::server
