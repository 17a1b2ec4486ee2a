#include <gtest/gtest.h>

#include "loading/sizes.h"

namespace sluice {
namespace {

class Recommending : public testing::Test {
 protected:
  static GgufSize size(const char* tag, double bits, double speed) {
    return {.tag = tag, .fit = Fit::kMemory, .bits_per_weight = bits, .tokens_per_second = speed};
  }
  std::string best() const {
    const GgufSize* found = recommend(sizes);
    return found != nullptr ? found->tag : "none";
  }

  std::vector<GgufSize> sizes = {size("IQ2_XS", 2.4, 30), size("Q3_K_M", 3.9, 40), size("IQ4_XS", 4.3, 32),
                                 size("Q4_K_M", 4.8, 36), size("Q6_K", 6.6, 27),   size("Q8_0", 8.5, 21),
                                 size("BF16", 16, 11)};
};

TEST_F(Recommending, TakesTheLargestThatIsFastEnoughOrElseTheFastestOfGoodQuality) {
  for (const char* expected : {"Q8_0", "Q8_0", "Q4_K_M"}) {
    EXPECT_EQ(best(), expected);
    for (GgufSize& each : sizes) each.tokens_per_second /= 2;
  }
  sizes[4].tokens_per_second = 10;
  EXPECT_EQ(best(), "Q6_K");
}

TEST_F(Recommending, StepsDownAsMemoryRunsOutAndThenStreamsTheSmallest) {
  for (std::size_t count = sizes.size() - 1; count > 0; --count) {
    sizes[count].fit = count % 2 == 0 ? Fit::kStreamed : Fit::kShorterContext;
    EXPECT_EQ(best(), sizes[count - 1].tag);
  }
  sizes[0].fit = Fit::kStreamed;
  EXPECT_EQ(best(), "IQ2_XS");
}

TEST_F(Recommending, PassesOverWhatCannotRunOrBeStored) {
  sizes[5].space = {.total = 9, .missing = 9, .free = 8};
  sizes[4].fit = Fit::kNone;
  EXPECT_EQ(best(), "Q4_K_M");
  for (std::size_t i = 0; i < 4; ++i) sizes[i].fit = Fit::kNone;
  EXPECT_EQ(best(), "BF16");
  sizes.pop_back();
  EXPECT_EQ(best(), "none");
}

}  // namespace
}  // namespace sluice
