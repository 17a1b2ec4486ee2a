#include "engine/job.h"

namespace sluice {

Job::Job(RequestId id, Request request, Limit limit, const EngineOptions& options, double now)
    : id_(id),
      request_(std::move(request)),
      limit_(limit),
      tokens_(std::move(request_.prompt)),
      prompt_size_(tokens_.size()),
      sampler_(request_.sampling, tokens_),
      plan_(request_.may_be_continued ? options.snapshot_interval : limit.tokens + 1),
      next_output_(prompt_size_ - request_.outputs),
      since_(now) {
  if (!request_.images.empty()) keys_ = tokens_;
  for (const PromptImage& each : request_.images) {
    const Image& image = *each.image;
    std::ranges::fill(std::span(keys_).subspan(each.start, image.grid.area()), image.key);
    image_keys_.push_back({each.start, sha256(std::string(image.digest.begin(), image.digest.end()) +
                                              options.vision.identity)});
  }
  if (!uses_cache()) return;
  std::erase_if(request_.message_ends,
                [&](std::size_t end) { return std::ranges::count(request_.history_ends, end) != 0; });
  plan_.add_message_ends(request_.message_ends, options.message_gap);
  for (const std::size_t position : request_.history_ends) {
    if (position >= kMinTokensSaved) plan_.add(position, ReusePriority::kLikely);
  }
  for (const std::size_t position : request_.shared_prefixes)
    plan_.add(whole_pages(position), ReusePriority::kLikely);
  if (request_.may_be_continued) plan_.add(reusable(), ReusePriority::kLikely);
}

std::size_t Job::shared_with(const Job& other) const {
  const bool may_share =
      uses_cache() && other.uses_cache() && request_.cache_salt == other.request_.cache_salt;
  return may_share ? common_prefix(salted_tokens().tokens, other.salted_tokens().tokens) : 0;
}

PromptImage* Job::next_image() {
  for (PromptImage& each : request_.images) {
    if (each.end() > position()) return &each;
    each.embeddings.reset();
  }
  return nullptr;
}

std::size_t Job::ready_tokens() const {
  for (const PromptImage& each : request_.images) {
    if (each.end() > position() && !each.embeddings) return saturating_sub(each.start, position());
  }
  return uncomputed_tokens();
}

template <class Call>
void Job::call_back(const Call& call) {
  try {
    if (!call()) end(Reply::End::kCancelled);
  } catch (const std::exception& error) {
    fail(error.what());
  }
}

void Job::resume(PrefixCache::Resumed resumed, double now) {
  resumed_ = std::make_unique<PrefixCache::Resumed>(std::move(resumed));
  if (std::exchange(is_queued_, false)) reply_.queue_seconds = now - std::exchange(since_, now);
}

void Job::start() {
  if (!std::exchange(has_started_, true)) reply_.reuse = resumed_->reuse;
  // A caller's state may have seen the whole prompt already.
  if (uncomputed_tokens() == 0 && request_.max_tokens != 0) sample(request_.state->logits);
  report_progress();
}

std::optional<Sequence> Job::take_callers_sequence() {
  return request_.state != nullptr ? std::exchange(request_.state->sequence, std::nullopt) : std::nullopt;
}

void Job::suspend() {
  if (request_.state != nullptr && has_state() && state().main.is_intact())
    request_.state->sequence = std::move(state().main);
  resumed_.reset();
  is_in_pass_ = false;
  for (PromptImage& each : request_.images) each.embeddings.reset();
}

void Job::report_progress() {
  if (uncomputed_tokens() == 0 && request_.max_tokens == 0) end(Reply::End::kMaxTokens);
  if (!request_.on_prefill || !reply_.tokens.empty()) return;
  const std::size_t reused = std::min(reply_.reuse.tokens, position());
  call_back([&] { return request_.on_prefill(position() - reused, prompt_size_ - reused); });
}

std::size_t Job::max_drafts() const {
  return std::min(request_.max_tokens - reply_.tokens.size() - 1, limit_.tokens - tokens_.size());
}

Span Job::begin_pass(std::size_t count) {
  progress_ = {.from = position(), .was_prefill = reply_.tokens.empty() || !is_decoding(), .generated = {}};
  is_in_pass_ = true;
  replied_before_ = reply_.tokens.size();
  const std::span<const Token> drafts = draft_state_.verified();
  drafts_ = drafts.size();
  const bool samples = count == uncomputed_tokens() && request_.max_tokens != 0;
  const std::span<const Token> certain = tokens().subspan(position(), count);
  fed_.assign(certain.begin(), certain.end());
  fed_.insert(fed_.end(), drafts.begin(), drafts.end());
  const bool reports_prompt = request_.on_prompt_token && reported_prompt_tokens_ < prompt_size_;
  // A caller's state keeps the logits of wherever it stops.
  const bool needs_logits = samples || request_.state != nullptr;
  const std::size_t outputs = saturating_sub(position() + count, next_output_);
  const std::size_t logit_rows = request_.outputs != 0 ? outputs
                                 : reports_prompt      ? fed_.size()
                                 : needs_logits        ? 1 + drafts_
                                                       : 0;
  next_row_ = position() + fed_.size() - logit_rows;
  // The first token has all its logits, since it also ends the reports of the prefill.
  const bool takes_top =
      !request_.needs_all_logits && request_.state == nullptr && !reports_prompt && !reply_.tokens.empty();
  return {.sequence = &state().main,
          .tokens = fed_,
          .logit_rows = logit_rows,
          .sink = [this](std::span<const float> logits) { take(logits); },
          .drafts = drafts_,
          // A draft token is accepted only if the sampler has just chosen the same token, so drafts cannot
          // change a reply. The pass must also end where a snapshot is due.
          .accept =
              [this] {
                return !has_ended_ && last_snapshot_in_reply_ != reply_.tokens.size() &&
                       tokens_.back() == fed_[reply_.tokens.size() - replied_before_];
              },
          .is_concurrent = request_.is_concurrent,
          .top_sink = takes_top ? [this](const TopLogits& top) { return take_top(top); } : TopLogitSink(),
          .temperature = request_.sampling.temperature,
          .images = request_.images};
}

void Job::take(std::span<const float> logits) {
  if (request_.state != nullptr) request_.state->logits.assign(logits.begin(), logits.end());
  if (has_ended_) return;  // the job ended while its batch was in flight
  if (request_.outputs != 0) {
    ++next_output_;
    return call_back([&] {
      request_.on_output(logits);
      return true;
    });
  }
  const std::size_t predicted = ++next_row_;
  if (predicted == tokens_.size() && request_.max_tokens != 0) return sample(logits);
  // A preempted job computes some positions twice, but reports each only once.
  if (!request_.on_prompt_token || predicted >= prompt_size_ || predicted != reported_prompt_tokens_) return;
  call_back([&] {
    request_.on_prompt_token(tokens_[reported_prompt_tokens_++], logits);
    return true;
  });
}

bool Job::take_top(const TopLogits& top) {
  if (has_ended_) return true;
  std::optional<Token> token;
  call_back([&] {
    token = sampler_.next(top, request_.process_logits);
    return true;
  });
  if (!token) return has_ended_;
  ++next_row_;
  add_token(*token, {});
  return true;
}

void Job::sample(std::span<const float> logits) {
  if (reply_.tokens.empty() && request_.on_prefill) {
    const std::size_t total = prompt_size_ - reply_.reuse.tokens;
    call_back([&] { return request_.on_prefill(total, total); });
    if (has_ended_) return;
  }
  Token token = 0;
  call_back([&] {
    token = sampler_.next(logits, request_.process_logits);
    return true;
  });
  if (!has_ended_) add_token(token, logits);
}

void Job::add_token(Token token, std::span<const float> logits) {
  if (std::ranges::count(request_.stop_tokens, token) != 0) {
    call_back([&] {
      if (request_.on_stop_token) request_.on_stop_token(token, logits);
      return true;
    });
    return end(Reply::End::kStopToken);
  }
  tokens_.push_back(token);
  if (!request_.images.empty()) keys_.push_back(token);
  reply_.tokens.push_back(token);
  if (request_.on_token) call_back([&] { return request_.on_token(token, logits); });
  // Recomputing fewer tokens than this is too cheap to be worth a snapshot's memory.
  constexpr std::size_t kMinGap = 256;
  if (request_.wants_snapshot && reply_.tokens.size() >= last_snapshot_in_reply_ + kMinGap &&
      request_.wants_snapshot()) {
    last_snapshot_in_reply_ = reply_.tokens.size();
    plan_.add(tokens_.size() - 1, ReusePriority::kMessageEnd);
  }
  if (reply_.tokens.size() == request_.max_tokens) end(Reply::End::kMaxTokens);
  if (tokens_.size() > limit_.tokens) end(limit_.end);
}

Job::Progress Job::end_pass(double now) {
  is_in_pass_ = false;
  progress_.generated = std::span(reply_.tokens).subspan(replied_before_);
  progress_.accepted = position() - progress_.from - (fed_.size() - drafts_);
  progress_.rejected = drafts_ - progress_.accepted;
  reply_.accepted_drafts += progress_.accepted;
  reply_.rejected_drafts += progress_.rejected;
  (replied_before_ == 0 ? reply_.prefill_seconds : reply_.decode_seconds) += now - std::exchange(since_, now);
  if (!has_ended_) report_progress();
  return progress_;
}

void Job::end(Reply::End reason) {
  if (!std::exchange(has_ended_, true)) reply_.end = reason;
}

void Job::fail(std::string error, bool is_system_failure) {
  has_ended_ = true;
  reply_.end = Reply::End::kFailed;
  reply_.error = std::move(error);
  reply_.is_system_failure = is_system_failure;
}

void Job::finish(double now) {
  resumed_.reset();
  if (is_queued_) reply_.queue_seconds = now - since_;
  if (request_.on_end) request_.on_end(std::move(reply_));
}

}  // namespace sluice
