// Three files with flock(2) locks, which the system releases when their holders die, tie the processes
// together:
// - STEM.start is locked by the process that is looking for the server or starting it.
// - STEM.url is locked by the server for its whole life, and has its address.
// - STEM.users has a shared lock for each command that uses the server. The server ends when it can take the
//   exclusive lock, and holds that until it has freed its memory.
#include "cli/background_server.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "cli/serve.h"

namespace sluice::cli {
namespace {

Path with_suffix(Path stem, const char* suffix) { return stem += suffix; }

int open_or_create(const Path& stem, const char* suffix, int flags = 0) {
  const Path path = with_suffix(stem, suffix);
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
  if (descriptor < 0) fail("{}: cannot create: {}", path.string(), last_system_error());
  return descriptor;
}

// Returns false if `kind` has LOCK_NB and another process holds the lock.
bool lock(const Descriptor& file, int kind) {
  if (flock(file.get(), kind) == 0) return true;
  if (errno != EWOULDBLOCK) fail("cannot lock a file in the cache folder: {}", last_system_error());
  return false;
}

bool is_running(const Path& stem) {
  return !lock(Descriptor(open_or_create(stem, ".url")), LOCK_SH | LOCK_NB);
}

// Until the server is ready it uses the terminal, which shows its progress and errors, and Ctrl-C stops it.
void leave_terminal(const Path& stem) {
  const Descriptor log(open_or_create(stem, ".log", O_TRUNC | O_APPEND));
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  setsid();
  dup2(nothing.get(), STDIN_FILENO);
  dup2(nothing.get(), STDOUT_FILENO);
  dup2(log.get(), STDERR_FILENO);
}

[[noreturn]] void be_server(const Path& stem, const ServeOptions& options) {
  int status = EXIT_SUCCESS;
  try {
    const Descriptor users(open_or_create(stem, ".users"));
    const Descriptor address(open_or_create(stem, ".url"));
    lock(address, LOCK_EX);
    const auto on_ready = [&](const std::string& url) {
      fmt::print(stderr, "The server's log is {}.\n", with_suffix(stem, ".log").string());
      leave_terminal(stem);
      const std::string line = url + "\n";
      if (write(address.get(), line.data(), line.size()) != std::ssize(line))
        fail("cannot write the server's address: {}", last_system_error());
    };
    serve_one(choose_models(options).front(), options,
              {.on_ready = on_ready, .is_done = [&] { return lock(users, LOCK_EX | LOCK_NB); }});
  } catch (const std::exception& error) {
    fmt::print(stderr, "sluice: error: {}\n", printable(error.what()));
    status = EXIT_FAILURE;
  }
  _exit(status);
}

}  // namespace

std::optional<std::string> background_server_url(const Path& stem) {
  if (!is_running(stem)) return std::nullopt;
  const std::string line = read_text_file(with_suffix(stem, ".url"));
  if (!line.ends_with('\n')) return std::nullopt;
  return line.substr(0, line.size() - 1);
}

BackgroundServer::BackgroundServer(const Path& stem, const ServeOptions& options)
    : share_(open_or_create(stem, ".users")) {
  const Descriptor start(open_or_create(stem, ".start"));
  if (!lock(start, LOCK_EX | LOCK_NB)) {
    std::fputs("Waiting for the server that another command is starting.\n", stderr);
    lock(start, LOCK_EX);
  }
  lock(share_, LOCK_SH);
  constexpr std::chrono::milliseconds kPollInterval(20);
  std::optional<std::string> url;
  // A server may still be loading for a command that has been killed.
  while (is_running(stem) && !(url = background_server_url(stem))) std::this_thread::sleep_for(kPollInterval);
  if (!url) {
    std::filesystem::remove(with_suffix(stem, ".url"));
    const pid_t server = fork();
    if (server < 0) fail("cannot start a server: {}", last_system_error());
    if (server == 0) {
      close(start.get());
      close(share_.get());
      be_server(stem, options);
    }
    while (!(url = background_server_url(stem))) {
      if (waitpid(server, nullptr, WNOHANG) != 0) fail("the server did not start");
      std::this_thread::sleep_for(kPollInterval);
    }
  }
  url_ = *url;
}

}  // namespace sluice::cli
