// How the scheduler shares its time between images and other requests.
#include "engine/serving_rig.h"
#include "models/families.h"
#include "support/support.h"

namespace sluice::test {
namespace {

class ImageScheduling : public testing::Test {
 protected:
  static constexpr std::size_t kStart = 20;

  ServingRig::Setup setup() {
    return {.model = checkpoint.location().path, .options = {.vision = {&tower, &processor}}};
  }

  Request with_image(const char* name) {
    const PromptImage image{kStart, processor.open(read_bytes(data_path("images") / name), name, "")};
    return {.prompt = random_tokens(image.end() + 10, 1),
            .max_tokens = 5,
            .sampling = {.seed = 1},
            .images = {image}};
  }

  static Checkpoint composed() {
    Checkpoint files({model_path("vision/qwen3.5")});
    read_model(files);
    return files;
  }

  Checkpoint checkpoint = composed();
  VisionTower tower{read_tower(checkpoint, TowerKind::kQwen, 32)};
  ImageProcessor processor{tower.preprocessing, {}};
};

TEST_F(ImageScheduling, RepliesAndPrefillsGoOnWhileAnImageIsEncoded) {
  ServingRig rig(setup());
  const Exchange& stream = rig.submit(random_tokens(5, 2), 2000);
  while (stream.logits.size() < 3) rig.scheduler().step();
  Request request = with_image("large.webp");
  processor.check(*request.images[0].image);
  const Exchange& picture = rig.submit(std::move(request));
  const Exchange& text = rig.submit(random_tokens(60, 3), 1);
  // The image has two slices in each of six stages, and the stream gets a token after every one.
  std::size_t steps = 0;
  for (; rig.scheduler().counters().encoded_images == 0; ++steps) {
    const std::size_t before = stream.logits.size();
    rig.scheduler().step();
    ASSERT_GT(stream.logits.size(), before);
  }
  EXPECT_GE(steps, 12U);
  EXPECT_EQ(text.endings, 1U);
  rig.scheduler().cancel(stream.id);
  rig.finish();
  EXPECT_EQ(picture.reply.tokens.size(), 5U);
  EXPECT_TRUE(rig.is_as_if_alone(text));
}

TEST_F(ImageScheduling, ACancelledPrefillResumesInsideItsImage) {
  ServingRig rig(setup());
  Request cold = with_image("large.webp");
  cold.uses_cache = false;
  const Exchange& wanted = rig.answer(cold);
  Request cut = with_image("large.webp");
  cut.on_prefill = [](std::size_t done, std::size_t /*total*/) { return done < 150; };
  EXPECT_EQ(rig.answer(cut).reply.end, Reply::End::kCancelled);
  const Exchange& resumed = rig.answer(with_image("large.webp"));
  EXPECT_EQ(resumed.reply.reuse.tokens, 200U);
  EXPECT_EQ(resumed.logits, wanted.logits);
  EXPECT_EQ(rig.scheduler().counters().encoded_images, 1U);
}

TEST_F(ImageScheduling, TwoPicturesInTheSameTokensShareNothingInTightMemory) {
  ServingRig::Setup tight = setup();
  tight.room_for = 1;
  tight.of_tokens = 400;
  ServingRig rig(tight);
  const auto long_reply = [&](const char* name, bool uses_cache) {
    Request request = with_image(name);
    request.max_tokens = 250;
    request.uses_cache = uses_cache;
    return request;
  };
  const Exchange& first = rig.submit(long_reply("small.png", true));
  const Exchange& second = rig.submit(long_reply("small-other.png", true));
  rig.finish();
  EXPECT_NE(first.logits, second.logits);
  EXPECT_EQ(first.logits, rig.answer(long_reply("small.png", false)).logits);
  EXPECT_EQ(second.logits, rig.answer(long_reply("small-other.png", false)).logits);
}

TEST_F(ImageScheduling, ImagesNeedATowerAndAPlace) {
  ServingRig rig(setup());
  Request request = with_image("small.png");
  EXPECT_TRUE(fails_with([&] { ServingRig({}).submit(request); }, {"without a vision tower"}));
  request.prompt.resize(kStart + 1);
  EXPECT_TRUE(fails_with([&] { rig.submit(request); }, {"'small.png' has no place"}));
}

}  // namespace
}  // namespace sluice::test
