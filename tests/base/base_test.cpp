#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "base/numeric.h"
#include "support/support.h"

namespace sluice {
namespace {

TEST(Json, ALoneSurrogateBecomesTheReplacementCharacter) {
  EXPECT_EQ(parse_json(R"("\ud83d\ude00 \ud83d \ude00 \ud83d\ud83d\ude00 \\ud83d")", "").get<std::string>(),
            "\U0001F600 \uFFFD \uFFFD \uFFFD\U0001F600 \\ud83d");
  EXPECT_TRUE(test::fails_with([] { parse_json(R"("\ud83d)", "cut"); }, {"cut", "not valid JSON"}));
}

TEST(Half, EveryFiniteValueFollowsTheIeeeFormulaAndComesBack) {
  for (unsigned bits = 0; bits < 0x10000; ++bits) {
    const int exponent = static_cast<int>((bits >> 10) & 31);
    if (exponent == 31) continue;
    const double magnitude =
        exponent == 0 ? std::ldexp(bits & 1023, -24) : std::ldexp(1024 + (bits & 1023), exponent - 25);
    const float value = f16_to_float(static_cast<std::uint16_t>(bits));
    ASSERT_EQ(value, bits & 0x8000 ? -magnitude : magnitude);
    ASSERT_EQ(float_to_f16(value), bits);
  }
}

TEST(Half, RoundsTiesToEvenAndKeepsWhatIsNotFinite) {
  EXPECT_EQ(float_to_f16(1 + 0x1p-11F), 0x3C00);
  EXPECT_EQ(float_to_f16(1 + 0x3p-11F), 0x3C02);
  EXPECT_EQ(float_to_f16(0x1p-25F), 0);
  EXPECT_EQ(float_to_f16(65519), 0x7BFF);
  EXPECT_EQ(float_to_f16(65520), 0x7C00);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(OutputFile, ReplacesTheOldFileOnlyOnCommit) {
  const test::TempDir folder;
  const Path path = folder.write("out.txt", "old");
  OutputFile(path).write("abandoned");
  EXPECT_EQ(read_text_file(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

  OutputFile output(path);
  output.write("new");
  output.commit();
  EXPECT_EQ(read_text_file(path), "new");
}

TEST(FormatBytes, UsesThreeDigitsAndDecimalUnits) {
  EXPECT_EQ(format_bytes(999), "999 B");
  EXPECT_EQ(format_bytes(999'999), "1 MB");
  EXPECT_EQ(format_bytes(8'433'898'336), "8.43 GB");
}

TEST(Sizes, AreBinaryUnlessTheySayOtherwise) {
  for (const auto& [text, bytes] : {std::pair{"0", 0UL},
                                    {"4096", 4096UL},
                                    {"20G", 20UL << 30},
                                    {"1.5 gib", 3UL << 29},
                                    {"500MB", 500'000'000UL},
                                    {"2k", 2048UL}})
    EXPECT_EQ(parse_bytes(text), bytes) << text;
  for (const char* text : {"", "G", "-1G", "20X", "20GG", "1e3", "nan", "inf", "99999999999T"})
    EXPECT_TRUE(test::fails_with([&] { parse_bytes(text); }, {"expected a size"})) << text;
}

}  // namespace
}  // namespace sluice
