#pragma once

#include <sys/types.h>

#include "server/channel.h"

namespace sluice::server {

// Starts worker processes. A process with threads cannot safely fork, so a helper that has none does that.
// Workers ignore SIGINT and SIGTERM, and must end when their channel does.
class Spawner {
 public:
  // A worker runs `work` on a copy of the memory as it is now. Call this before the process has threads.
  explicit Spawner(const std::function<void(Channel&)>& work);
  Spawner(const Spawner&) = delete;
  Spawner& operator=(const Spawner&) = delete;
  // Waits until all workers have ended.
  ~Spawner();

  // Returns the channel to a new worker. It ends only when the worker has, and so has freed its memory.
  std::unique_ptr<Channel> spawn() { return channel_->connect(); }
  bool is_alive() const { return !channel_->has_peer_finished(); }

 private:
  std::unique_ptr<Channel> channel_;
  pid_t helper_;
};

}  // namespace sluice::server
