#include "server/model_pool.h"

#include <csignal>
#include <thread>

#include "session/dialects/events.h"

namespace sluice::server {

ModelPool::Claim::Claim(ModelPool& pool, std::size_t model, std::optional<double> keep_alive)
    : pool_(pool), slot_(pool.slots_.at(model)) {
  const std::lock_guard lock(pool_.mutex_);
  if (pool_.waiting_for(slot_).size() >= pool_.max_waiting_) {
    throw session::RequestError::overloaded(
        fmt::format("{} requests wait for the model already; see --max-queue", pool_.max_waiting_));
  }
  slot_.keep_alive = keep_alive.value_or(slot_.model.keep_alive);
  pool_.claims_.push_back(this);
}

ModelPool::Claim::~Claim() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.claims_.remove(this);
  if (!worker_) return;
  --slot_.users;
  slot_.since_use = {};
}

Channel* ModelPool::Claim::poll() {
  const std::lock_guard lock(pool_.mutex_);
  pool_.advance();
  if (has_failed_) {
    throw session::RequestError(
        500, "model_failed",
        fmt::format("'{}' could not be loaded; the server's log says why", slot_.model.card.name));
  }
  return worker_.get();
}

ModelPool::ModelPool(std::vector<PoolModel> models, std::uint64_t room, std::size_t max_waiting)
    : room_(room), max_waiting_(max_waiting) {
  slots_.reserve(models.size());
  for (PoolModel& model : models) slots_.push_back({std::move(model)});
}

ModelPool::~ModelPool() {
  for (Slot& slot : slots_) {
    slot.keep_alive = 0;
    if (slot.state == State::kLoading) slot.worker.reset();
  }
  const auto has_worker = [](const Slot& slot) { return slot.worker != nullptr; };
  for (; std::ranges::any_of(slots_, has_worker); std::this_thread::sleep_for(std::chrono::milliseconds(5)))
    advance();
}

std::vector<ModelCard> ModelPool::cards() {
  const std::lock_guard lock(mutex_);
  std::vector<ModelCard> cards;
  cards.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    ModelCard& card = cards.emplace_back(slot.model.card);
    if (slot.state != State::kReady) continue;
    card.loaded_bytes = slot.model.bytes;
    constexpr double kForever = 1e9;
    const double left = slot.keep_alive - (slot.users == 0 ? slot.since_use.seconds() : 0);
    if (left < kForever) card.expires = session::unix_time() + std::llround(left);
  }
  return cards;
}

void ModelPool::expire(std::size_t model) {
  const std::lock_guard lock(mutex_);
  slots_.at(model).keep_alive = 0;
  advance();
}

void ModelPool::tick() {
  const std::lock_guard lock(mutex_);
  advance();
}

std::vector<ModelPool::Status> ModelPool::statuses() {
  const std::lock_guard lock(mutex_);
  std::vector<Status> statuses;
  statuses.reserve(slots_.size());
  for (const Slot& slot : slots_)
    statuses.push_back(
        {slot.model.card.name, slot.state == State::kReady ? slot.worker : nullptr, slot.loads});
  return statuses;
}

void ModelPool::advance() {
  // A worker has only the last of its snapshots to save, so one that takes longer than this is stuck.
  constexpr double kLongestUnload = 120;
  for (Slot& slot : slots_) hear_from(slot);
  std::vector<Slot*> victims;
  bool lacks_room = false;
  for (Claim* claim : claims_) {
    Slot& slot = claim->slot_;
    if (claim->worker_ || claim->has_failed_) continue;
    if (slot.state == State::kReady && std::ranges::count(victims, &slot) == 0) grant(*claim);
    if (slot.state == State::kUnloaded && !lacks_room && !try_load(slot)) {
      lacks_room = true;
      victims = victims_for(slot);
    }
  }
  for (Slot& slot : slots_) {
    slot.is_victim = std::ranges::count(victims, &slot) != 0;
    if (slot.is_victim || slot.since_use.seconds() >= slot.keep_alive) unload_if_idle(slot);
    if (slot.state == State::kUnloading && slot.since_use.seconds() > kLongestUnload && slot.process != 0)
      kill(std::exchange(slot.process, 0), SIGKILL);
  }
}

// A load serves all requests that wait for the model, so that interleaved requests do not each cause a swap.
void ModelPool::hear_from(Slot& slot) {
  if (!slot.worker || !slot.worker->await({})) return;
  const Channel::Message message = slot.worker->receive();
  const State before = slot.state;
  ModelCard& card = slot.model.card;
  if (message.empty()) {
    if (before == State::kReady) warn(fmt::format("{}: its process has ended", card.name));
    if (before == State::kUnloading)
      std::fputs(fmt::format("Unloaded {}.\n", printable(card.name)).c_str(), stderr);
    slot.state = State::kUnloaded;
    slot.worker.reset();
  } else {
    slot.process = std::stoi(message.at(1));
    card.context = std::stoull(message.at(2));
    card.gpu_bytes = std::stoull(message.at(3));
    slot.state = State::kReady;
    slot.since_use = {};
    ++slot.loads;
  }
  if (before != State::kLoading) return;
  for (Claim* claim : waiting_for(slot)) {
    claim->has_failed_ = slot.state != State::kReady;
    if (!claim->has_failed_) grant(*claim);
  }
}

std::vector<ModelPool::Claim*> ModelPool::waiting_for(const Slot& slot) const {
  std::vector<Claim*> waiting;
  std::ranges::copy_if(claims_, std::back_inserter(waiting), [&](const Claim* claim) {
    return &claim->slot_ == &slot && !claim->worker_ && !claim->has_failed_;
  });
  return waiting;
}

void ModelPool::grant(Claim& claim) {
  claim.worker_ = claim.slot_.worker;
  ++claim.slot_.users;
  claim.slot_.since_use = {};
}

bool ModelPool::fit(std::span<Slot* const> slots) const {
  std::uint64_t bytes = 0;
  std::size_t on_gpu = 0;
  bool can_share_gpu = true;
  for (const Slot* slot : slots) {
    bytes += slot->model.bytes;
    on_gpu += slot->model.uses_gpu ? 1 : 0;
    can_share_gpu = can_share_gpu && (slot->model.shares_gpu || !slot->model.uses_gpu);
  }
  return bytes <= room_ && (on_gpu <= 1 || can_share_gpu);
}

std::vector<ModelPool::Slot*> ModelPool::victims_for(Slot& wanted) {
  // The first in this order is the first to be kept. A busy victim stays one, or else busy models would take
  // turns and none would become idle.
  std::vector<std::tuple<bool, bool, double, Slot*>> order;
  for (Slot& slot : slots_) {
    if (slot.state == State::kLoading || slot.state == State::kReady)
      order.emplace_back(slot.state == State::kReady && slot.users == 0, slot.is_victim,
                         slot.since_use.seconds(), &slot);
  }
  std::ranges::sort(order);
  std::vector<Slot*> kept = {&wanted};
  std::vector<Slot*> victims;
  for (const auto& [is_idle, is_victim, age, slot] : order) {
    kept.push_back(slot);
    if (fit(kept)) continue;
    kept.pop_back();
    victims.push_back(slot);
  }
  return victims;
}

bool ModelPool::try_load(Slot& wanted) {
  std::vector<Slot*> present = {&wanted};
  for (Slot& slot : slots_) {
    if (slot.state != State::kUnloaded) present.push_back(&slot);
  }
  if (!fit(present)) return false;
  try {
    wanted.worker = wanted.model.start();
    wanted.state = State::kLoading;
  } catch (const Error& error) {
    warn(fmt::format("{}: {}", wanted.model.card.name, error.what()));
    for (Claim* claim : waiting_for(wanted)) claim->has_failed_ = true;
  }
  return true;
}

void ModelPool::unload_if_idle(Slot& slot) {
  if (slot.state != State::kReady || slot.users != 0) return;
  slot.worker->finish();
  slot.state = State::kUnloading;
  slot.since_use = {};
}

}  // namespace sluice::server
