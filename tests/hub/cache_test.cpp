#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <future>

#include "hub/fixture.h"

namespace sluice::test {
namespace {

namespace fs = std::filesystem;

class HubCache : public HubTest {};

TEST_F(HubCache, HasThePythonClientsLayout) {
  server.files["model.safetensors"] = "abc";
  EXPECT_EQ(cached(), std::nullopt);
  EXPECT_EQ(pull(), snapshot());
  // The names are from git hash-object and sha256sum.
  EXPECT_EQ(fs::read_symlink(snapshot() / "tokenizer.json"),
            "../../blobs/ce013625030ba8dba906f756967f9e9ca394464a");
  EXPECT_EQ(fs::read_symlink(snapshot() / "model.safetensors"),
            "../../blobs/ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  EXPECT_EQ(read_text_file(snapshot() / "model.safetensors"), "abc");
  EXPECT_EQ(read_text_file(root() / "refs/main"), server.commit);
  EXPECT_EQ(files_under(root() / "blobs").size(), 3U);
  EXPECT_EQ(cached(), snapshot());
}

TEST_F(HubCache, UsesWhatAnotherToolFetched) {
  cache.write("models--owner--model/refs/main", server.commit);
  cache.write(snapshot().string() + "/config.json", "{}");  // a plain file, as where links are off
  cache.write("blobs/shared", weights);                     // a chain of links into a shared store
  const std::string blob = server.blob_name("model.safetensors");
  fs::create_directory(root() / "blobs");
  fs::create_symlink("../../blobs/shared", root() / "blobs" / blob);
  fs::create_symlink("../../blobs/" + blob, snapshot() / "model.safetensors");
  EXPECT_EQ(cached(), std::nullopt);

  cache.write(snapshot().string() + "/tokenizer.json", "hello\n");
  EXPECT_EQ(cached(), snapshot());
  EXPECT_EQ(pull(), snapshot());
  EXPECT_TRUE(server.requests("/resolve/").empty());
}

TEST_F(HubCache, NewCommitFetchesOnlyWhatChangedAndTakesOverOnceComplete) {
  const Path old_snapshot = pull();
  server.commit = std::string(40, 'b');
  server.files["config.json"] = R"({"new": 1})";
  replace_reply("config.json", 1, {404});
  EXPECT_TRUE(pull_fails({"config.json", "not found"}));
  EXPECT_EQ(cached(), old_snapshot);

  EXPECT_EQ(read_text_file(pull() / "config.json"), R"({"new": 1})");
  EXPECT_EQ(cached(), snapshot());
  EXPECT_EQ(ranges().size(), 1U);
}

TEST_F(HubCache, MendsATruncatedBlobAndADamagedRef) {
  pull();
  fs::resize_file(root() / "blobs" / server.blob_name("model.safetensors"), 10);
  cache.write("models--owner--model/refs/main", "../..");
  EXPECT_EQ(cached(), std::nullopt);
  EXPECT_EQ(pulled_weights(), weights);
  EXPECT_EQ(cached(), snapshot());
}

TEST_F(HubCache, OfflineModeSaysWhatTheCacheLacks) {
  const auto open_offline = [&](Parts parts) { return hub::open_offline("owner/model", parts, environment); };
  EXPECT_TRUE(fails_with([&] { open_offline(Parts::kWholeModel); }, {"owner/model", "HF_HUB_OFFLINE"}));
  EXPECT_TRUE(server.requests().empty());

  pull("", Parts::kTokenizerOnly);
  const std::size_t requests = server.requests().size();
  EXPECT_EQ(open_offline(Parts::kTokenizerOnly), snapshot());
  EXPECT_TRUE(
      fails_with([&] { open_offline(Parts::kWholeModel); }, {"model.safetensors has not been downloaded"}));
  EXPECT_EQ(server.requests().size(), requests);
}

TEST_F(HubCache, CountsWhatIsAlreadyOnTheDisk) {
  leave_partial_weights(weights.substr(0, 1000));
  EXPECT_EQ(start().space().total, weights.size());
  EXPECT_EQ(start().space().missing, weights.size() - 1000);
  pull();
  server.commit = std::string(40, 'b');
  EXPECT_EQ(start().space().missing, 0U);
  EXPECT_TRUE(start().remote_files().empty());
}

TEST_F(HubCache, ChecksFreeSpaceBeforeFetchingWeights) {
  constexpr std::uint64_t kHuge = 17'000'000'000'000;
  if (fs::space(cache.path()).available >= kHuge) GTEST_SKIP() << "this disk is too large to fill";
  tamper("/tree/", 1, [&](MockReply& reply) {
    const std::string size = fmt::format(R"({{"size": {})", weights.size());
    reply.body.replace(reply.body.find(size), size.size(), fmt::format(R"({{"size": {})", kHuge));
  });
  EXPECT_TRUE(pull_fails({"needs 17 TB", "free"}));
  EXPECT_TRUE(ranges().empty());
}

TEST_F(HubCache, NamesAFolderThatCannotBeCreated) {
  environment.cache = cache.write("file", "");
  EXPECT_TRUE(pull_fails({environment.cache.string(), "cannot create"}));
}

TEST_F(HubCache, WaitsForTheLockAndUsesItsHoldersBlob) {
  const std::string blob = server.blob_name("model.safetensors");
  const Path lock_file = cache.write(".locks/models--owner--model/" + blob + ".lock", "");
  const Descriptor lock(open(lock_file.c_str(), O_RDWR));
  ASSERT_EQ(flock(lock.get(), LOCK_EX), 0);

  auto result = std::async(std::launch::async, [&] { return pulled_weights(); });
  EXPECT_EQ(result.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  cache.write("models--owner--model/blobs/" + blob, weights);
  flock(lock.get(), LOCK_UN);
  EXPECT_EQ(result.get(), weights);
  EXPECT_TRUE(ranges().empty());
}

TEST_F(HubCache, ConcurrentPullsFetchEachFileOnce) {
  auto other = std::async(std::launch::async, [&] { return pulled_weights(); });
  EXPECT_EQ(pulled_weights(), weights);
  EXPECT_EQ(other.get(), weights);
  EXPECT_EQ(server.requests("/resolve/").size(), 3U);
}

TEST_F(HubCache, ProgressRisesToTheTotalOfAllShards) {
  server.files.erase("model.safetensors");
  server.files["a.safetensors"] = weights.substr(0, 1000);
  server.files["b.safetensors"] = weights.substr(1000);
  server.files["model.safetensors.index.json"] =
      R"({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}})";
  std::vector<std::uint64_t> steps;
  progress = [&](std::string_view file, std::uint64_t done, std::uint64_t total) {
    EXPECT_TRUE(server.files.contains(std::string(file)));
    EXPECT_EQ(total, weights.size());
    steps.push_back(done);
  };
  pull();
  ASSERT_FALSE(steps.empty());
  EXPECT_TRUE(std::is_sorted(steps.begin(), steps.end()));
  EXPECT_EQ(steps.back(), weights.size());

  steps.clear();
  pull();
  EXPECT_TRUE(steps.empty());
}

}  // namespace
}  // namespace sluice::test
