#include "session/generation.h"

#include <cmath>

namespace sluice::session {

Generation::Generation(const PreparedRequest& prepared, TokenSource& source, LatencyObserver observer)
    : prepared_(prepared), source_(source), observer_(std::move(observer)) {
  for (std::size_t choice = 0; choice < prepared.choices(); ++choice)
    choices_.push_back({OutputProcessor(prepared)});
  try {
    for (; submitted_ < choices_.size(); ++submitted_)
      choices_[submitted_].id = source.submit(request_for(submitted_));
  } catch (...) {
    cancel();
    throw;
  }
}

Request Generation::request_for(std::size_t choice) {
  const GenerationParams& params = prepared_.params;
  const Boundaries& boundaries = prepared_.boundaries;
  Request request{.prompt = prepared_.prompt_of(choice),
                  .cache_salt = params.cache_salt,
                  .uses_cache = params.uses_cache,
                  .may_be_continued = !prepared_.is_infill,
                  .state = params.state,
                  .history_ends = boundaries.volatile_text,
                  .shared_prefixes = boundaries.cache_control_ends,
                  .message_ends = boundaries.message_ends,
                  .max_tokens = params.max_tokens,
                  .stop_tokens = params.stop_tokens,
                  .sampling = prepared_.sampling,
                  .is_concurrent = true,
                  .needs_all_logits = params.logprobs || params.scores_prompt(),
                  .images = prepared_.images};
  request.history_ends.push_back(boundaries.history);
  request.shared_prefixes.push_back(boundaries.preamble);
  request.sampling.seed += choice % params.choices;
  // A grammar can end only with a stop token.
  if (!params.ignore_eos || prepared_.language)
    std::ranges::copy(prepared_.model.text.stop_tokens(), std::back_inserter(request.stop_tokens));
  if (params.scores_prompt()) {
    note_logprobs(choice, {{request.prompt.front(), NAN}, {}});
    // Evaluation harnesses ask for one token, and drop the last logprob. So a stop token needs a logprob too.
    request.on_prompt_token =
        request.on_stop_token = [this, choice, top_logprobs = params.logprobs.value_or(0)](
                                    Token token, std::span<const float> logits) {
          note_logprobs(choice, logprobs_of(token, logits, top_logprobs));
        };
  }
  request.process_logits = [this, choice](std::span<float> logits) {
    choices_[choice].processor.process_logits(logits);
  };
  request.on_token = [this, choice](Token token, std::span<const float> logits) {
    return take(choice, token, logits);
  };
  request.wants_snapshot = [this, choice] { return choices_[choice].processor.has_just_begun_call(); };
  request.on_end = [this, choice](Reply reply) { end(choice, std::move(reply)); };
  if (choice != 0) return request;
  request.on_prefill = [this](std::size_t done, std::size_t total) {
    const std::lock_guard lock(mutex_);
    updates_.prefill = {done, total};
    return true;
  };
  return request;
}

bool Generation::take(std::size_t choice, Token token, std::span<const float> logits) {
  ChoiceState& run = choices_[choice];
  const double now = clock_.seconds();
  const std::optional<double> last = std::exchange(run.last_token, now);
  if (observer_) observer_(now - last.value_or(0), !last);
  Step step{.choice = choice, .pieces = run.processor.take(token), .token = token};
  if (prepared_.params.logprobs) step.score = logprobs_of(token, logits, *prepared_.params.logprobs);
  const std::lock_guard lock(mutex_);
  updates_.steps.push_back(std::move(step));
  if (prepared_.params.stream) changed_.notify_all();
  if (run.processor.has_ended()) return false;
  run.is_out_of_memory = !prepared_.lease.try_take_for_reply(prepared_.memory_for(token));
  return !run.is_out_of_memory;
}

void Generation::note_logprobs(std::size_t choice, TokenLogprobs score) {
  const std::lock_guard lock(mutex_);
  updates_.steps.push_back({choice, {}, std::move(score)});
}

void Generation::end(std::size_t choice, Reply reply) {
  if (choices_[choice].is_out_of_memory && reply.end == Reply::End::kCancelled)
    reply.end = Reply::End::kMemoryFull;
  Step step{choice, {}};
  try {
    step.pieces = choices_[choice].processor.finish(reply.end);
  } catch (const std::exception& error) {
    reply.end = Reply::End::kFailed;
    reply.error = error.what();
  }
  choices_[choice].reply = std::move(reply);
  // Once the last choice has ended, this object may be destroyed, so nothing may run after the lock is
  // released.
  const std::lock_guard lock(mutex_);
  updates_.steps.push_back(std::move(step));
  ++ended_;
  changed_.notify_all();
}

Generation::Updates Generation::await(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout, [&] {
    return ended_ == submitted_ || (prepared_.params.stream && !updates_.steps.empty());
  });
  return {std::exchange(updates_.steps, {}), updates_.prefill, ended_ == submitted_};
}

void Generation::cancel() {
  std::unique_lock lock(mutex_);
  if (ended_ == submitted_) return;
  lock.unlock();
  for (std::size_t choice = 0; choice < submitted_; ++choice) source_.cancel(choices_[choice].id);
  lock.lock();
  changed_.wait(lock, [&] { return ended_ == submitted_; });
}

}  // namespace sluice::session
