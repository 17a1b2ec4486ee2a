// Random traffic against the promise that nothing changes a logit, and against the reuse that is owed.
#include <random>

#include "engine/serving_rig.h"
#include "support/families.h"

namespace sluice::test {
namespace {

#ifdef SLUICE_SANITIZED
constexpr std::size_t kArrivals = 64;
#else
constexpr std::size_t kArrivals = 250;
#endif
constexpr std::size_t kLongestPrompt = 200;
constexpr std::size_t kLongestReply = 180;

class Traffic {
 public:
  // `slack` is how far reuse may fall short of a snapshot that is owed, or none if nothing is owed.
  Traffic(ServingRig& rig, unsigned seed, std::optional<std::size_t> slack)
      : rig_(rig), random_(seed), slack_(slack) {}

  // `is_hard` adds restarts, and crowds whose replies outgrow memory.
  void run(bool is_hard, std::size_t arrivals, bool must_preempt) {
    const auto is_covered = [&] {
      const Counters sum = totals();
      return cancelled > 0 && sum.rejected_drafts > 0 && sum.memory_hits > 0 && (!slack_ || owed > 0) &&
             (!is_hard || sum.disk_hits > 0) && (!must_preempt || sum.preemptions > 0);
    };
    while (arrivals_ < arrivals || !is_covered()) {
      ASSERT_LT(arrivals_, 2000U) << "some kind of event never happens";
      if (open_.size() < 10 && chance(open_.size() < 4 ? 50 : 6)) {
        for (std::size_t crowd = is_hard && arrivals_ % 24 == 0 ? 4 : 0; crowd > 0; --crowd) arrive(true);
        arrive(false);
      }
      if (!open_.empty() && below(1000) < 5) rig_.scheduler().cancel(open_[below(open_.size())].exchange->id);
      rig_.scheduler().step();
      if (is_hard && below(1000) < 1) restart();
      check_ended();
      if (testing::Test::HasFailure()) return;
    }
    rig_.finish();
    check_ended();
    EXPECT_TRUE(open_.empty());
    fmt::print("arrivals {} ", arrivals_);
    rig_.scheduler().cache().clear();
    EXPECT_EQ(rig_.budget().used(), 0U);
    restart();
  }

  Counters total;  // over the scheduler's past lives
  std::size_t restarts = 0;
  std::size_t cancelled = 0;
  std::size_t owed = 0;

 private:
  struct Open {
    const Exchange* exchange;
    std::size_t owed;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool chance(std::size_t percent) { return below(100) < percent; }
  Tokens fresh(std::size_t most) { return random_tokens(1 + below(most), static_cast<unsigned>(random_())); }

  // A next turn, a retry or a fork of something recent, which may still be running; or a new prompt.
  Tokens next_prompt() {
    if (seen_.empty() || chance(15)) return fresh(chance(20) ? 3 : 150);
    const Exchange& earlier =
        *seen_[seen_.size() - 1 - below(std::min<std::size_t>(seen_.size(), chance(80) ? 6 : 60))];
    Tokens prompt = earlier.request.prompt;
    if (chance(20)) return prompt;
    prompt = joined(chance(50) ? earlier.tokens() : first_of(prompt, below(prompt.size() + 1)), fresh(70));
    if (chance(20)) prompt = joined(prompt, first_of(prompt, below(prompt.size())));  // which invites drafts
    return prompt.size() <= kLongestPrompt ? prompt : first_of(prompt, 1 + below(kLongestPrompt));
  }

  // Short prompts with long replies are what outgrows memory.
  void arrive(bool is_long_winded) {
    Request request{.prompt = next_prompt(), .max_tokens = 1 + below(chance(10) ? kLongestReply : 12)};
    if (is_long_winded) request = {.prompt = fresh(63), .max_tokens = kLongestReply};
    request.sampling = {
        .repetition_penalty = chance(20) ? 1.2F : 1, .temperature = chance(60) ? 0 : 0.5F, .seed = random_()};
    if (chance(30)) request.history_ends = {below(request.prompt.size() + 5)};
    if (chance(30)) request.message_ends = {below(100), below(200), below(300)};
    if (chance(20)) request.stop_tokens = fresh(20);
    if (chance(5))
      request.on_token = [left = below(6)](Token, std::span<const float>) mutable { return left-- > 0; };
    if (chance(5)) std::tie(request.max_tokens, request.when_idle) = std::pair(0, true);

    std::size_t due = 0;
    for (const Tokens& kept : snapshots_) {
      if (kept.size() < request.prompt.size() && common_prefix(kept, request.prompt) == kept.size())
        due = std::max(due, kept.size());
    }
    seen_.push_back(&rig_.submit(std::move(request)));
    open_.push_back({seen_.back(), due});
    ++arrivals_;
  }

  void check_ended() {
    std::erase_if(open_, [&](const Open& open) {
      if (open.exchange->endings != 0) check(*open.exchange, open.owed);
      return open.exchange->endings != 0;
    });
  }

  void check(const Exchange& exchange, std::size_t due) {
    const Reply& reply = exchange.reply;
    EXPECT_TRUE(rig_.is_as_if_alone(exchange));
    EXPECT_NE(reply.end, Reply::End::kMemoryFull);
    EXPECT_LE(reply.reuse.tokens, reply.reuse.matched);
    if (reply.end == Reply::End::kCancelled) ++cancelled;
    if (reply.tokens.empty()) return;
    if (slack_) {
      EXPECT_GE(reply.reuse.tokens + *slack_, due) << "request " << exchange.id;
      owed += due;
    }
    const std::size_t prompt = exchange.request.prompt.size();
    snapshots_.push_back(first_of(exchange.request.prompt, prompt - 1));
    snapshots_.push_back(first_of(
        exchange.tokens(), prompt + reply.tokens.size() - (reply.end == Reply::End::kStopToken ? 0 : 1)));
  }

  Counters totals() const {
    Counters sum = rig_.scheduler().counters();
    for (const auto counter :
         {&Counters::memory_hits, &Counters::disk_hits, &Counters::reused_tokens, &Counters::preemptions,
          &Counters::accepted_drafts, &Counters::rejected_drafts, &Counters::passes})
      sum.*counter += total.*counter;
    sum.cache.evictions += total.cache.evictions;
    sum.cache.disk.evictions += total.cache.disk.evictions;
    return sum;
  }

  void restart() {
    total = totals();
    rig_.restart();
    ++restarts;
  }

  ServingRig& rig_;
  std::mt19937 random_;
  std::optional<std::size_t> slack_;
  std::size_t arrivals_ = 0;
  std::vector<const Exchange*> seen_;
  std::vector<Open> open_;
  std::vector<Tokens> snapshots_;  // that finished requests must have left
};

class Stress : public testing::TestWithParam<TestFamily> {
 protected:
  static ServingRig::Setup setup(std::size_t chunk, bool is_tight, const DraftOptions& drafts) {
    return {model_path(GetParam().model),
            chunk,
            is_tight ? 3U : 0U,
            2 * kPageTokens,
            {.sequences = 6, .snapshot_interval = 100, .drafts = drafts}};
  }

  // Setting GTEST_RANDOM_SEED tries other traffic.
  static Counters run(const ServingRig::Setup& setup, std::optional<std::size_t> slack,
                      std::size_t arrivals = kArrivals) {
    ServingRig rig(setup);
    Traffic traffic(rig, static_cast<unsigned>(GTEST_FLAG_GET(random_seed) + setup.chunk), slack);
    const bool is_hard = setup.options.disk.has_value();
    // Among passes in flight a young reply waits for memory, and a window that moves on soon frees some.
    const bool only_waits = setup.placing.ranks > 1 && GetParam().name == "AFMoE";
    traffic.run(is_hard, arrivals, is_hard && !only_waits);
    const Counters& total = traffic.total;
    EXPECT_EQ(traffic.owed > 0, slack.has_value());
    fmt::print(
        "passes {} restarts {} reused {} memory_hits {} disk_hits {} cancelled {} evictions {} "
        "preemptions {} accepted {} rejected {}\n",
        total.passes, traffic.restarts, total.reused_tokens, total.memory_hits, total.disk_hits,
        traffic.cancelled, total.cache.evictions, total.preemptions, total.accepted_drafts,
        total.rejected_drafts);
    return total;
  }

  const TempDir folder;
};

// The model drafts for itself, so that only sampling refuses a draft.
TEST_P(Stress, WithRoomForAllEverySnapshotIsReused) {
  ServingRig::Setup roomy = setup(70, false, {.length = 4});
  roomy.draft_model = roomy.model;
  const Counters total = run(roomy, 0);
  EXPECT_EQ(total.cache.evictions, 0U);
  EXPECT_GT(total.accepted_drafts, kArrivals);
}

// The disk skips a snapshot that is nearly as deep as another, and is not read for nearly as little as memory
// has.
TEST_P(Stress, UnderPressureAndRestartsTheDiskKeepsEverySnapshot) {
  ServingRig::Setup tight = setup(48, true, {DraftOptions::Source::kContext});
  tight.options.disk = {folder.path(), GetParam().model};
  EXPECT_GT(run(tight, 2 * kMinTokensSaved).cache.evictions, 0U);
}

TEST_P(Stress, WithTooLittleOfEverythingResultsStayTheSame) {
  ServingRig::Setup starved = setup(13, true, {DraftOptions::Source::kMtp, nullptr, 3});
  if (!GetParam().has_mtp_head()) {
    starved.options.drafts = {.length = 3};
    starved.draft_model = model_path(GetParam().draft);
  }
  starved.options.disk = {folder.path(), GetParam().model, 1'000'000};
  EXPECT_GT(run(starved, std::nullopt).cache.disk.evictions, 0U);
}

// Several passes are in flight, and drafts are replayed after later ones have run.
TEST_P(Stress, PlacedOnThreeRanksByLayers) {
  ServingRig::Setup tight = setup(20, true, {DraftOptions::Source::kMtp, nullptr, 3, true});
  if (!GetParam().has_mtp_head()) {
    tight.options.drafts = {.length = 3};
    tight.draft_model = tight.model;
  }
  tight.options.disk = {folder.path(), GetParam().model};
  tight.placing = {3};
  const Counters total = run(tight, 2 * kMinTokensSaved, kArrivals / 2);
  EXPECT_TRUE(total.accepted_drafts > 0 || GetParam().has_mtp_head());
}

TEST_P(Stress, PlacedOnTwoRanksByExpertsAndOnDisk) {
  ServingRig::Setup spread = setup(70, false, {DraftOptions::Source::kContext, nullptr, 3});
  spread.placing = {2, cluster::Split::kExperts, 0.5};
  run(spread, 0, kArrivals / 4);
}

INSTANTIATE_TEST_SUITE_P(Families, Stress, testing::ValuesIn(slow_suite_families()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace sluice::test
