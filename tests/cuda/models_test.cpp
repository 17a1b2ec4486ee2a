// The tiny checkpoints, end to end.
#include "cuda/placings.h"
#include "engine/serving_rig.h"
#include "models/published.h"
#include "ops/rig.h"
#include "support/families.h"

namespace sluice::test {
namespace {

TEST_P(Published, ExactLogitsMatchOnTheCard) {
  EXPECT_LE(errors_on(gpu(Precision::kExact)).largest, kExactTolerance);
}

TEST_P(Published, FastLogitsMatchOnTheCard) {
  EXPECT_LE(errors_on(gpu()).median_divergence, GetParam().fast_tolerance);
}

INSTANTIATE_TEST_SUITE_P(Cuda, Published, testing::ValuesIn(all_checkpoints()), Published::name);

class CudaFamily : public testing::TestWithParam<TestFamily> {
 protected:
  static Path path() { return model_path(GetParam().model); }
};

// The sequences change places in the batch, cross a page's edge, and move to other memory when they are
// forked.
TEST_P(CudaFamily, ReplayedStepsGiveTheBitsOfOnePass) {
  constexpr std::array<std::size_t, 2> kLengths = {61, 3};
  constexpr std::size_t kSteps = 6;
  TinyModel tiny(path(), gpu());
  std::vector<Sequence> sequences;
  sequences.reserve(kLengths.size() + 1);
  for (std::size_t i = 0; i < kLengths.size(); ++i)
    tiny.runner.feed({&sequences.emplace_back(tiny.runner.new_sequence()), prompt(100 * i, kLengths[i])});
  std::array<Logits, kLengths.size()> got;
  for (std::size_t step = 0; step < kSteps; ++step) {
    if (step == 4) sequences.push_back(sequences[1].fork());
    std::vector<Span> batch;
    for (const std::size_t i : {step % 2, 1 - step % 2})
      batch.push_back({&sequences[i], prompt(100 * i + kLengths[i] + step, 1), 1, collect(got[i])});
    tiny.runner.forward(batch);
  }
  for (std::size_t i = 0; i < kLengths.size(); ++i) {
    const Logits whole = tiny.logits(prompt(100 * i, kLengths[i] + kSteps));
    EXPECT_TRUE(std::equal(got[i].rbegin(), got[i].rend(), whole.rbegin())) << i;
  }
}

TEST_P(CudaFamily, SnapshotsTheDiskAndDraftsChangeNoLogit) {
  const TempDir folder;
  ServingRig::Setup setup{
      .model = path(),
      .chunk = 40,
      .options = {.disk = {{folder.path(), "tiny"}}, .drafts = {DraftOptions::Source::kMtp, nullptr, 2}},
      .placing = on_gpus()};
  if (!GetParam().has_mtp_head()) {  // it drafts for itself
    setup.options.drafts = {.length = 2};
    setup.draft_model = path();
  }
  ServingRig rig(setup);
  const Tokens start = random_tokens(66, 1);
  const Exchange& first = rig.submit({.prompt = start, .max_tokens = 4, .sampling = {.temperature = 0}});
  const Exchange& beside = rig.answer(random_tokens(3, 2), 4);
  const Exchange& next = rig.answer(joined(first.tokens(), random_tokens(2, 3)), 2);
  rig.restart();
  const Exchange& later = rig.answer(joined(next.tokens(), random_tokens(2, 4)), 2);
  EXPECT_EQ(next.reply.reuse.tier, Tier::kMemory);
  EXPECT_EQ(later.reply.reuse.tier, Tier::kDisk);
  EXPECT_GT(GetParam().has_mtp_head() ? first.reply.rejected_drafts : first.reply.accepted_drafts, 0U);
  for (const Exchange* exchange : {&first, &beside, &next, &later})
    EXPECT_TRUE(rig.is_as_if_alone(*exchange));
}

TEST_P(CudaFamily, RanksGiveTheBitsOfOneCard) {
  const auto logits = [](const Placing& placing) {
    return PlacedModel(path(), placing, kTerms).logits(prompt(0, 14));
  };
  const Logits alone = logits(on_gpus());
  EXPECT_TRUE(logits(on_gpus(3)) == alone);
  if (!GetParam().has_experts) return;
  EXPECT_TRUE(logits(on_gpus(2, cluster::Split::kExperts)) == alone);
}

INSTANTIATE_TEST_SUITE_P(Families, CudaFamily, testing::ValuesIn(slow_suite_families()),
                         [](const auto& each) { return each.param.name; });

TEST(CudaDrafts, TheHeadGuessesAsOnTheCpu) {
  const auto guess = [](std::unique_ptr<Backend> backend) {
    TinyModel tiny(model_path("qwen3.5-moe"), std::move(backend), 50, {.mtp_head = true});
    Sequence sequence = tiny.runner.new_sequence();
    tiny.runner.feed({&sequence, prompt(0, 9)});
    std::vector<Token> draft_tokens;
    Floats all;
    tiny.runner.propose(
        std::array{MtpProposal{&sequence, 5, 4, &draft_tokens, [&](std::span<const float> logits) {
                                 all.insert(all.end(), logits.begin(), logits.end());
                               }}});
    EXPECT_EQ(draft_tokens.size(), 4U);
    return all;
  };
  EXPECT_LE(largest_difference(guess(gpu(Precision::kExact)),
                               guess(make_cpu_backend({.precision = Precision::kExact}))),
            kExactTolerance);
}

TEST(CudaSampling, TheLargestLogitsAreFound) {
  constexpr std::size_t kVocabulary = 20'011;
  Rig rig("cuda_fast");
  Floats logits;
  std::mt19937 random(1);
  for (std::size_t i = 0; i < 4 * kVocabulary; ++i)
    logits.push_back(std::normal_distribution<float>(-3, 2)(random));
  for (std::size_t i = 0; i < 20; ++i) logits[kVocabulary + 256 * i] += 50;  // all in one bucket
  logits[2 * kVocabulary + 77] = -INFINITY;
  logits[4 * kVocabulary - 1] = NAN;
  const std::array temperatures = {0.6F, 30.0F, 1.0F, 0.0F};
  const std::span<const TopLogits> tops =
      rig->gpu()->top_logits(rig.tensor(kVocabulary, logits), temperatures);
  for (std::size_t row = 0; row < 2; ++row) {
    std::map<Token, float> expected;
    std::map<Token, float> found;
    double others = 0;
    for (std::size_t token = 0; token < kVocabulary; ++token) {
      if (const float value = logits[row * kVocabulary + token]; value > tops[row].bound) {
        expected[static_cast<Token>(token)] = value;
      } else {
        others += std::exp((double{value} - tops[row].bound) / temperatures[row]);
      }
    }
    for (const auto& [value, token] : tops[row].largest) found[token] = value;
    EXPECT_EQ(found, expected);
    EXPECT_NEAR(tops[row].others, others, 1e-5 * others);
  }
  EXPECT_GT(tops[0].largest.size(), 128U);
  EXPECT_EQ(tops[1].largest.size(), 5U);
  EXPECT_TRUE(tops[2].largest.empty() && tops[3].largest.empty());
}

TEST(CudaSampling, RepliesFromTheLargestLogitsAreThoseFromAll) {
  ServingRig rig({.model = model_path("qwen3.5-moe"),
                  .options = {.drafts = {DraftOptions::Source::kMtp, nullptr, 2}},
                  .placing = on_gpus()});
  const auto submit = [&](const Sampling& sampling) -> const Exchange& {
    return rig.submit(
        {.prompt = random_tokens(3, 1), .max_tokens = 4, .sampling = sampling, .needs_all_logits = false});
  };
  const Exchange& greedy = submit({.temperature = 0});
  const Exchange& narrow = submit({.presence_penalty = 1.5F, .top_k = 20, .top_p = 0.95F});
  const Exchange& wide = submit({.top_p = 0.95F});
  const Exchange& whole = submit({});
  rig.finish();
  for (const Exchange* exchange : {&greedy, &narrow, &wide, &whole}) {
    EXPECT_TRUE(rig.is_as_if_alone(*exchange));
    EXPECT_TRUE(exchange->logits.back().empty());
  }
}

// The model is its own draft model, so every draft must be accepted.
TEST(CudaSampling, ADraftModelDraftsFromItsLargestLogits) {
  ServingRig rig({.model = model_path("llama"),
                  .options = {.drafts = {.length = 2}},
                  .draft_model = model_path("llama"),
                  .placing = on_gpus()});
  const Exchange& exchange =
      rig.answer({.prompt = random_tokens(3, 1), .max_tokens = 7, .sampling = {.temperature = 0}});
  EXPECT_TRUE(rig.is_as_if_alone(exchange));
  EXPECT_EQ(std::pair(exchange.reply.accepted_drafts, exchange.reply.rejected_drafts),
            std::pair(std::size_t{4}, std::size_t{0}));
}

TEST(CudaFailures, ANaNFailsItsOwnSequenceEvenWithoutLogits) {
  const EditedModel edited("kimi");
  edited.poison("model.embed_tokens.weight", 9);
  TinyModel tiny(edited.path(), gpu());
  for (const std::size_t logit_rows : {0, 1}) {
    Sequence non_finite = tiny.runner.new_sequence();
    Sequence sound = tiny.runner.new_sequence();
    const Tokens bad = {5, 6, 9, 7};
    const Tokens good = {5, 6, 7};
    Logits got;
    const std::array batch = {Span{&non_finite, bad},
                              Span{&sound, std::span(good).first(2), logit_rows, collect(got)}};
    EXPECT_TRUE(fails_with([&] { tiny.runner.forward(batch); }, {"position 2", "not finite"}));
    EXPECT_FALSE(non_finite.is_intact());
    tiny.runner.feed({&sound, std::span(good).last(1), 1, collect(got)});
    EXPECT_TRUE(got.back() == tiny.logits(good).back());
  }
}

}  // namespace
}  // namespace sluice::test
