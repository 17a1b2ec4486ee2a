#include "hub/fixture.h"

namespace sluice::test {
namespace {

class HubRanges : public HubTest {
 protected:
  std::shared_ptr<const File> weights_of(const hub::Download& download) const {
    return download.remote_files().at(snapshot() / "model.safetensors");
  }
  static std::string bytes_of(const File& file, std::size_t offset, std::size_t size) {
    std::string bytes(size, '\0');
    file.read(offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }
};

TEST_F(HubRanges, ReadsFromTheHubWithoutTouchingTheCacheAndThenFromTheDisk) {
  hub::Download download = start();
  const std::shared_ptr<const File> file = weights_of(download);
  EXPECT_EQ(file->size(), weights.size());
  EXPECT_EQ(bytes_of(*file, 0, 8), weights.substr(0, 8));
  EXPECT_EQ(bytes_of(*file, 8, 1000), weights.substr(8, 1000));
  for (int times = 0; times < 2; ++times) EXPECT_EQ(bytes_of(*file, 90'000, 4), weights.substr(90'000, 4));
  EXPECT_TRUE(fails_with([&] { bytes_of(*file, weights.size() - 1, 2); }, {"cut short"}));
  EXPECT_EQ(ranges(), (std::vector<std::string>{"bytes=0-32767", "bytes=90000-90003"}));
  EXPECT_EQ(files_under(root() / "blobs"),
            (Names{server.blob_name("config.json"), server.blob_name("tokenizer.json")}));
  EXPECT_EQ(files_under(snapshot()), (Names{"config.json", "tokenizer.json"}));
  EXPECT_EQ(cached(), std::nullopt);

  download.finish(nullptr);
  EXPECT_EQ(bytes_of(*file, 0, weights.size()), weights);
  EXPECT_EQ(file->stamp(), File(file->path()).stamp());
  EXPECT_EQ(ranges().size(), 3U);
}

TEST_F(HubRanges, TakesItsRangeFromAServerThatIgnoresRanges) {
  replace_reply("model.safetensors", kAlways, {200, weights});
  const std::shared_ptr<const File> file = weights_of(start());
  EXPECT_EQ(bytes_of(*file, 0, 8), weights.substr(0, 8));
  EXPECT_EQ(bytes_of(*file, 90'000, 40), weights.substr(90'000, 40));
  EXPECT_TRUE(waits.empty());
}

TEST_F(HubRanges, RetriesAShortOrMisplacedRange) {
  const MockReply misplaced{206, weights.substr(5, 32768), {{"Content-Range", "bytes 5-32772/100000"}}};
  const MockReply too_short{206, "0 1", {{"Content-Range", "bytes 0-2/100000"}}};
  for (const MockReply& reply : {misplaced, too_short, MockReply{200, weights, {}, 100}, MockReply{503}}) {
    replace_reply("model.safetensors", 1, reply);
    EXPECT_EQ(bytes_of(*weights_of(start()), 0, 200), weights.substr(0, 200));
  }
  EXPECT_EQ(waits, std::vector<int>(4, 1));
  replace_reply("model.safetensors", 1, {404});
  EXPECT_THROW(bytes_of(*weights_of(start()), 0, 8), hub::TransferError);
}

TEST_F(HubRanges, RefusesAHeaderThatTheHashDidNotCover) {
  tamper("model.safetensors", 1, [](MockReply& reply) { reply.body[3] ^= 1; });
  hub::Download download = start();
  bytes_of(*weights_of(download), 0, 8);
  EXPECT_TRUE(fails_with([&] { download.finish(nullptr); }, {"model.safetensors", "differs"}));
  EXPECT_EQ(pulled_weights(), weights);
}

}  // namespace
}  // namespace sluice::test
