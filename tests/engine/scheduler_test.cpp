#include <atomic>
#include <thread>

#include "engine/engine.h"
#include "engine/memory_plan.h"
#include "engine/serving_rig.h"
#include "support/families.h"

namespace sluice::test {
namespace {

using End = Reply::End;

Tokens stem(std::size_t count) { return random_tokens(count, 1); }
// Parts from the stem after `shared` tokens.
Tokens branch(std::size_t shared, Token first, std::size_t more = 40) {
  return joined(joined(stem(shared), Tokens{first}), random_tokens(more - 1, first));
}

class Reuses : public testing::TestWithParam<std::string> {
 protected:
  std::size_t reused(const Tokens& prompt) {
    const Exchange& exchange = rig.answer(prompt);
    EXPECT_TRUE(rig.is_as_if_alone(exchange));
    return exchange.reply.reuse.tokens;
  }

  ServingRig rig{{.model = model_path(GetParam()), .options = {.snapshot_interval = 300}}};
};

TEST_P(Reuses, TheReplyThePromptAndAFork) {
  const Exchange& first = rig.answer(stem(150));
  EXPECT_EQ(first.reply.reuse.tier, Tier::kNone);
  EXPECT_EQ(reused(joined(first.tokens(), Tokens{1, 2})), 154U);
  EXPECT_EQ(reused(stem(150)), 149U);

  const Reuse fork = rig.answer(branch(100, 1)).reply.reuse;
  EXPECT_EQ(std::pair(fork.tokens, fork.matched), std::pair(0UL, 100UL));
  EXPECT_EQ(reused(branch(100, 2)), 64U);
  const Counters counters = rig.scheduler().counters();
  EXPECT_EQ(std::tuple(counters.memory_hits, counters.misses, counters.reused_tokens),
            std::tuple(3, 2, 154 + 149 + 64));
}

TEST_P(Reuses, MarkedPositionsMessageEndsAndIntervals) {
  rig.answer({.prompt = stem(420),
              .history_ends = {40},
              .shared_prefixes = {140},
              .message_ends = {40, 90, 330, 360, 400},
              .max_tokens = 1});
  for (const auto& [shared, expected] :
       {std::pair{45, 40U}, {95, 40U}, {130, 128U}, {305, 300U}, {335, 320U}, {410, 384U}})
    EXPECT_EQ(reused(branch(shared, 1, 2)), expected);
}

TEST_P(Reuses, ThePagesThatTwoPromptsComputedApart) {
  rig.answer(stem(290), 1);
  const std::uint64_t before = rig.budget().used();
  rig.answer(branch(280, 1, 1), 1);
  // Three more snapshots, at the fork, the prompt's end and the reply's. The four pages before them are
  // shared with the first prompt, except for those that a sliding window still reaches.
  TinyModel tiny(model_path(GetParam()));
  std::size_t expected = 3 * tiny.runner.new_sequence().cost_at(1, 0);
  for (const CacheGroup& group : tiny.model->state.groups()) {
    if (!group.is_sliding()) continue;
    const std::size_t pages = 280 / kPageTokens - (280 - group.shape.window) / kPageTokens;
    expected += pages * MemoryBudget::cost(group.page_bytes(*tiny.backend));
  }
  EXPECT_LE(rig.budget().used() - before, expected);
}

// A model with full attention alone can be cut back to any page, and has tests of its own.
std::vector<std::string> hybrid_checkpoints() {
  std::vector<TestFamily> families = test_families();
  std::erase_if(families, [](const TestFamily& family) { return !family.is_hybrid; });
  return checkpoints(&TestFamily::mlx, families);
}

INSTANTIATE_TEST_SUITE_P(Models, Reuses, testing::ValuesIn(hybrid_checkpoints()));

TEST(Scheduling, AModelWithOnlyFullAttentionResumesAtAnyPage) {
  ServingRig rig({.model = model_path("llama")});
  const Exchange& first = rig.answer(stem(200));
  const Exchange& second = rig.answer(branch(77, 1));
  EXPECT_EQ(second.reply.reuse.tokens, 64U);
  EXPECT_TRUE(rig.is_as_if_alone(second));
  EXPECT_TRUE(rig.is_as_if_alone(rig.answer(joined(first.tokens(), Tokens{1}))));
}

TEST(Scheduling, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  ServingRig rig({});
  const std::array all = {&rig.submit(branch(250, 1)), &rig.submit(branch(250, 2)),
                          &rig.submit(branch(130, 3)), &rig.submit(branch(250, 2))};
  rig.finish();
  for (const Exchange* each : all) EXPECT_TRUE(rig.is_as_if_alone(*each));
  EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 290U + (290 - 192) + (170 - 128) + 1);
}

TEST(Scheduling, ACancelledPrefillStopsWithinAPassAndKeepsItsProgress) {
  ServingRig rig({});
  const Exchange& leader = rig.submit(stem(450));
  const Exchange& follower = rig.submit(branch(400, 1));
  rig.scheduler().step();
  rig.scheduler().step();
  rig.scheduler().cancel(leader.id);
  rig.scheduler().step();
  EXPECT_EQ(std::pair(leader.endings, leader.reply.end), std::pair(1UL, End::kCancelled));
  rig.finish();
  EXPECT_EQ(follower.reply.reuse.tokens, 200U);
  EXPECT_TRUE(rig.is_as_if_alone(follower));
  EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 440U);
}

TEST(Scheduling, ALongPromptStallsNeitherAStreamNorAShortPrompt) {
  ServingRig rig({.chunk = 512});
  const Exchange& stream = rig.submit(stem(2), 1000);
  rig.scheduler().step();
  rig.scheduler().step();
  const Exchange& lengthy = rig.submit(random_tokens(1000, 2));
  const Exchange& brief = rig.submit(random_tokens(20, 3));
  for (std::size_t pass = 1; pass <= 10; ++pass) {
    const std::uint64_t before = rig.scheduler().counters().prefilled_tokens;
    rig.scheduler().step();
    EXPECT_EQ(stream.logits.size(), 1 + pass);
    EXPECT_LE(rig.scheduler().counters().prefilled_tokens - before,
              33U);  // a pass takes twice the time allowed
  }
  EXPECT_EQ(brief.endings, 1U);
  rig.scheduler().cancel(stream.id);
  const std::uint64_t passes = rig.scheduler().counters().passes;
  rig.finish();
  EXPECT_EQ(rig.scheduler().counters().passes - passes, 2U + 5);  // whole chunks, once nothing streams
  for (const Exchange* each : {&stream, &lengthy, &brief}) EXPECT_TRUE(rig.is_as_if_alone(*each));
}

TEST(Scheduling, AShortPromptGetsShortPassesBesideALongOne) {
  ServingRig rig({.chunk = 512});
  rig.submit(stem(2000));
  const Exchange& brief = rig.submit(random_tokens(20, 3), 1);
  while (brief.endings == 0) rig.scheduler().step();
  EXPECT_LT(rig.scheduler().counters().prefilled_tokens, 100U);
}

TEST(Scheduling, AnExpectedPromptRunsOnlyWhenIdleAndIsThenReused) {
  ServingRig rig({});
  const Exchange& expected = rig.submit({.prompt = stem(200), .max_tokens = 0, .when_idle = true});
  rig.scheduler().step();
  const Exchange& urgent = rig.submit(random_tokens(50, 2));
  while (urgent.endings == 0) rig.scheduler().step();
  EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 32U + 50);
  rig.finish();
  EXPECT_EQ(expected.reply.end, End::kMaxTokens);
  EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 200U + 50);
  EXPECT_EQ(rig.answer(stem(210)).reply.reuse.tokens, 200U);
}

TEST(Scheduling, TheNewestExpectedPromptRunsFirst) {
  ServingRig rig({});
  const Exchange& older = rig.submit({.prompt = stem(50), .max_tokens = 0, .when_idle = true});
  const Exchange& newer = rig.submit({.prompt = random_tokens(90, 2), .max_tokens = 0, .when_idle = true});
  while (newer.endings == 0) rig.scheduler().step();
  EXPECT_EQ(older.endings, 0U);
  rig.finish();
  EXPECT_EQ(older.reply.end, End::kMaxTokens);
}

TEST(Scheduling, AReplyLeavesASnapshotJustWhereItIsAskedToEvenAmongDrafts) {
  ServingRig rig({.options = {.drafts = {.length = 8}}, .draft_model = model_path("kimi-mlx")});
  std::size_t generated = 0;
  Request request{.prompt = stem(10), .max_tokens = 320, .sampling = {.temperature = 0}};
  request.on_token = [&](Token, std::span<const float>) { return ++generated != 0; };
  request.wants_snapshot = [&] { return generated == 100 || generated == 300; };
  const Exchange& first = rig.answer(request);
  EXPECT_TRUE(rig.is_as_if_alone(first));
  const auto reach = [&](std::size_t shared) {
    return rig.scheduler().cache().reach({"", first.tokens()}, shared);
  };
  EXPECT_EQ(std::pair(reach(200), reach(312)), std::pair(9UL, 309UL));
}

TEST(Scheduling, RepliesEndAtAStopTokenAtTheContextOrWhenToldTo) {
  ServingRig rig({.model = model_path("llama"),
                  .options = {.drafts = {.length = 8}},
                  .draft_model = model_path("llama")});
  const Tokens greedy =
      rig.answer({.prompt = stem(9), .max_tokens = 4, .sampling = {.temperature = 0}}).reply.tokens;
  const Exchange& stopped =
      rig.answer({.prompt = stem(9), .stop_tokens = {greedy.back()}, .sampling = {.temperature = 0}});
  EXPECT_EQ(stopped.reply.end, End::kStopToken);
  EXPECT_TRUE(rig.is_as_if_alone(stopped));

  const Reply full = rig.answer(stem(510), 100).reply;
  EXPECT_EQ(std::pair(full.end, full.tokens.size()), std::pair(End::kContextFull, 3UL));

  Request told{.prompt = stem(9), .sampling = {.temperature = 0}};
  told.on_token = [left = 3](Token, std::span<const float>) mutable { return --left > 0; };
  EXPECT_EQ(rig.answer(told).reply.tokens, first_of(greedy, 3));
  told.on_token = [](Token, std::span<const float>) -> bool { fail("the pipe is closed"); };
  const Exchange& neighbour = rig.submit(stem(9));
  EXPECT_EQ(rig.answer(told).reply.error, "the pipe is closed");
  EXPECT_TRUE(rig.is_as_if_alone(neighbour));

  EXPECT_TRUE(fails_with([&] { rig.submit(stem(513)); }, {"513", "512"}));
  EXPECT_TRUE(fails_with([&] { rig.submit(Tokens{1, 261}); }, {"261", "position 1"}));
  EXPECT_TRUE(fails_with([&] { rig.submit(Tokens()); }, {"empty"}));
}

TEST(Scheduling, ANaNFailsOnlyItsRequestAndIsNeverCached) {
  for (const char* name : {"kimi", "afmoe"}) {
    const EditedModel edited(name);
    edited.poison("model.embed_tokens.weight", 9);
    const TempDir folder;
    ServingRig rig(
        {.model = edited.path(), .options = {.snapshot_interval = 50, .disk = {{folder.path(), ""}}}});
    const Tokens poisoned = branch(70, 9, 200);
    const Exchange& bad = rig.submit(poisoned);
    const Exchange& waiting = rig.submit(joined(first_of(poisoned, 150), Tokens{1}));
    const Exchange& good = rig.submit(random_tokens(90, 2), 3);
    rig.finish();
    for (const Exchange* failed : {&bad, &waiting}) {
      EXPECT_EQ(failed->reply.end, End::kFailed);
      EXPECT_NE(failed->reply.error.find("position 70"), std::string::npos) << failed->reply.error;
    }
    EXPECT_TRUE(rig.is_as_if_alone(good));
    rig.scheduler().cache().collect(true);
    EXPECT_EQ(rig.scheduler().cache().reach({"", poisoned}, poisoned.size()), 50U);
    EXPECT_TRUE(rig.is_as_if_alone(rig.answer(stem(100), 1)));
  }
}

TEST(Scheduling, APromptsLogitsComeOnceEachEvenIfItIsPreempted) {
  ServingRig rig({.chunk = 7, .room_for = 2, .of_tokens = 192});
  const Tokens prompt = stem(120);
  rig.answer(prompt);  // which must not be reused
  Tokens reported = {prompt[0]};
  Logits logits;
  rig.submit(random_tokens(60, 2), 300);
  Request request{.prompt = prompt, .max_tokens = 200};
  request.on_prompt_token = [&](Token token, std::span<const float> row) {
    reported.push_back(token);
    collect(logits)(row);
  };
  EXPECT_TRUE(rig.is_as_if_alone(rig.answer(request)));
  EXPECT_GT(rig.scheduler().counters().preemptions, 0U);
  EXPECT_EQ(reported, prompt);
  EXPECT_EQ(logits, TinyModel(model_path("kimi-mlx")).logits(first_of(prompt, 119)));
}

TEST(Memory, WhatCanNeverFitIsRefusedAndAReplyStopsWhereItIsFull) {
  ServingRig rig({.room_for = 1, .of_tokens = 128});
  EXPECT_TRUE(fails_with([&] { rig.submit(stem(129)); }, {"129 tokens need", "kB", "holds 128"}));
  const Exchange& exchange = rig.answer(stem(120), 100);
  EXPECT_EQ(std::pair(exchange.reply.end, exchange.reply.tokens.size()), std::pair(End::kMemoryFull, 9UL));
  EXPECT_TRUE(rig.is_as_if_alone(exchange));
}

TEST(Memory, ARequestFailsAndDoesNotHangIfSomethingElseHoldsTheBudget) {
  ServingRig rig({.room_for = 1, .of_tokens = 128});
  const SharedBuffer taken =
      rig.budget().allocate(*make_cpu_backend({.threads = 1}), StatePart::kRecurrent, rig.budget().limit());
  EXPECT_NE(rig.answer(stem(10)).reply.error.find("the memory limit"), std::string::npos);
}

TEST(Memory, ACallersStateThatCannotGrowFailsAloneAndIsGivenBack) {
  ServingRig rig({.room_for = 2, .of_tokens = 128});
  std::array<CallerState, 2> states;
  const Exchange& growing =
      rig.submit({.prompt = random_tokens(60, 1), .state = &states.at(0), .max_tokens = 100});
  const Exchange& fitting =
      rig.submit({.prompt = random_tokens(10, 2), .state = &states.at(1), .max_tokens = 100});
  rig.finish();
  EXPECT_NE(growing.reply.error.find("the memory limit"), std::string::npos);
  EXPECT_EQ(states[0].position(), 128U);
  EXPECT_EQ(states[0].logits, growing.logits.back());
  EXPECT_EQ(fitting.reply.end, End::kMaxTokens);
  EXPECT_TRUE(rig.is_as_if_alone(fitting));
}

TEST(Memory, RepliesThatOutgrowItArePreemptedAndResumed) {
  ServingRig rig({.room_for = 3, .of_tokens = 128});
  std::vector<const Exchange*> all;
  for (unsigned i = 0; i < 4; ++i) all.push_back(&rig.submit(random_tokens(20, i), 300));
  rig.scheduler().step();
  EXPECT_EQ(std::pair(rig.scheduler().counters().running, rig.scheduler().counters().waiting),
            std::pair(3UL, 1UL));
  rig.finish();
  EXPECT_GT(rig.scheduler().counters().preemptions, 0U);
  for (const Exchange* each : all) {
    EXPECT_EQ(each->reply.end, End::kMaxTokens);
    EXPECT_TRUE(rig.is_as_if_alone(*each));
  }
}

// With several passes in flight, another starts before a job that has lost its state is put back in the
// queue.
TEST(Memory, APrefillMayPreemptAReplyOnSeveralRanks) {
  ServingRig rig({.chunk = 4, .room_for = 2, .of_tokens = 576, .placing = {.ranks = 2}});
  const Exchange& elder = rig.submit(random_tokens(950, 1), 3);
  const Exchange& younger = rig.submit(random_tokens(2, 2), 400);
  rig.finish();
  EXPECT_GT(rig.scheduler().counters().preemptions, 0U);
  EXPECT_TRUE(rig.is_as_if_alone(elder));
  EXPECT_TRUE(rig.is_as_if_alone(younger));
}

TEST(Memory, EvictionSparesWhatSavesMostUntilItIsOld) {
  ServingRig rig({.room_for = 3, .of_tokens = 400});
  rig.answer(stem(400));
  for (unsigned i = 2; i < 8; ++i) rig.answer(random_tokens(10, i));
  EXPECT_GT(rig.scheduler().counters().cache.evictions, 0U);
  EXPECT_EQ(rig.scheduler().cache().reach({"", stem(400)}, 399), 399U);
  for (unsigned i = 8; i < 100; ++i) rig.answer(random_tokens(10, i));
  EXPECT_EQ(rig.scheduler().cache().reach({"", stem(400)}, 399), 0U);
}

TEST(Memory, AConversationKeepsItsTipWhenLittleElseFits) {
  ServingRig rig({.room_for = 2, .of_tokens = 700, .options = {.snapshot_interval = 100}});
  Tokens history = rig.answer(stem(400)).tokens();
  for (unsigned turn = 0; turn < 10; ++turn) {
    const Exchange& next = rig.answer(joined(history, random_tokens(20, turn)));
    EXPECT_EQ(next.reply.reuse.tokens, history.size() - 1) << turn;
    history = next.tokens();
  }
}

TEST(Memory, APlanRefusesALimitThatTheWeightsAndScratchExceed) {
  const TinyModel tiny(model_path("kimi"));
  const auto allocate = [&](std::uint64_t limit) {
    MemoryPlan plan({limit});
    plan.add(*tiny.model, *tiny.backend);
    return plan.allocate(512);
  };
  EXPECT_TRUE(fails_with([&] { allocate(1'000'000); }, {"the weights need", "--memory is 1 MB"}));
  constexpr std::uint64_t kLimit = std::uint64_t{2} << 30;
  EXPECT_LT(allocate(kLimit).state_bytes, kLimit - tiny.model->weights.loaded_bytes(*tiny.backend) -
                                              Runner::scratch_bytes(*tiny.model, 512));
}

TEST(Speculation, EachSourceHasDraftsAcceptedAndRefusedWithoutChangingAReply) {
  using Source = DraftOptions::Source;
  for (const ServingRig::Setup& setup : {
           ServingRig::Setup{.model = model_path("llama"),
          .options = {.drafts = {Source::kContext, nullptr, 3}}},
           {.options = {.drafts = {.length = 3}}, .draft_model = model_path("kimi")},
           {.model = model_path("qwen3.5-moe"), .options = {.drafts = {Source::kMtp, nullptr, 2}}},
       }) {
    ServingRig rig(setup);
    const std::array all = {
        &rig.submit({.prompt = stem(70), .max_tokens = 500, .sampling = {.temperature = 0}}),
        &rig.submit({.prompt = stem(5), .max_tokens = 500, .sampling = {.temperature = 0.3F, .seed = 2}})};
    rig.finish();
    for (const Exchange* each : all) EXPECT_TRUE(rig.is_as_if_alone(*each));
    const Counters counters = rig.scheduler().counters();
    EXPECT_GT(counters.accepted_drafts, 0U) << static_cast<int>(setup.options.drafts.source);
    EXPECT_GT(counters.rejected_drafts, 0U);
  }
}

// A draft model that is the model itself is always right, unless its state has gone wrong.
TEST(Speculation, ADraftModelsStateFollowsTheRequestThroughMemoryAndDisk) {
  const TempDir folder;
  ServingRig rig({.options = {.disk = {{folder.path(), "main"}}, .drafts = {.length = 4}},
                  .draft_model = model_path("kimi-mlx")});
  Tokens history = stem(900);  // too long to catch up with unnoticed
  for (unsigned turn = 0; turn < 4; ++turn) {
    if (turn == 2) rig.restart();
    const Exchange& next = rig.answer({.prompt = joined(history, random_tokens(9, turn)),
                                       .max_tokens = 21,
                                       .sampling = {.temperature = 0}});
    EXPECT_EQ(std::pair(next.reply.accepted_drafts, next.reply.rejected_drafts), std::pair(16UL, 0UL))
        << turn;
    history = next.tokens();
  }
}

TEST(EngineThread, ServesSeveralThreadsAndEndsEveryRequestOnce) {
  TinyModel tiny(model_path("kimi-mlx"), make_cpu_backend({.threads = 2}), 64);
  ServingRig alone({});
  const TempDir folder;
  std::atomic<int> endings = 0;
  std::array<Tokens, 4> replies;
  {
    Engine engine(tiny.runner, {.disk = {{folder.path(), ""}}, .drafts = {DraftOptions::Source::kContext}});
    const Request endless{.prompt = stem(30), .on_end = [&](const Reply&) { ++endings; }};
    EXPECT_TRUE(fails_with([&] { engine.submit({}); }, {"empty"}));
    engine.submit(endless);
    std::vector<std::jthread> clients;
    clients.reserve(replies.size());
    for (Token i = 0; i < 4; ++i) {
      clients.emplace_back([&, i] {
        const RequestId doomed = engine.submit(endless);
        replies[i] =
            engine.generate({.prompt = branch(80, i), .max_tokens = 20, .sampling = {.seed = 1}}).tokens;
        engine.cancel(doomed);
        engine.expect(branch(90, i), "", {});
        EXPECT_GT(engine.counters().passes, 0U);
      });
    }
  }
  EXPECT_EQ(endings, 5);
  EXPECT_EQ(tiny.runner.budget().used(), 0U);
  for (Token i = 0; i < 4; ++i) EXPECT_EQ(replies[i], alone.answer(branch(80, i), 20).reply.tokens);
}

TEST(EngineThread, CountsARequestFromTheMomentItIsSubmitted) {
  TinyModel tiny(model_path("kimi-mlx"));
  Engine engine(tiny.runner, {});
  Counters in_first_pass;
  const auto submit_another = [&](Token, std::span<const float>) {
    engine.submit({.prompt = stem(5), .max_tokens = 1});
    in_first_pass = engine.counters();
    return true;
  };
  engine.generate({.prompt = stem(3), .max_tokens = 1, .on_token = submit_another});
  EXPECT_EQ(in_first_pass.running + in_first_pass.waiting, 2U);
}

TEST(EngineThread, CountsARequestsEndBeforeItReportsIt) {
  TinyModel tiny(model_path("kimi-mlx"));
  std::promise<Counters> at_end;
  Engine engine(tiny.runner, {});
  std::future<Counters> counted = at_end.get_future();
  const auto count = [&](const Reply&) { at_end.set_value(engine.counters()); };
  engine.submit({.prompt = stem(3), .max_tokens = 1, .on_end = count});
  const Counters counters = counted.get();
  EXPECT_GT(counters.passes, 0U);
  EXPECT_EQ(counters.running + counters.waiting, 0U);
}

}  // namespace
}  // namespace sluice::test
