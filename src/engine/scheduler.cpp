#include "engine/scheduler.h"

#include "base/system.h"

namespace sluice {
namespace {

// A forward pass with fewer prefill tokens would waste most of the time that reading the weights takes.
constexpr std::size_t kMinPrefill = 32;
// While any request is decoding, a batch takes about as many prefill tokens as fit in this time.
constexpr double kStallSeconds = 0.5;
// While all running jobs wait for the disk or for a picture to be decoded, this is how long a new request or
// a cancellation may go unnoticed.
constexpr std::chrono::milliseconds kPollInterval(5);

EngineOptions completed(EngineOptions options) {
  if (options.sequences == 0 || options.snapshot_interval == 0)
    fail("the engine needs a sequence and an interval");
  if (!options.clock) options.clock = [stopwatch = Stopwatch()] { return stopwatch.seconds(); };
  return options;
}

[[noreturn]] void refuse(const Runner& runner, std::size_t tokens, std::size_t most) {
  fail("{} tokens need {} of state, but the memory limit leaves {}, which holds {}; see --memory", tokens,
       format_bytes(runner.new_sequence().cost_at(tokens, runner.chunk())),
       format_bytes(runner.budget().running_limit()), most);
}

Job::Limit longest_sequence(const Runner& runner) {
  const std::size_t context = runner.model().context_length;
  const std::size_t tokens =
      runner.new_sequence().longest_within(runner.budget().running_limit(), context, runner.chunk());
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
      queues_(runner, cache_, std::min(options.sequences, runner.chunk()), counters_),
      images_(options.vision, runner.backend()),
      in_flight_batches_(runner.depth()) {}

Scheduler::~Scheduler() { cancel_all(); }

template <class Work>
void Scheduler::guarded(const Work& work) {
  try {
    work();
  } catch (const std::exception& error) {
    // The system has refused memory, or weights cannot be read. No single request can be blamed for that.
    runner_.abandon();
    counters_.has_last_pass_failed = true;
    for (const auto& job : queues_.running()) {
      job->fail(error.what(), /*is_system_failure=*/true);
      job->suspend();
    }
  }
}

void Scheduler::cancel_all() {
  for (const RequestQueues::Jobs* jobs : {&queues_.running(), &queues_.waiting()}) {
    for (const auto& job : *jobs) job->end(Reply::End::kCancelled);
  }
  guarded([&] {
    while (runner_.in_flight() > 0) finish_pass();
  });
  queues_.sweep(options_.clock());
}

void Scheduler::check(const Request& request) const {
  const std::size_t size = request.prompt.size();
  if (size == 0) fail("the prompt is empty");
  if (size > runner_.model().context_length)
    fail("the prompt has {} tokens, but the model's context holds {}", size, runner_.model().context_length);
  if (size > limit_.tokens) refuse(runner_, size, limit_.tokens);
  assert(request.outputs == 0 ||
         (request.outputs <= size && request.max_tokens == 0 && request.state == nullptr));
  if (request.outputs == 0) runner_.model().pooling.require_lm_head();
  runner_.check_tokens(request.prompt, 0);
  images_.check(request.images, size);
  request.sampling.check();
}

void Scheduler::submit(RequestId id, Request request) {
  check(request);
  queues_.add(std::make_unique<Job>(id, std::move(request), limit_, options_, options_.clock()));
}

void Scheduler::cancel(RequestId id) {
  if (Job* job = queues_.find(id)) job->end(Reply::End::kCancelled);
}

void Scheduler::step() {
  cache_.collect();
  queues_.sweep(options_.clock());
  queues_.admit(options_.clock());
  if (std::ranges::any_of(queues_.running(), &Job::is_reading_disk)) {
    const bool has_other_work = !std::ranges::all_of(queues_.running(), &Job::is_reading_disk);
    queues_.await_disk(has_other_work ? std::chrono::milliseconds() : kPollInterval, options_.clock());
  }
  guarded([&] {
    encode_images();
    while (runner_.in_flight() < runner_.depth() && start_pass()) {
    }
    if (runner_.in_flight() > 0) finish_pass();
  });
  queues_.sweep(options_.clock());
}

void Scheduler::encode_images() {
  const RequestQueues::Jobs& jobs = queues_.running();
  if (!images_.supply(jobs) || is_prefills_turn_ || !pacer_.allows_prefill()) return;
  const bool has_other_work = std::ranges::any_of(jobs, [](const auto& job) {
    return job->has_state() && !job->is_reading_disk() && job->ready_tokens() > 0;
  });
  const bool delays_replies = std::ranges::any_of(jobs, &Job::is_generating);
  const double most = delays_replies ? kStallSeconds : has_other_work ? HUGE_VAL : 0;
  const double share = std::min(std::exchange(last_prefill_seconds_, 0), most);
  const double start = options_.clock();
  while (images_.step(jobs, has_other_work ? std::chrono::milliseconds() : kPollInterval) &&
         images_.supply(jobs) && options_.clock() - start < share) {
  }
  if (delays_replies) pacer_.record(options_.clock() - start, /*had_prefill=*/true);
  is_prefills_turn_ = true;
}

std::size_t Scheduler::prefill_tokens(std::size_t streams) const {
  const std::size_t room = runner_.chunk() - streams;
  // Prefill is limited for the sake of a job that is decoding or about to. An idle prefill is limited too,
  // for the sake of any request that may arrive.
  const auto must_not_wait = [](const auto& job) {
    return job->has_state() &&
           (job->uncomputed_tokens() <= kMinPrefill || job->is_reading_disk() || job->is_idle_prefill());
  };
  if (std::ranges::none_of(queues_.running(), must_not_wait)) return room;
  const double in_time = prefill_seconds_per_token_ > 0 ? kStallSeconds / prefill_seconds_per_token_ : 0;
  return std::min(
      room, std::max(kMinPrefill, static_cast<std::size_t>(std::min(in_time, static_cast<double>(room)))));
}

bool Scheduler::choose(std::vector<Slot>& slots) {
  // Each batch takes only its share of the jobs, so that some are left for the other batches in flight.
  const std::size_t most = ceil_div(queues_.running().size(), runner_.depth());
  if (std::ranges::none_of(queues_.running(), &Job::is_generating)) pacer_.reset();
  if (pacer_.allows_prefill()) is_prefills_turn_ = false;
  slots.clear();
  shares_.clear();
  for (const auto& job : queues_.running()) {
    if (job->is_in_pass() || !job->has_state() || job->is_reading_disk() || slots.size() == most) continue;
    if (job->ready_tokens() == 0 || (!pacer_.allows_prefill() && !job->is_generating())) continue;
    slots.push_back({job.get(), 1});
    if (job->is_decoding()) continue;
    shares_.push_back({job->uncomputed_tokens(),
                       std::min(job->ready_tokens(), job->plan().next(job->position()) - job->position())});
  }
  divide_prefill_budget(prefill_tokens(slots.size() - shares_.size()), shares_);

  auto share = shares_.begin();
  for (Slot& slot : slots) {
    if (!slot.job->is_decoding()) slot.tokens = share++->tokens;
  }
  for (const Slot& slot : slots) {
    if (slot.tokens == 0) continue;
    // Preemption has to wait until no batch is in flight.
    if (runner_.in_flight() > 0 && !cache_.make_room(slot.job->state().main, slot.tokens)) return false;
    queues_.reserve(*slot.job, slot.tokens);
  }
  std::erase_if(slots, [](const Slot& slot) { return slot.tokens == 0 || !slot.job->has_state(); });
  return !slots.empty();
}

void Scheduler::add_drafts(std::span<const Slot> slots) {
  streams_.clear();
  std::size_t room = runner_.chunk();
  for (const auto& [job, tokens] : slots) {
    room -= tokens;
    job->draft_state().clear_proposals();
    // The first token is not delayed by drafting.
    if (job->is_decoding())
      streams_.push_back({job->tokens(), &job->state(), &job->draft_state(),
                          job->reply().tokens.empty() ? 0 : job->max_drafts(), job->images()});
  }
  speculator_.propose(streams_, std::min(room, runner_.draft_rows()));
  for (const DecodingSequence& stream : streams_) {
    std::size_t& drafts = stream.draft_state->drafts;
    // The token itself is reserved already.
    if (!cache_.try_reserve(stream.state->main, 1 + drafts)) drafts = 0;
  }
}

bool Scheduler::start_pass() {
  InFlightBatch& flight = in_flight_batches_[(oldest_ + runner_.in_flight()) % in_flight_batches_.size()];
  if (!choose(flight.slots)) return false;
  add_drafts(flight.slots);
  flight.batch.clear();
  flight.rows = 0;
  flight.only_decodes = true;
  flight.has_generating_job = false;
  for (const auto& [job, tokens] : flight.slots) {
    flight.only_decodes = flight.only_decodes && job->is_generating();
    flight.has_generating_job = flight.has_generating_job || job->is_generating();
    flight.rows += flight.batch.emplace_back(job->begin_pass(tokens)).tokens.size();
  }
  flight.start = options_.clock();
  runner_.start(flight.batch);
  return true;
}

void Scheduler::finish_pass() {
  const InFlightBatch& flight =
      in_flight_batches_[std::exchange(oldest_, (oldest_ + 1) % in_flight_batches_.size())];
  try {
    runner_.finish();
    counters_.has_last_pass_failed = false;
  } catch (const NonFiniteLogits& error) {
    counters_.has_last_pass_failed = true;
    for (const std::size_t index : error.spans()) {
      flight.slots[index].job->fail(error.what());
      flight.slots[index].job->suspend();
    }
  }
  const double now = options_.clock();
  ++counters_.passes;
  if (flight.has_generating_job) pacer_.record(now - flight.start, !flight.only_decodes);
  if (flight.only_decodes) speculator_.learn_cost(flight.rows, now - flight.start);
  if (!flight.only_decodes) last_prefill_seconds_ = now - flight.start;
  if (!flight.only_decodes && flight.rows >= kMinPrefill)
    prefill_seconds_per_token_ = (now - flight.start) / static_cast<double>(flight.rows);
  for (const Slot& slot : flight.slots) {
    if (slot.job->has_state()) account(*slot.job, now);
  }
}

void Scheduler::account(Job& job, double now) {
  const Job::Progress progress = job.end_pass(now);
  counters_.generated_tokens += progress.generated.size();
  counters_.accepted_drafts += progress.accepted;
  counters_.rejected_drafts += progress.rejected;
  Speculator::learn(job.draft_state(), progress.generated);
  if (progress.was_prefill) {
    counters_.prefilled_tokens += job.position() - progress.from;
    if (progress.generated.empty())
      speculator_.follow({job.tokens().first(job.position()), &job.state(), &job.draft_state()});
  }
  if (const std::optional<ReusePriority> priority = job.plan().due(progress.from, job.position());
      priority && job.uses_cache())
    cache_.insert(job.salted_tokens(), job.state(), *priority);
}

Counters Scheduler::counters() const {
  Counters counters = counters_;
  counters.running = queues_.running().size();
  counters.waiting = queues_.waiting().size();
  const WeightStore& weights = runner_.model().weights;
  counters.weights = {weights.placement().resident_bytes, weights.placement().cache_bytes,
                      weights.bytes_read()};
  counters.cache = cache_.counters();
  images_.add_to(counters);
  return counters;
}

}  // namespace sluice
