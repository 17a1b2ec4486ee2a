// A swap space works over any backend. Here the CPU's stands in for a GPU's, so that all sanitizers apply.
#include "engine/serving_rig.h"

namespace sluice::test {
namespace {

class Swap : public testing::TestWithParam<std::string> {
 protected:
  static ServingRig::Setup with_room_for(std::size_t sequences, std::size_t tokens) {
    return {.model = model_path(GetParam()), .room_for = sequences, .of_tokens = tokens, .swapped = 100};
  }

  // Steps to the end, and checks that the GPU's share is never exceeded.
  static void finish(ServingRig& rig) {
    const SwapSpace& space = *rig.budget().swap_space();
    while (rig.scheduler().has_work()) {
      rig.scheduler().step();
      ASSERT_LE(space.device_bytes(), space.limits().device);
    }
  }
};

TEST_P(Swap, ConversationsThatOutgrowTheGpuResumeFromMainMemory) {
  ServingRig rig(with_room_for(1, 200));
  std::vector<const Exchange*> turns;
  for (unsigned seed = 0; seed < 4; ++seed) turns.push_back(&rig.answer(random_tokens(130, seed)));
  EXPECT_GT(rig.budget().swap_space()->host_bytes(), rig.budget().running_limit());
  for (const Exchange* turn : turns) {
    const Exchange& next = rig.submit(joined(turn->tokens(), random_tokens(9, 7)));
    finish(rig);
    EXPECT_EQ(next.reply.reuse.tier, Tier::kMemory);
    EXPECT_EQ(next.reply.reuse.tokens, turn->tokens().size() - 1);
    EXPECT_TRUE(rig.is_as_if_alone(next));
  }
}

TEST_P(Swap, RepliesThatOutgrowTheGpuTakeTurnsAndComputeNothingTwice) {
  ServingRig rig(with_room_for(3, 128));
  std::vector<const Exchange*> replies;
  for (unsigned seed = 0; seed < 3; ++seed) replies.push_back(&rig.submit(random_tokens(40, seed), 150));
  finish(rig);
  for (const Exchange* reply : replies) EXPECT_TRUE(rig.is_as_if_alone(*reply));
  EXPECT_GT(rig.scheduler().counters().preemptions, 0U);
  EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 3U * 40);
}

TEST_P(Swap, IdleStateLeavesAGpuThatIsNotFull) {
  ServingRig rig(with_room_for(50, 400));
  const Exchange& idle = rig.answer(random_tokens(130, 1));
  const SwapSpace& space = *rig.budget().swap_space();
  const std::uint64_t idle_bytes = space.device_bytes();
  EXPECT_EQ(space.host_bytes(), 0U);
  rig.answer(random_tokens(5, 2), SwapSpace::kIdlePasses + 10);
  EXPECT_GE(space.host_bytes(), idle_bytes);
  EXPECT_TRUE(rig.is_as_if_alone(rig.answer(joined(idle.tokens(), random_tokens(3, 3)))));
}

TEST_P(Swap, StateIsSavedAndRestoredWhileItMoves) {
  const TempDir folder;
  ServingRig::Setup setup = with_room_for(1, 200);
  setup.options.disk = {folder.path(), "tiny"};
  ServingRig rig(setup);
  std::vector<const Exchange*> turns;
  for (unsigned seed = 0; seed < 4; ++seed) turns.push_back(&rig.submit(random_tokens(130, seed)));
  finish(rig);
  rig.restart();
  for (const Exchange*& turn : turns) turn = &rig.submit(joined(turn->tokens(), random_tokens(9, 7)));
  finish(rig);
  for (const Exchange* turn : turns) {
    EXPECT_EQ(turn->reply.reuse.tier, Tier::kDisk);
    EXPECT_TRUE(rig.is_as_if_alone(*turn));
  }
}

TEST_P(Swap, APassThatCannotFitTheGpuIsRefused) {
  const TinyModel tiny(model_path(GetParam()));
  const std::uint64_t room = tiny.runner.new_sequence().cost_at(1, 1);
  Runner runner(*tiny.model, *tiny.backend, 2, 0,
                MemoryBudget(std::make_shared<SwapSpace>(*tiny.backend, SwapSpace::Limits{room, 10 * room})));
  std::array sequences = {runner.new_sequence(), runner.new_sequence()};
  const std::array batch = {Span{sequences.data(), prompt(0, 1)}, Span{&sequences[1], prompt(1, 1)}};
  EXPECT_TRUE(fails_with([&] { runner.forward(batch); }, {"one pass", "--device-memory"}));
}

TEST_P(Swap, ADraftModelGivesUpItsStateBeforeAnyIsSwapped) {
  ServingRig::Setup setup = with_room_for(1, 128);
  setup.draft_model = setup.model;
  setup.options.drafts.length = 2;
  ServingRig rig(setup);
  const Exchange& exchange = rig.answer(random_tokens(70, 1), 30);
  EXPECT_TRUE(rig.is_as_if_alone(exchange));
  EXPECT_LE(exchange.reply.accepted_drafts, 2U);
}

TEST_P(Swap, APromptMustFitTheGpuByItself) {
  ServingRig rig(with_room_for(1, 64));
  EXPECT_TRUE(fails_with([&] { rig.submit(random_tokens(200, 1)); }, {"200 tokens need", "holds 64"}));
}

// A hybrid, and a model with sliding windows and no recurrent state.
INSTANTIATE_TEST_SUITE_P(Families, Swap, testing::Values("kimi-mlx", "afmoe-mlx"));

}  // namespace
}  // namespace sluice::test
