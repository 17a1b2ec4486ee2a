#include "server/generation.h"

namespace sluice::server {

Generation::Generation(const Plan& plan, const grammar::TokenIndex& index, TokenSource& source,
                       Metrics& metrics)
    : plan_(plan), source_(source), metrics_(metrics) {
  for (std::size_t choice = 0; choice < plan.choices(); ++choice) runs_.push_back({Lane(plan, index)});
  try {
    for (; submitted_ < runs_.size(); ++submitted_)
      runs_[submitted_].id = source.submit(request_for(submitted_));
  } catch (...) {
    cancel();
    throw;
  }
}

Request Generation::request_for(std::size_t choice) {
  const Task& task = plan_.task;
  Request request{.prompt = task.prompts[choice / task.choices],
                  .snapshot_at = plan_.boundaries.hints,
                  .message_ends = plan_.boundaries.message_ends,
                  .max_tokens = task.max_tokens,
                  .sampling = plan_.sampling};
  request.snapshot_at.insert(request.snapshot_at.end(),
                             {plan_.boundaries.preamble, plan_.boundaries.history});
  request.sampling.seed += choice % task.choices;
  // A grammar can end only with a stop token.
  if (!task.ignore_eos || plan_.language) request.stop_tokens = plan_.model.text.stop_tokens();
  request.steer = [this, choice](std::span<float> logits) { runs_[choice].lane.steer(logits); };
  request.on_token = [this, choice](Token token, std::span<const float> logits) {
    return take(choice, token, logits);
  };
  request.on_end = [this, choice](Reply reply) { end(choice, std::move(reply)); };
  if (choice != 0) return request;
  request.on_prefill = [this](std::size_t done, std::size_t total) {
    const std::lock_guard lock(mutex_);
    news_.prefill = {done, total};
    return true;
  };
  return request;
}

bool Generation::take(std::size_t choice, Token token, std::span<const float> logits) {
  Run& run = runs_[choice];
  const double now = clock_.seconds();
  if (const std::optional<double> last = std::exchange(run.last_token, now)) {
    metrics_.observe_next_token(now - *last);
  } else {
    metrics_.observe_first_token(now);
  }
  Step step{choice, run.lane.take(token)};
  if (plan_.task.logprobs) step.score = score_of(token, logits, *plan_.task.logprobs);
  const std::lock_guard lock(mutex_);
  news_.steps.push_back(std::move(step));
  if (plan_.task.stream) changed_.notify_one();
  return !run.lane.has_ended();
}

void Generation::end(std::size_t choice, Reply reply) {
  Step step{choice, {}};
  try {
    step.pieces = runs_[choice].lane.finish(reply.end);
  } catch (const std::exception& error) {
    reply.end = Reply::End::kFailed;
    reply.error = error.what();
  }
  runs_[choice].reply = std::move(reply);
  // The last of these lets this object go, so nothing may follow the lock.
  const std::lock_guard lock(mutex_);
  news_.steps.push_back(std::move(step));
  ++ended_;
  changed_.notify_one();
}

Generation::News Generation::await(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience,
                    [&] { return ended_ == submitted_ || (plan_.task.stream && !news_.steps.empty()); });
  return {std::exchange(news_.steps, {}), news_.prefill, ended_ == submitted_};
}

void Generation::cancel() {
  std::unique_lock lock(mutex_);
  if (ended_ == submitted_) return;
  lock.unlock();
  for (std::size_t choice = 0; choice < submitted_; ++choice) source_.cancel(runs_[choice].id);
  lock.lock();
  changed_.wait(lock, [&] { return ended_ == submitted_; });
}

}  // namespace sluice::server
