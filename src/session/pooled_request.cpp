#include "session/pooled_request.h"

#include <cmath>
#include <numeric>

#include "session/request_error.h"

namespace sluice::session {
namespace {

std::vector<float> of_unit_length(std::span<const double> vector) {
  const double length = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
  std::vector<float> scaled(vector.size());
  std::ranges::transform(vector, scaled.begin(),
                         [&](double value) { return static_cast<float>(length > 0 ? value / length : 0); });
  return scaled;
}

std::exception_ptr failure_of(const Reply& reply) {
  if (reply.is_system_failure) return std::make_exception_ptr(SystemFailure(reply.error));
  return std::make_exception_ptr(reply.end == Reply::End::kFailed
                                     ? RequestError(500, "server_error", reply.error)
                                     : RequestError::overloaded("the server is shutting down"));
}

}  // namespace

PooledRequest::PooledRequest(PoolingParams params, const ServedModel& model, TokenSource& source)
    : params_(std::move(params)), pooling_(model.pooling), source_(source) {
  result_.values.resize(params_.prompts.size());
  const std::lock_guard lock(mutex_);
  submit_more();
}

// The sum over positions stands for their mean, since an embedding is normalized.
Request PooledRequest::request_for(std::size_t index) {
  const bool takes_mean = pooling_.mode == Pooling::Mode::kMean;
  const auto sums = std::make_shared<std::vector<double>>(pooling_.ranks() ? 1 : params_.dimensions);
  Request request{.prompt = std::move(params_.prompts[index]),
                  .cache_salt = params_.cache_salt,
                  .uses_cache = !takes_mean,
                  .may_be_continued = false,
                  .max_tokens = 0,
                  .is_concurrent = true};
  request.outputs = takes_mean ? request.prompt.size() : 1;
  request.on_output = [this, sums](std::span<const float> output) {
    if (const std::optional<Pooling::Labels>& labels = pooling_.labels; labels && pooling_.ranks()) {
      sums->front() = output[labels->relevant] - (labels->irrelevant ? output[*labels->irrelevant] : 0);
    } else {
      std::transform(sums->begin(), sums->end(), output.begin(), sums->begin(), std::plus());
    }
  };
  request.on_end = [this, index, sums](const Reply& reply) { end(index, reply, *sums); };
  return request;
}

void PooledRequest::submit_more() {
  try {
    for (; !error_ && submitted_ < params_.prompts.size() && in_engine_.size() < kMaxInEngine; ++submitted_) {
      result_.tokens += params_.prompts[submitted_].size();
      in_engine_.emplace(submitted_, source_.submit(request_for(submitted_)));
    }
  } catch (const std::exception&) {
    stop(std::current_exception());
  }
}

void PooledRequest::stop(std::exception_ptr error) {
  if (error_) return;
  error_ = std::move(error);
  for (const auto& [index, id] : in_engine_) source_.cancel(id);
}

// Once the last prompt has ended, this object may be destroyed, so nothing may run after the lock is
// released.
void PooledRequest::end(std::size_t index, const Reply& reply, std::span<const double> sums) {
  const std::lock_guard lock(mutex_);
  in_engine_.erase(index);
  if (reply.end != Reply::End::kMaxTokens) stop(failure_of(reply));
  result_.values[index] = pooling_.ranks()
                              ? std::vector{static_cast<float>(1 / (1 + std::exp(-sums.front())))}
                              : of_unit_length(sums);
  submit_more();
  if (in_engine_.empty()) changed_.notify_all();
}

bool PooledRequest::await(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return in_engine_.empty(); });
}

void PooledRequest::cancel() {
  std::unique_lock lock(mutex_);
  if (!in_engine_.empty()) stop(failure_of({}));
  changed_.wait(lock, [&] { return in_engine_.empty(); });
}

Pooled PooledRequest::finish() {
  const std::lock_guard lock(mutex_);
  if (error_) std::rethrow_exception(error_);
  result_.seconds = clock_.seconds();
  return std::move(result_);
}

}  // namespace sluice::session
