#include "engine/engine.h"

#include <future>

#include "engine/scheduler.h"

namespace sluice {

Engine::Engine(Runner& runner, const EngineOptions& options)
    : scheduler_(std::make_unique<Scheduler>(runner, options)),
      counters_(scheduler_->counters()),
      thread_([this] { serve(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

RequestId Engine::submit(Request request) {
  scheduler_->check(request);
  // Whoever learns of the end must find it in the counters, so they are published first.
  request.on_end = [this, on_end = std::move(request.on_end)](Reply reply) {
    std::unique_lock lock(mutex_);
    counters_ = scheduler_->counters();
    lock.unlock();
    if (on_end) on_end(std::move(reply));
  };
  const std::lock_guard lock(mutex_);
  arrivals_.emplace_back(++last_id_, std::move(request));
  changed_.notify_one();
  return last_id_;
}

void Engine::cancel(RequestId id) {
  const std::lock_guard lock(mutex_);
  cancellations_.push_back(id);
  changed_.notify_one();
}

void Engine::expect(std::vector<Token> tokens, std::string cache_salt, std::vector<PromptImage> images) {
  // The files would outlive the request whose memory they count against. The prefill does without them if it
  // finds the images' state or their embeddings, and is otherwise dropped.
  for (PromptImage& each : images) {
    Image without_file = *each.image;
    without_file.file.reset();
    each.image = std::make_shared<const Image>(std::move(without_file));
  }
  try {
    submit({.prompt = std::move(tokens),
            .cache_salt = std::move(cache_salt),
            .max_tokens = 0,
            .when_idle = true,
            .images = std::move(images)});
  } catch (const Error&) {
    // The error is ignored here. The real request will report it.
  }
}

Reply Engine::generate(Request request) {
  const auto promise = std::make_shared<std::promise<Reply>>();
  std::future<Reply> future = promise->get_future();
  request.on_end = [promise](Reply reply) { promise->set_value(std::move(reply)); };
  submit(std::move(request));
  Reply reply = future.get();
  if (reply.end == Reply::End::kFailed) throw Error(reply.error);
  return reply;
}

void Engine::call(const std::function<void(PrefixCache&)>& work) {
  std::unique_lock lock(mutex_);
  std::future<void> done = calls_.emplace_back([&] { work(scheduler_->cache()); }).get_future();
  changed_.notify_one();
  lock.unlock();
  done.get();
}

Counters Engine::counters() const {
  const std::lock_guard lock(mutex_);
  Counters counters = counters_;
  counters.waiting += arrivals_.size();
  counters.cache.disk = scheduler_->cache().disk_counters();
  return counters;
}

std::size_t Engine::longest_prompt() const { return scheduler_->longest_prompt(); }

void Engine::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    counters_ = scheduler_->counters();
    changed_.wait(lock, [&] {
      return stopping_ || scheduler_->has_work() || !arrivals_.empty() || !cancellations_.empty() ||
             !calls_.empty();
    });
    if (stopping_ && arrivals_.empty() && !scheduler_->has_work()) return;
    auto arrivals = std::exchange(arrivals_, {});
    // The scheduler's own count is published only after the forward pass.
    counters_.waiting += arrivals.size();
    const auto cancellations = std::exchange(cancellations_, {});
    auto calls = std::exchange(calls_, {});
    const bool stopping = stopping_;
    lock.unlock();

    for (auto& [id, request] : arrivals) scheduler_->submit(id, std::move(request));
    for (const RequestId id : cancellations) scheduler_->cancel(id);
    for (std::packaged_task<void()>& work : calls) work();
    if (stopping) {
      scheduler_->cancel_all();
    } else {
      scheduler_->step();
    }
    lock.lock();
  }
}

}  // namespace sluice
