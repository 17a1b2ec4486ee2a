#pragma once

#include <sys/types.h>

#include <list>
#include <mutex>

#include "base/system.h"
#include "server/channel.h"
#include "server/models.h"

namespace sluice::server {

struct PoolModel {
  ModelCard card;
  std::uint64_t bytes = 0;  // the memory limit of its worker
  bool uses_gpu = false;
  bool shares_gpu = false;  // whether it has a limit on the GPU, so that another such model may be beside it
  double keep_alive = 0;    // how many seconds it stays loaded while idle
  // Starts its worker, which sends "ready" with its process id, its context and its bytes on the GPU, and
  // then answers calls.
  std::function<std::unique_ptr<Channel>()> start = {};
};

// Loads models when requests need them, and unloads them when they are idle or their memory is needed.
// Requests that wait for memory get it in the order of their arrival. This class is thread-safe.
class ModelPool {
  struct Slot;

 public:
  // One request's claim on a model, which stays loaded from when the claim is granted until it is destroyed.
  class Claim {
   public:
    // `keep_alive` replaces the model's own until its next request. Throws if too many wait for the model.
    Claim(ModelPool& pool, std::size_t model, std::optional<double> keep_alive);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Returns the model's worker, or null if the claim is still waiting. Throws if the model has failed to
    // load.
    Channel* poll();

   private:
    friend ModelPool;

    ModelPool& pool_;
    Slot& slot_;
    std::shared_ptr<Channel> worker_;
    bool has_failed_ = false;
  };

  // Each model must fit in `room` bytes on its own.
  ModelPool(std::vector<PoolModel> models, std::uint64_t room, std::size_t max_waiting);
  ModelPool(const ModelPool&) = delete;
  ModelPool& operator=(const ModelPool&) = delete;
  // Unloads all models, and waits for that. No claim may be left.
  ~ModelPool();

  std::vector<ModelCard> cards();
  // Unloads a model once its requests have ended.
  void expire(std::size_t model);
  // Does what has become due. Call it several times a second.
  void tick();

  struct Status {
    std::string name;
    std::shared_ptr<Channel> worker;  // null unless the model is ready
    std::uint64_t loads;
  };
  std::vector<Status> statuses();

 private:
  enum class State { kUnloaded, kLoading, kReady, kUnloading };
  struct Slot {
    PoolModel model;
    State state = State::kUnloaded;
    std::shared_ptr<Channel> worker = {};
    pid_t process = 0;
    std::size_t users = 0;     // the granted claims
    bool is_victim = false;    // a victim takes no new requests, so that it becomes idle
    Stopwatch since_use = {};  // or since it began to unload
    double keep_alive = 0;
    std::uint64_t loads = 0;
  };

  // The members below require the mutex.
  void advance();
  void hear_from(Slot& slot);
  std::vector<Claim*> waiting_for(const Slot& slot) const;
  static void grant(Claim& claim);
  bool fit(std::span<Slot* const> slots) const;
  // Returns the models that must leave to make room for `wanted`. Busy and recently used ones stay if they
  // can.
  std::vector<Slot*> victims_for(Slot& wanted);
  // Starts loading the model, or fails its claims if that cannot be done. Returns false if it lacks room.
  bool try_load(Slot& wanted);
  static void unload_if_idle(Slot& slot);

  std::mutex mutex_;
  std::vector<Slot> slots_;
  std::uint64_t room_;
  std::size_t max_waiting_;
  std::list<Claim*> claims_;  // in the order of their arrival
};

}  // namespace sluice::server
