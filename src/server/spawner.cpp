#include "server/spawner.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/error.h"
#include "base/log.h"

namespace sluice::server {
namespace {

void reap_workers(int flags) {
  int status = 0;
  for (pid_t worker = 0; (worker = waitpid(-1, &status, flags)) > 0;) {
    if (WIFSIGNALED(status))
      warn(fmt::format("process {} has ended: {}", worker, strsignal(WTERMSIG(status))));
  }
}

[[noreturn]] void be_worker(const std::function<void(Channel&)>& work, Channel& channel) {
  try {
    work(channel);
  } catch (const std::exception& error) {
    warn(error.what());
    _exit(EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}

[[noreturn]] void be_helper(const std::function<void(Channel&)>& work, std::unique_ptr<Channel> server) {
  // A terminal and systemd signal every process, but the server must let its replies end first.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, SIG_IGN);
  for (;; reap_workers(WNOHANG)) {
    if (!server->await(std::chrono::milliseconds(200))) continue;
    const std::unique_ptr<Channel> channel = server->accept();
    if (!channel) break;
    const pid_t worker = fork();
    if (worker < 0) warn("cannot start a process: " + last_system_error());
    if (worker != 0) continue;
    server.reset();
    be_worker(work, *channel);
  }
  reap_workers(0);
  _exit(EXIT_SUCCESS);
}

}  // namespace

Spawner::Spawner(const std::function<void(Channel&)>& work) {
  auto ends = Channel::create();
  helper_ = fork();
  if (helper_ < 0) fail("cannot start a process: {}", last_system_error());
  if (helper_ == 0) {
    ends.first.reset();
    be_helper(work, std::move(ends.second));
  }
  channel_ = std::move(ends.first);
}

Spawner::~Spawner() {
  channel_.reset();
  waitpid(helper_, nullptr, 0);
}

}  // namespace sluice::server
