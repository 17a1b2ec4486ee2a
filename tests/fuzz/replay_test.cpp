// The fuzzer's targets without the fuzzer: on their seeds, and on the inputs that have shown a fault.
#include "base/file.h"
#include "fuzz/targets.h"

namespace sluice::test::fuzz {
namespace {

class Fuzzed : public testing::TestWithParam<Target> {};

TEST_P(Fuzzed, SeedsAreAcceptedAndKeptInputsShowNoFault) {
  const Inputs seeds = GetParam().seeds();
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) EXPECT_NO_THROW(GetParam().run(seed)) << seed.substr(0, 200);

  std::error_code none_kept;
  for (const Path& path :
       std::filesystem::directory_iterator(data_path("fuzz") / GetParam().name, none_kept)) {
    std::ifstream file(path, std::ios::binary);
    try {
      GetParam().run(std::string(std::istreambuf_iterator<char>(file), {}));
    } catch (const Error&) {
    } catch (const std::exception& fault) {
      ADD_FAILURE() << path << ": " << fault.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzzed, testing::ValuesIn(all_targets()),
                         [](const auto& each) { return std::string(each.param.name); });

}  // namespace
}  // namespace sluice::test::fuzz
