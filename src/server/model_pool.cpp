#include "server/model_pool.h"

#include "session/dialects/events.h"

namespace sluice::server {

ModelPool::Claim::Claim(ModelPool& pool, std::size_t model, std::optional<double> keep_alive)
    : pool_(pool), slot_(pool.slots_.at(model)) {
  const std::lock_guard lock(pool_.mutex_);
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

ModelPool::ModelPool(std::vector<PoolModel> models, std::uint64_t room) : room_(room) {
  slots_.reserve(models.size());
  for (PoolModel& model : models) slots_.push_back({std::move(model)});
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

// A victim takes no new requests, so that it becomes idle.
void ModelPool::advance() {
  for (Slot& slot : slots_) hear_from(slot);
  std::vector<Slot*> victims;
  bool lacks_room = false;
  for (Claim* claim : claims_) {
    Slot& slot = claim->slot_;
    if (claim->worker_ || claim->has_failed_ || slot.state == State::kLoading) continue;
    if (slot.state == State::kReady) {
      if (std::ranges::count(victims, &slot) == 0) grant(*claim);
    } else if (!lacks_room && !try_load(slot)) {
      lacks_room = true;
      victims = victims_for(slot);
    }
  }
  for (Slot* victim : victims) unload_if_idle(*victim);
  for (Slot& slot : slots_) {
    if (slot.since_use.seconds() >= slot.keep_alive) unload_if_idle(slot);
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
    if (before == State::kUnloading) fmt::print(stderr, "Unloaded {}.\n", printable(card.name));
    slot.state = State::kUnloaded;
    slot.worker.reset();
  } else {
    card.context = std::stoull(message.at(1));
    card.gpu_bytes = std::stoull(message.at(2));
    slot.state = State::kReady;
    slot.since_use = {};
    ++slot.loads;
  }
  if (before != State::kLoading) return;
  for (Claim* claim : claims_) {
    if (&claim->slot_ != &slot || claim->worker_ || claim->has_failed_) continue;
    claim->has_failed_ = slot.state != State::kReady;
    if (!claim->has_failed_) grant(*claim);
  }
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
  std::vector<std::tuple<bool, double, Slot*>> by_worth;
  for (Slot& slot : slots_) {
    if (slot.state == State::kLoading || slot.state == State::kReady)
      by_worth.emplace_back(slot.state == State::kReady && slot.users == 0, slot.since_use.seconds(), &slot);
  }
  std::ranges::sort(by_worth);
  std::vector<Slot*> kept = {&wanted};
  std::vector<Slot*> victims;
  for (const auto& [is_idle, age, slot] : by_worth) {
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
  if (wanted.state != State::kUnloaded || !fit(present)) return false;
  wanted.worker = wanted.model.start();
  wanted.state = State::kLoading;
  return true;
}

void ModelPool::unload_if_idle(Slot& slot) {
  if (slot.state != State::kReady || slot.users != 0) return;
  slot.worker->finish();
  slot.state = State::kUnloading;
}

}  // namespace sluice::server
