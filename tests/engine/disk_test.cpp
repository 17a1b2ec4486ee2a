#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>

#include "engine/serving_rig.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;

class Disk : public testing::Test {
 protected:
  ServingRig::Setup setup(const char* model = "kimi-mlx") const {
    return {.model = model_path(model), .options = {.disk = {{folder.path(), model}}}};
  }

  std::vector<Path> files(std::string_view extension = "") const {
    std::vector<Path> paths;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file() && (extension.empty() || entry.path().extension() == extension))
        paths.push_back(entry);
    }
    std::ranges::sort(paths);
    return paths;
  }

  std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const Path& path : files()) sum += file_size(path);
    return sum;
  }

  static Reuse after_restart(ServingRig& rig, const Tokens& tokens) {
    rig.restart();
    const Exchange& exchange = rig.answer(tokens, 1);
    EXPECT_TRUE(rig.is_as_if_alone(exchange));
    rig.scheduler().cache().collect(true);
    return exchange.reply.reuse;
  }

  const TempDir folder;
  const Tokens prompt = random_tokens(200, 1);
};

TEST_F(Disk, ARestartReadsEveryFamilysStateFromOneFolder) {
  for (const char* model : {"kimi-mlx", "k3-mlx", "afmoe", "qwen3.5-moe", "llama"}) {
    ServingRig rig(setup(model));
    EXPECT_EQ(rig.answer(prompt).reply.reuse.tokens, 0U);
    const Reuse reuse = after_restart(rig, joined(prompt, random_tokens(30, 2)));
    EXPECT_EQ(std::pair(reuse.tokens, reuse.tier), std::pair(199UL, Tier::kDisk)) << model;
    EXPECT_EQ(rig.scheduler().counters().prefilled_tokens, 31U);
    EXPECT_EQ(rig.scheduler().counters().disk_hits, 1U);
  }
}

TEST_F(Disk, SharedPagesAreStoredOnceAndPrivately) {
  ServingRig rig(setup());
  rig.answer(prompt);
  const Reuse reuse = after_restart(rig, joined(first_of(prompt, 140), random_tokens(60, 2)));
  EXPECT_EQ(std::pair(reuse.tokens, reuse.matched), std::pair(0UL, 128UL));
  EXPECT_EQ(files(".page").size(), 3U + 1);
  EXPECT_EQ(after_restart(rig, first_of(prompt, 135)).tokens, 128U);  // where the two were seen to part
  for (const auto& entry : fs::recursive_directory_iterator(folder.path()))
    EXPECT_EQ(entry.status().permissions() & ~fs::perms::owner_all, fs::perms::none) << entry;
}

TEST_F(Disk, StateIsKeyedByAllThatChangesItsBits) {
  ServingRig(setup("qwen3.5-moe")).answer(prompt);
  std::vector<ServingRig::Setup> others(5, setup("qwen3.5-moe"));
  others[0].options.disk = {folder.path(), "other weights"};
  others[1].cpu.precision = Precision::kExact;
  others[2].cpu.cache = CacheType::kQ8;
  others[3].options.drafts.source = DraftOptions::Source::kHead;
  others[4].model = model_path("qwen3-next");  // of the same shape, and passed off under the same name
  for (const ServingRig::Setup& other : others)
    EXPECT_EQ(ServingRig(other).answer(prompt).reply.reuse.tokens, 0U);

  ServingRig::Setup same_bits = setup("qwen3.5-moe");
  same_bits.chunk = 7;
  same_bits.cpu.threads = 3;
  EXPECT_EQ(ServingRig(same_bits).answer(prompt).reply.reuse.tokens, 199U);
}

TEST_F(Disk, AnyDamageCostsOneRecomputation) {
  ServingRig rig(setup());
  after_restart(rig, prompt);
  const std::vector<Path> all = files();
  ASSERT_EQ(all.size(), 4U);
  const TempDir pristine;
  fs::copy(folder.path(), pristine.path(), fs::copy_options::recursive);
  const auto expect_recovery = [&](std::uint64_t failures) {
    EXPECT_EQ(after_restart(rig, prompt).tokens, 0U);
    EXPECT_EQ(rig.scheduler().counters().cache.disk.failures, failures);
    EXPECT_GE(after_restart(rig, prompt).tokens, prompt.size() - kLeastGain);
    for (const Path& path : files()) fs::remove(path);
    fs::copy(pristine.path(), folder.path(), fs::copy_options::recursive);
  };
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::string whole = read_text_file(all[i]);
    std::vector<std::string> spoilt = {"", whole.substr(0, whole.size() - 1), whole + "x",
                                       read_text_file(all[(i + 1) % 3])};
    for (const std::size_t at : {0UL, 12UL, 20UL, 48UL, whole.size() / 2, whole.size() - 1})
      spoilt.emplace_back(whole)[at] ^= 2;
    for (const std::string& contents : spoilt) {
      std::ofstream(all[i], std::ios::binary) << contents;
      expect_recovery(1);
    }
    fs::remove(all[i]);
    expect_recovery(0);
  }
}

TEST_F(Disk, ADamagedSnapshotFallsBackToTheOneBefore) {
  ServingRig rig(setup());
  rig.answer({.prompt = prompt, .snapshot_at = {90}, .max_tokens = 1});
  rig.restart();
  for (const Path& path : files(".snapshot")) {
    if (path.stem().extension() == ".199") fs::resize_file(path, 100);
  }
  EXPECT_EQ(after_restart(rig, prompt).tokens, 90U);
}

TEST_F(Disk, TheLimitEvictsWhatWasUsedLongestAgoAndNoForeignFile) {
  ServingRig rig(setup());
  after_restart(rig, prompt);
  const std::uint64_t limit = bytes() * 7 / 2;
  const Path foreign = folder.write("pages/notes.page", "mine");
  const Path leftover =
      folder.write("pages/" + files(".page").front().filename().string() + ".77.partial", "half");
  rig.options().disk = {folder.path(), "kimi-mlx", limit};
  for (unsigned i = 2; i < 8; ++i) {
    after_restart(rig, random_tokens(200, i));
    EXPECT_LE(bytes(), limit);
    EXPECT_EQ(after_restart(rig, prompt).tokens, 199U);
  }
  EXPECT_EQ(after_restart(rig, random_tokens(200, 7)).tokens, 199U);
  EXPECT_EQ(after_restart(rig, random_tokens(200, 2)).tokens, 0U);
  EXPECT_TRUE(exists(foreign));
  EXPECT_FALSE(exists(leftover));

  after_restart(rig, random_tokens(2000, 8));  // can never fit, so it displaces nothing
  EXPECT_EQ(after_restart(rig, random_tokens(200, 2)).tokens, 199U);
}

TEST_F(Disk, WritesThatFailLeaveNothingBehindAndDoNotStopTheEngine) {
  ServingRig rig(setup());
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{20'000, usual.rlim_max};  // holds a page, but no snapshot
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  after_restart(rig, prompt);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_GT(rig.scheduler().counters().cache.disk.failures, 0U);
  EXPECT_EQ(files(), files(".page"));
  EXPECT_EQ(after_restart(rig, prompt).tokens, 0U);
  EXPECT_GE(after_restart(rig, prompt).tokens, prompt.size() - kLeastGain);
}

TEST_F(Disk, AWriterThatIsHeldUpDoesNotHoldUpAReply) {
  ServingRig rig(setup());
  {
    const Descriptor other(open((folder.path() / "pages").c_str(), O_RDONLY));
    ASSERT_EQ(flock(other.get(), LOCK_EX), 0);
    EXPECT_EQ(rig.answer(prompt).reply.end, Reply::End::kMaxTokens);
    EXPECT_TRUE(files().empty());
    EXPECT_EQ(rig.scheduler().counters().cache.disk.failures, 0U);  // it has not even given up yet
  }
  EXPECT_EQ(after_restart(rig, prompt).tokens, 199U);
}

TEST_F(Disk, TwoEnginesShareAFolderThatMayBeEmptiedUnderThem) {
  ServingRig first(setup());
  ServingRig second(setup());
  fs::remove_all(folder.path());
  first.answer(prompt);
  first.scheduler().cache().collect(true);
  EXPECT_EQ(second.answer(prompt).reply.reuse.tier, Tier::kDisk);
}

TEST_F(Disk, AFolderThatOthersCanReadIsNotUsed) {
  fs::create_directory(folder.path() / "pages");
  fs::permissions(folder.path() / "pages", fs::perms::all);
  ServingRig rig(setup());
  after_restart(rig, prompt);
  EXPECT_TRUE(files().empty());
}

}  // namespace
}  // namespace sluice::test
