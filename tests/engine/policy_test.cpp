// The engine's choices that need no model.
#include <random>

#include "engine/options.h"
#include "engine/pass_plan.h"
#include "engine/speculative/draft_policy.h"
#include "engine/speculative/suffix_index.h"
#include "support/support.h"

namespace sluice::test {
namespace {

TEST(SuffixIndex, FindsAsLongAMatchAsAFullSearch) {
  std::mt19937 random(5);
  std::vector<Token> tokens;
  SuffixIndex index;
  while (tokens.size() < 5000) {
    const std::size_t from = random() % (tokens.size() + 1);
    for (std::size_t i = 0, count = random() % 8 == 0 ? random() % 50 : 0;
         i < count && from + i < tokens.size(); ++i)
      tokens.push_back(Token{tokens[from + i]});
    tokens.push_back(static_cast<Token>(random() % 100));
    if (random() % 4 == 0) tokens.pop_back();

    const auto length_before = [&](std::size_t next) {
      const auto start = tokens.rend() - static_cast<std::ptrdiff_t>(next);
      return std::min<std::size_t>(std::mismatch(start, tokens.rend(), tokens.rbegin()).first - start,
                                   SuffixIndex::kLongest);
    };
    std::size_t longest = 0;
    for (std::size_t next = 1; next < tokens.size(); ++next) longest = std::max(longest, length_before(next));
    const SuffixIndex::Match match = index.find(tokens);
    ASSERT_EQ(match.length, longest < 2 ? 0 : longest) << tokens.size();
    ASSERT_GE(length_before(match.next), match.length);
  }
}

// The rate of tokens, against plain decoding, on a machine whose passes slow down as the context grows.
double simulated_gain(double chance, double cost_of_a_row) {
  std::mt19937 random(1);
  AcceptanceEstimator acceptance;
  BatchCostModel cost;
  double plain = 0;
  double spent = 0;
  for (int pass = 0; pass < 1000; ++pass) {
    const double level = 1 + pass / 500.0;
    const std::size_t drafts = cost.is_known() ? BatchEstimate{1, cost.seconds(1)}.add_drafts(
                                                     acceptance, 32, 16, cost.seconds_per_row())
                                               : 0;
    const double seconds = level * (1 + cost_of_a_row * static_cast<double>(drafts));
    cost.learn(1 + drafts, seconds * std::uniform_real_distribution(0.9, 1.1)(random));
    spent += seconds;
    bool right = true;
    for (std::size_t i = 0; right && i <= drafts; ++i) {
      plain += level;
      right = std::bernoulli_distribution(chance)(random);
      acceptance.learn(32, right);
    }
  }
  return plain / spent;
}

TEST(DraftPolicy, ComesNearTheBestFixedLengthWithoutKnowingIt) {
  for (const double chance : {0.02, 0.3, 0.6, 0.9, 0.99}) {
    for (const double cost_of_a_row : {0.05, 0.3, 0.9}) {
      double best = 0;
      for (int drafts = 0; drafts <= 16; ++drafts)
        best =
            std::max(best, (1 - std::pow(chance, drafts + 1)) / (1 - chance) / (1 + cost_of_a_row * drafts));
      const double gain = simulated_gain(chance, cost_of_a_row);
      EXPECT_GT(gain, 0.9 * best) << chance << " " << cost_of_a_row;
      EXPECT_GT(gain, 0.97) << chance << " " << cost_of_a_row;
    }
  }
}

TEST(PassPlan, TheOldestPromptGetsHalfAndTheShortestTheRest) {
  const auto shared = [](std::size_t tokens, std::vector<PrefillShare> shares) {
    divide_prefill_budget(tokens, shares);
    std::vector<std::size_t> result;
    std::ranges::transform(shares, std::back_inserter(result), &PrefillShare::tokens);
    return result;
  };
  using Sizes = std::vector<std::size_t>;
  EXPECT_EQ(shared(100, {{9000, 9000}, {500, 500}, {30, 30}}), (Sizes{50, 20, 30}));
  EXPECT_EQ(shared(100, {{9000, 9000}, {30, 10}}), (Sizes{90, 10}));
  EXPECT_EQ(shared(100, {{9000, 5}, {500, 500}}), (Sizes{5, 95}));
  EXPECT_EQ(shared(1, {{9000, 9000}, {2, 2}}), (Sizes{1, 0}));
}

TEST(DecodePacer, KeepsAReplyWithinFourTimesItsStepsAndLeavesPrefillMostOfTheTime) {
  constexpr double kStep = 0.1;
  for (const double chunk : {0.15, 0.5, 4.0}) {
    DecodePacer pacer;
    double all = 0;
    double prefill = 0;
    constexpr int kPasses = 500;
    for (int pass = 0; pass < kPasses; ++pass) {
      const bool prefills = pacer.allows_prefill();
      pacer.record(prefills ? chunk : kStep, prefills);
      all += prefills ? chunk : kStep;
      prefill += prefills ? chunk : 0;
    }
    EXPECT_LT(all, 4 * kPasses * kStep) << chunk;
    EXPECT_GT(prefill, (chunk < 3 * kStep ? 0.99 : 0.7) * all) << chunk;
  }
}

TEST(PassPlan, DenseMessageEndsAreThinnedExceptForTheLast) {
  std::vector<std::size_t> ends;
  for (std::size_t end = 50; end <= 1000; end += 50) ends.push_back(end);
  SnapshotPlan plan(512);
  plan.add_message_ends(ends, EngineOptions().message_gap);
  std::vector<std::size_t> stops;
  for (std::size_t at = plan.next(0); at < 1100; at = plan.next(at)) stops.push_back(at);
  EXPECT_EQ(stops, (std::vector<std::size_t>{256, 512, 768, 896, 960, 1024}));
  EXPECT_EQ(plan.due(510, 515), ReusePriority::kInterval);
  EXPECT_EQ(plan.due(512, 515), std::nullopt);
}

}  // namespace
}  // namespace sluice::test
