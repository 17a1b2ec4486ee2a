// The choice between n-grams and a drafter, at each step.
#include "engine/serving_rig.h"

namespace sluice::test {
namespace {

using Source = DraftOptions::Source;

// Returns how many of a reply's 40 tokens were accepted drafts. By its clock, a pass takes a second and
// drafting takes next to nothing.
std::size_t accepted_drafts(const DraftOptions& drafts, const Sampling& sampling,
                            const Path& draft_model = {}) {
  const Exchange* exchange = nullptr;
  std::size_t seen_rows = 0;
  double now = 0;
  const auto clock = [&] {
    const std::size_t rows = exchange == nullptr ? 0 : exchange->logits.size();
    return now += std::exchange(seen_rows, rows) == rows ? 1e-3 : 1;
  };
  ServingRig rig({.model = model_path("qwen3.5-moe"),
                  .options = {.drafts = drafts, .clock = clock},
                  .draft_model = draft_model});
  exchange = &rig.submit({.prompt = random_tokens(30, 1), .max_tokens = 40, .sampling = sampling});
  rig.finish();
  EXPECT_TRUE(rig.is_as_if_alone(*exchange));
  return std::exchange(exchange, nullptr)->reply.accepted_drafts;
}

TEST(TwoSources, ADrafterThatIsRightServesWhereNoNgramMatches) {
  const Sampling greedy{.temperature = 0};
  for (const std::size_t length : {0, 4}) {
    EXPECT_LT(accepted_drafts({Source::kContext, nullptr, length}, greedy), 10U);
    EXPECT_GT(accepted_drafts({.length = length, .adds_ngrams = true}, greedy, model_path("qwen3.5-moe")),
              25U);
  }
}

TEST(TwoSources, NgramsTakeOverFromAHeadThatIsWrong) {
  const Sampling repeats_one_token{.frequency_penalty = -100, .temperature = 0};
  for (const std::size_t length : {0, 4}) {
    EXPECT_LT(accepted_drafts({Source::kMtp, nullptr, length}, repeats_one_token), 10U);
    EXPECT_GT(accepted_drafts({Source::kMtp, nullptr, length, true}, repeats_one_token), 25U);
  }
}

}  // namespace
}  // namespace sluice::test
