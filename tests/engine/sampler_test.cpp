#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "models/tiny_model.h"

namespace sluice::test {
namespace {

// Draws from the probabilities 0.1, 0.4, 0.2 and 0.3, and checks the shares against `weights`.
void expect_shares(const Sampling& sampling, const std::vector<double>& weights) {
  constexpr int kDraws = 3000;
  const std::vector<float> logits = {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  Sampler sampler(sampling, {});
  std::vector<double> shares(4);
  for (int i = 0; i < kDraws; ++i) shares.at(sampler.next(logits)) += 1.0 / kDraws;
  for (std::size_t token = 0; token < 4; ++token) {
    const double p = weights[token] / (weights[0] + weights[1] + weights[2] + weights[3]);
    EXPECT_NEAR(shares[token], p, 4 * std::sqrt(p * (1 - p) / kDraws) + 1e-9) << token;
  }
}

std::vector<Token> draw(const Sampling& sampling, const std::vector<Token>& prompt,
                        const std::vector<float>& logits, std::size_t count) {
  Sampler sampler(sampling, prompt);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = sampler.next(logits);
  return tokens;
}

TEST(Sampler, FollowsTheModelByDefault) { expect_shares({}, {1, 4, 2, 3}); }
TEST(Sampler, TemperatureIsAPower) { expect_shares({.temperature = 0.5}, {1, 16, 4, 9}); }
TEST(Sampler, TinyTemperatureIsGreedy) { expect_shares({.temperature = 1e-30F}, {0, 1, 0, 0}); }
TEST(Sampler, TopK) { expect_shares({.top_k = 2}, {0, 4, 0, 3}); }
TEST(Sampler, TopPKeepsTheTokenThatCrossesIt) { expect_shares({.top_p = 0.75}, {0, 4, 2, 3}); }
TEST(Sampler, TopPOfZeroKeepsTheBest) { expect_shares({.top_p = 0}, {0, 1, 0, 0}); }
TEST(Sampler, TopPAppliesToWhatTopKLeft) { expect_shares({.top_k = 3, .top_p = 0.75}, {0, 4, 0, 3}); }
TEST(Sampler, MinPIsRelativeToTheBest) { expect_shares({.min_p = 0.45F}, {0, 4, 2, 3}); }

// Sorted in full and summed in f64, with many ties, over several of the sampler's runs.
TEST(Sampler, FiltersKeepExactlyWhatAFullSortKeeps) {
  std::mt19937 random(2);
  std::vector<float> logits(700);
  for (float& logit : logits) logit = static_cast<float>(random() % 150) / 50;
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Token a, Token b) { return logits[a] > logits[b]; });
  for (const Sampling& sampling :
       {Sampling{.top_k = 37}, Sampling{.top_p = 0.15F}, Sampling{.top_k = 300, .top_p = 0.2F}}) {
    const std::span<const Token> ranked =
        std::span(order).first(sampling.top_k == 0 ? order.size() : sampling.top_k);
    double missing = 0;
    for (const Token token : ranked) missing += sampling.top_p * std::exp(double{logits[token]});
    std::set<Token> expected;
    for (std::size_t i = 0; i < ranked.size() && missing > 0; ++i) {
      expected.insert(ranked[i]);
      missing -= std::exp(double{logits[ranked[i]]});
    }
    const std::vector<Token> drawn = draw(sampling, {}, logits, 1500);
    EXPECT_EQ(std::set(drawn.begin(), drawn.end()), expected);
  }
  EXPECT_EQ(draw({.temperature = 0}, {}, logits, 1), std::vector{order[0]});
}

TEST(Sampler, TiesGoToTheLowerId) {
  EXPECT_EQ(draw({.temperature = 0}, {}, {1, 3, 3, 2}, 1), std::vector<Token>{1});
  EXPECT_EQ(draw({.top_k = 1}, {}, {1, 3, 3, 2}, 20), std::vector<Token>(20, 1));
}

TEST(Sampler, RepetitionPenaltyCoversThePromptAndBothSigns) {
  EXPECT_EQ(draw({.repetition_penalty = 2, .temperature = 0}, {0}, {3, 2, -1}, 3),
            (std::vector<Token>{1, 0, 0}));
  EXPECT_EQ(draw({.repetition_penalty = 2, .temperature = 0}, {0}, {-2, -3}, 2), (std::vector<Token>{1, 0}));
}

TEST(Sampler, PresenceAndFrequencyPenaltiesCoverTheReplyOnly) {
  EXPECT_EQ(draw({.presence_penalty = 1, .temperature = 0}, {0}, {3, 2.5, 0}, 4),
            (std::vector<Token>{0, 1, 0, 0}));
  EXPECT_EQ(draw({.frequency_penalty = 1, .temperature = 0}, {0}, {3, 1.5, 0}, 5),
            (std::vector<Token>{0, 0, 1, 0, 1}));
}

TEST(Sampler, PenaltiesForgetTokensThatLeaveTheWindow) {
  const auto with_window = [](std::size_t window) {
    Sampling settings{.repetition_penalty = 10, .temperature = 0};
    settings.penalty_window = window;
    return draw(settings, {1, 0}, {4, 3, 2, 1}, 5);
  };
  EXPECT_EQ(with_window(0), (std::vector<Token>{0, 0, 0, 0, 0}));
  EXPECT_EQ(with_window(1), (std::vector<Token>{1, 0, 1, 0, 1}));
  EXPECT_EQ(with_window(2), (std::vector<Token>{2, 1, 0, 2, 1}));
}

TEST(Sampler, DrawsDependOnTheSeedAndThePositionAlone) {
  const std::vector<float> flat(1000);
  const std::vector<Token> tokens = draw({.seed = 5}, {}, flat, 10);
  EXPECT_EQ(draw({.seed = 5}, {1, 2, 3, 4}, flat, 6), std::vector(tokens.begin() + 4, tokens.end()));
  EXPECT_NE(draw({.seed = 5 + (1ULL << 32)}, {}, flat, 10), tokens);
}

TEST(Sampler, DefaultsAreThePublishers) {
  const EditedModel edited("llama");
  const auto defaults = [&](const char* json) {
    std::ofstream(edited.path() / "generation_config.json") << json;
    return Sampling::defaults_of(Checkpoint(ModelPath::locate(edited.path())));
  };
  const Sampling given = defaults(R"({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75})");
  EXPECT_EQ(given.temperature, 0.5F);
  EXPECT_EQ(given.top_k, 20U);
  EXPECT_EQ(given.top_p, 0.75F);
  for (const char* silent : {"{}", R"({"do_sample": true, "eos_token_id": 1})"})
    EXPECT_EQ(std::pair(defaults(silent).temperature, defaults(silent).top_p), std::pair(0.6F, 0.9F));
  EXPECT_EQ(defaults(R"({"temperature": 0.5})").top_p, 1);
  const Sampling qwen = Sampling::defaults_of(Checkpoint(ModelPath::locate(model_path("qwen3.5-moe.gguf"))));
  EXPECT_EQ(std::tuple(qwen.temperature, qwen.top_p, qwen.top_k), std::tuple(0.6F, 0.95F, 20));
  EXPECT_EQ(defaults(R"({"do_sample": false, "temperature": 0.5})").temperature, 0);
  EXPECT_TRUE(fails_with([&] { defaults(R"({"top_p": 7})"); }, {"generation_config.json", "top_p"}));
}

TopLogits top_of(const std::vector<float>& logits, float bound, double temperature,
                 std::vector<Logit>& largest) {
  double others = 0;
  largest.clear();
  for (auto token = static_cast<Token>(logits.size()); token-- > 0;) {
    if (logits[token] > bound) {
      largest.push_back({logits[token], token});
    } else if (temperature != 0) {
      others += std::exp((double{logits[token]} - bound) / temperature);
    }
  }
  return {largest, bound, logits.size(), others};
}

// The processor masks some tokens and raises others, and the penalties work in both directions.
TEST(Sampler, TheLargestLogitsGiveTheSameTokenOrNone) {
  constexpr std::size_t kVocabulary = 1000;
  std::mt19937 random(1);
  std::size_t chosen = 0;
  std::size_t declined = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Sampling settings{.repetition_penalty = seed % 3 == 0 ? 0.8F : 1.3F,
                            .presence_penalty = static_cast<float>(seed % 5) - 1,
                            .temperature = seed % 4 == 0 ? 0 : 0.9F,
                            .top_k = seed % 7 * 6,
                            .top_p = seed % 2 == 0 ? 1 : 0.9F,
                            .seed = seed};
    const LogitsProcessor process = [seed](std::span<float> logits) {
      for (std::size_t token = 0; token < logits.size(); ++token) {
        if (seed % 11 == 0 ? token >= 3 : token % 4 == seed % 8) logits[token] = -INFINITY;
      }
      logits[seed] += static_cast<float>(seed % 3);
    };
    Sampler whole(settings, std::array<Token, 2>{1, 2});
    Sampler partial = whole;
    for (int step = 0; step < 20; ++step) {
      // Quarters make many ties.
      std::vector<float> logits(kVocabulary);
      for (float& logit : logits) logit = std::round(std::normal_distribution<float>(0, 8)(random)) / 4;
      std::vector<Logit> largest;
      const TopLogits top = top_of(logits, static_cast<float>(2 + step % 3), settings.temperature, largest);
      ASSERT_EQ(argmax(top), argmax(logits));
      const std::optional<Token> token = partial.next(top, process);
      ++(token ? chosen : declined);
      ASSERT_EQ(token ? *token : partial.next(logits, process), whole.next(logits, process)) << seed;
    }
  }
  EXPECT_GT(chosen, 1000U);
  EXPECT_GT(declined, 1000U);
}

// The unknown tokens hold much of the probability here, so that a wrong bound on them soon changes a draw.
TEST(Sampler, WithoutTopKTheLargestLogitsGiveTheSameTokenOrNone) {
  constexpr std::size_t kVocabulary = 300;
  std::mt19937 random(3);
  const auto one_of = [&](std::initializer_list<float> values) {
    return values.begin()[random() % values.size()];
  };
  std::size_t chosen = 0;
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const Sampling settings{.repetition_penalty = one_of({1, 1, 1, 0.5F, 2}),
                            .presence_penalty = one_of({0, 0, 0, 1, -1}),
                            .temperature = one_of({1e-30F, 0.3F, 1, 1, 2}),
                            .top_p = one_of({1, 1, 0.95F, 0.6F, 0}),
                            .min_p = one_of({0, 0, 0.001F, 0.02F, 0.3F}),
                            .seed = seed};
    const float bias = one_of({0, 0, 1, -1, -INFINITY});
    const std::size_t period = 1 + random() % 20;
    const LogitsProcessor process = [&](std::span<float> logits) {
      for (std::size_t token = 1; token < logits.size(); token += period) logits[token] += bias;
    };
    std::vector<Token> prompt(random() % 200);
    for (Token& token : prompt) token = static_cast<Token>(random() % kVocabulary);
    Sampler whole(settings, prompt);
    Sampler partial = whole;
    for (int step = 0; step < 10; ++step) {
      std::vector<float> logits(kVocabulary);
      for (float& logit : logits) logit = std::round(std::normal_distribution<float>(-12, 8)(random)) / 4;
      std::vector<Logit> largest;
      const std::optional<Token> token =
          partial.next(top_of(logits, one_of({-3, -1, 0, 1}), settings.temperature, largest), process);
      chosen += token ? 1 : 0;
      ASSERT_EQ(token ? *token : partial.next(logits, process), whole.next(logits, process)) << seed;
    }
  }
  EXPECT_GT(chosen, 10'000U);
}

// The token of rank r has the weight r^-1.5, so the first 300 of 20,000 hold 96% of the probability.
TEST(Sampler, TheLargestLogitsDecideTheDrawsThatFallAmongThem) {
  std::vector<float> logits(20'000);
  for (std::size_t i = 0; i < logits.size(); ++i) logits[i] = -1.5F * std::log(static_cast<float>(i + 1));
  std::vector<Logit> largest;
  const TopLogits top = top_of(logits, logits[300], 1, largest);
  for (const auto& [top_p, expected] : {std::pair(1.0F, 960), std::pair(0.9F, 1000)}) {
    int chosen = 0;
    for (std::uint64_t seed = 0; seed < 1000; ++seed)
      chosen += Sampler({.top_p = top_p, .seed = seed}, {}).next(top) ? 1 : 0;
    EXPECT_NEAR(chosen, expected, 20) << top_p;
  }
}

}  // namespace
}  // namespace sluice::test
