#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <future>

#include "hub/fixture.h"

namespace {
std::atomic<int> flock_error = 0;
}  // namespace

// Replaces the C library's in this program, so that a test can have a file system without flock.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int flock(int descriptor, int operation) noexcept {
  if (flock_error == 0) return static_cast<int>(syscall(SYS_flock, descriptor, operation));
  errno = flock_error;
  return -1;
}

namespace sluice::test {
namespace {

class HubWithoutFlock : public HubTest {
 protected:
  HubWithoutFlock() { flock_error = ENOSYS; }
  ~HubWithoutFlock() override { flock_error = 0; }

  Path soft_lock_of(pid_t process, std::string_view host) const {
    return cache.write(".locks/models--owner--model/" + server.blob_name("model.safetensors") + ".lock.soft",
                       fmt::format("{}\n{}\n", process, host));
  }
  static std::string this_host() {
    utsname system{};
    uname(&system);
    return system.nodename;
  }
  static pid_t dead_process() {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
    return child;
  }
};

TEST_F(HubWithoutFlock, ConcurrentPullsFetchEachFileOnceAndLeaveNoSoftLock) {
  for (const int error : {ENOSYS, ENOLCK, EOPNOTSUPP}) {
    flock_error = error;
    std::filesystem::remove_all(root());
    auto other = std::async(std::launch::async, [&] { return pulled_weights(); });
    EXPECT_EQ(pulled_weights(), weights);
    EXPECT_EQ(other.get(), weights);
  }
  EXPECT_EQ(ranges().size(), 3U);
  for (const std::string& name : files_under(cache.path() / ".locks"))
    EXPECT_TRUE(name.ends_with(".lock")) << name;
}

TEST_F(HubWithoutFlock, WaitsForAHolderThatMayBeAlive) {
  for (const auto& [process, host] : {std::pair{getpid(), this_host()}, {dead_process(), "another-host"}}) {
    std::filesystem::remove_all(root());
    const Path lock = soft_lock_of(process, host);
    auto result = std::async(std::launch::async, [&] { return pulled_weights(); });
    EXPECT_EQ(result.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout) << host;
    std::filesystem::remove(lock);
    EXPECT_EQ(result.get(), weights);
  }
}

TEST_F(HubWithoutFlock, TakesOverFromAHolderThatHasDied) {
  const Path lock = soft_lock_of(dead_process(), this_host());
  EXPECT_EQ(pulled_weights(), weights);
  EXPECT_FALSE(exists(lock));
}

TEST_F(HubWithoutFlock, ReportsAnyOtherFailure) {
  flock_error = EIO;
  EXPECT_TRUE(pull_fails({"cannot lock", "Input/output error"}));
}

}  // namespace
}  // namespace sluice::test
