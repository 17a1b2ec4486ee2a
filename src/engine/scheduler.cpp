#include "engine/scheduler.h"

#include <bit>

#include "base/system.h"

namespace sluice {
namespace {

// Fewer tokens in a pass would waste most of the time that reading the weights takes.
constexpr std::size_t kLeastPrefill = 32;

EngineOptions completed(EngineOptions options) {
  if (options.sequences == 0 || options.snapshot_interval == 0)
    fail("the engine needs a sequence and an interval");
  if (!options.clock) options.clock = [stopwatch = Stopwatch()] { return stopwatch.seconds(); };
  return options;
}

[[noreturn]] void refuse(const Runner& runner, std::size_t tokens, std::size_t most) {
  fail("{} tokens need {} of state, but the memory limit leaves {}, which holds {}; see --memory", tokens,
       format_bytes(runner.new_sequence().cost_at(tokens, runner.chunk())),
       format_bytes(runner.budget().limit()), most);
}

Job::Limit longest_sequence(const Runner& runner) {
  const Sequence blank = runner.new_sequence();
  const std::size_t context = runner.model().context_length;
  std::size_t tokens = 0;
  for (std::size_t step = std::bit_floor(context); step > 0; step /= 2) {
    if (tokens + step <= context && blank.cost_at(tokens + step, runner.chunk()) <= runner.budget().limit())
      tokens += step;
  }
  if (tokens == 0) refuse(runner, kPageTokens, 0);
  return {tokens, tokens == context ? Reply::End::kContextFull : Reply::End::kMemoryFull};
}

}  // namespace

Scheduler::Scheduler(Runner& runner, const EngineOptions& options)
    : runner_(runner),
      options_(completed(options)),
      limit_(longest_sequence(runner)),
      cache_(runner, options),
      speculator_(options.drafts, runner, cache_, options_.clock),
      roster_(runner, cache_, std::min(options.sequences, runner.chunk()), counters_) {}

Scheduler::~Scheduler() { cancel_all(); }

void Scheduler::cancel_all() {
  for (const Roster::Jobs* jobs : {&roster_.running(), &roster_.waiting()}) {
    for (const auto& job : *jobs) job->end(Reply::End::kCancelled);
  }
  roster_.sweep(options_.clock());
}

void Scheduler::check(const Request& request) const {
  const std::size_t size = request.prompt.size();
  if (size == 0) fail("the prompt is empty");
  if (size > runner_.model().context_length)
    fail("the prompt has {} tokens, but the model's context holds {}", size, runner_.model().context_length);
  if (size > limit_.tokens) refuse(runner_, size, limit_.tokens);
  runner_.check_tokens(request.prompt, 0);
  request.sampling.check();
}

void Scheduler::submit(RequestId id, Request request) {
  check(request);
  roster_.add(
      std::make_unique<Job>(id, std::move(request), limit_, options_.snapshot_interval, options_.clock()));
}

void Scheduler::cancel(RequestId id) {
  if (Job* job = roster_.find(id)) job->end(Reply::End::kCancelled);
}

void Scheduler::step() {
  cache_.collect();
  roster_.sweep(options_.clock());
  roster_.admit(options_.clock());
  try {
    choose();
    add_drafts();
    run();
  } catch (const std::exception& error) {
    // The system has refused memory, or the like. Whose fault that is cannot be told.
    for (const auto& job : roster_.running()) {
      job->fail(error.what());
      job->suspend();
    }
  }
  roster_.sweep(options_.clock());
}

std::size_t Scheduler::prefill_tokens(std::size_t streams) const {
  const std::size_t room = runner_.chunk() - streams;
  // A stream, or a prompt that is about to become one; or whoever may arrive while the engine is idle.
  const auto must_not_wait = [](const auto& job) {
    return job->unseen() <= kLeastPrefill || job->is_for_idle_time();
  };
  if (std::ranges::none_of(roster_.running(), must_not_wait)) return room;
  const double in_time =
      prefill_seconds_per_token_ > 0 ? options_.stall_seconds / prefill_seconds_per_token_ : 0;
  return std::min(
      room, std::max(kLeastPrefill, static_cast<std::size_t>(std::min(in_time, static_cast<double>(room)))));
}

void Scheduler::choose() {
  shares_.clear();
  for (const auto& job : roster_.running()) {
    if (job->is_decoding()) continue;
    shares_.push_back(
        {job->unseen(), std::min(job->unseen(), job->plan().next(job->position()) - job->position())});
  }
  share_out(prefill_tokens(roster_.running().size() - shares_.size()), shares_);

  slots_.clear();
  auto share = shares_.begin();
  for (const auto& job : roster_.running())
    slots_.push_back({job.get(), job->is_decoding() ? 1 : share++->tokens});
  for (const Slot& slot : slots_) {
    if (slot.tokens > 0) roster_.reserve(*slot.job, slot.tokens);
  }
  std::erase_if(slots_, [](const Slot& slot) { return slot.tokens == 0 || !slot.job->has_state(); });
}

void Scheduler::add_drafts() {
  streams_.clear();
  std::size_t room = runner_.chunk();
  for (const auto& [job, tokens] : slots_) {
    room -= tokens;
    job->notes().guesses.clear();
    // The first token is not held up for drafts.
    if (job->is_decoding())
      streams_.push_back({job->tokens(), &job->state(), &job->notes(),
                          job->reply().tokens.empty() ? 0 : job->most_drafts()});
  }
  speculator_.propose(streams_, std::min(room, runner_.draft_rows()));
  for (const Stream& stream : streams_) {
    Sequence& sequence = stream.state->main;
    std::size_t& drafts = stream.notes->drafts;
    if (!cache_.make_room([&] { return sequence.growth(1 + drafts); })) drafts = 0;
    sequence.reserve(1 + drafts);
  }
}

void Scheduler::run() {
  if (slots_.empty()) return;
  batch_.clear();
  std::size_t rows = 0;
  bool only_decodes = true;
  for (const auto& [job, tokens] : slots_) {
    only_decodes = only_decodes && job->is_decoding() && !job->reply().tokens.empty();
    rows += batch_.emplace_back(job->begin_pass(tokens)).tokens.size();
  }
  const double start = options_.clock();
  try {
    runner_.forward(batch_);
  } catch (const NonFiniteLogits& error) {
    for (const std::size_t index : error.spans()) slots_[index].job->fail(error.what());
  }
  const double now = options_.clock();
  ++counters_.passes;
  if (only_decodes) speculator_.learn_cost(rows, now - start);
  if (!only_decodes && rows >= kLeastPrefill)
    prefill_seconds_per_token_ = (now - start) / static_cast<double>(rows);
  for (const Slot& slot : slots_) {
    if (slot.job->state().main.is_intact()) account(*slot.job, now);
  }
}

void Scheduler::account(Job& job, double now) {
  const Job::Progress progress = job.end_pass(now);
  counters_.generated_tokens += progress.generated.size();
  counters_.accepted_drafts += progress.accepted;
  counters_.rejected_drafts += progress.rejected;
  Speculator::learn(job.notes(), progress.generated);
  if (progress.was_prefill) {
    counters_.prefilled_tokens += job.position() - progress.from;
    if (progress.generated.empty())
      speculator_.follow({job.tokens().first(job.position()), &job.state(), &job.notes()});
  }
  if (const std::optional<Prospect> prospect = job.plan().due(progress.from, job.position()))
    cache_.remember(job.tokens(), job.state(), *prospect);
}

Counters Scheduler::counters() const {
  Counters counters = counters_;
  counters.running = roster_.running().size();
  counters.waiting = roster_.waiting().size();
  counters.cache = cache_.counters();
  return counters;
}

}  // namespace sluice
