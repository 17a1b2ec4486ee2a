// The expected pixels are Pillow's and torchvision's; see data/images/generate.py.
#include <random>

#include "base/base64.h"
#include "base/file.h"
#include "image/image_processor.h"
#include "support/support.h"

namespace sluice::test {
namespace {

const Preprocessing kQwen{.patch = 16, .merge = 2, .min_pixels = 65536, .max_pixels = 16777216};
const Preprocessing kKimi{.fit = Preprocessing::Fit::kPad,
                          .patch = 14,
                          .merge = 2,
                          .max_pixels = 65536 * 14 * 14,
                          .max_side = 7168,
                          .background = {255, 180, 8, true}};

std::string file_of(const std::string& name) { return read_bytes(data_path("images") / name); }

std::vector<std::string> names_with_pixels() {
  std::vector<std::string> names;
  for (const Path& path : std::filesystem::directory_iterator(data_path("images"))) {
    if (path.extension() == ".rgba") names.push_back(path.stem());
  }
  std::ranges::sort(names);
  return names;
}

TEST(Pictures, EveryKindDecodesAsInPillow) {
  ASSERT_EQ(names_with_pixels().size(), 28U);
  for (const std::string& name : names_with_pixels()) {
    const Picture picture(file_of(name));
    const std::string expected = file_of(name + ".rgba");
    ASSERT_EQ(picture.size().area() * sizeof(Pixel), expected.size()) << name;
    std::vector<Pixel> row(picture.size().width);
    std::size_t wrong = 0;
    for (std::size_t y = 0; y < picture.size().height; ++y) {
      picture.read_row(y, row);
      for (std::size_t x = 0; x < row.size(); ++x) {
        Pixel wanted;
        std::copy_n(&expected[(y * row.size() + x) * sizeof(Pixel)], sizeof(Pixel), wanted.begin());
        const bool is_invisible = wanted[3] == 0 && row[x][3] == 0;
        wrong += is_invisible || row[x] == wanted ? 0 : 1;
      }
    }
    EXPECT_EQ(wrong, 0U) << name;
  }
}

TEST(Pictures, OnesThatAreCutShortAreRefused) {
  for (const char* name : {"small.png", "adam7.png", "tall.jpg", "progressive.jpg", "large.webp",
                           "lossy.webp", "transparent.gif"}) {
    const std::string file = file_of(name);
    for (const std::size_t size : {std::size_t{13}, file.size() / 2, file.size() - 40})
      EXPECT_TRUE(fails_with([&] { return Picture(file.substr(0, size)).size(); }, {"is a damaged"}))
          << name << size;
  }
  EXPECT_TRUE(fails_with([] { read_picture_header(""); }, {"is not a PNG"}));
}

TEST(Pictures, ChangedBytesGiveAPictureOrAnError) {
  std::mt19937 random(1);
  ImageProcessor processor(kKimi, {.tokens = 4, .decoding_bytes = 1 << 20});
  std::size_t refused = 0;
  for (const std::string& name : names_with_pixels()) {
    for (std::size_t round = 0; round < 60; ++round) {
      std::string file = file_of(name);
      for (std::size_t changes = 1 + random() % 3; changes > 0; --changes)
        file[random() % (round % 2 == 0 ? file.size() : 48)] = static_cast<char>(random());
      try {
        const auto image = processor.open(file, name, "");
        EXPECT_EQ(processor.pixels(*image)->size, (Size{image->grid.width * 28, image->grid.height * 28}));
      } catch (const Error& error) {
        EXPECT_TRUE(std::string_view(error.what()).starts_with("'" + name + "' "));
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 500U);
}

TEST(Preprocessing, ResizesAndFillsAsEachPublisherDoes) {
  const Picture picture(file_of("resized/source.png"));
  for (const auto& [name, settings, size] : {std::tuple{"qwen-64", kQwen, Size{64, 32}},
                                             {"qwen-192", kQwen, {192, 96}},
                                             {"kimi-150", kKimi, {150, 70}},
                                             {"kimi-82", kKimi, {82, 38}}}) {
    std::string found;
    for (const Pixel& pixel : settings.apply(picture, size).pixels)
      found.append(pixel.begin(), pixel.begin() + 3);
    EXPECT_TRUE(found == file_of(fmt::format("resized/{}.rgb", name))) << name;
  }
}

// Qwen's sizes are those of transformers' smart_resize, and Kimi's counts are from its specification.
TEST(Preprocessing, ChoosesThePublishersSizes) {
  EXPECT_EQ(kQwen.resized({1280, 800}, 2048), (Size{1280, 800}));
  EXPECT_EQ(kQwen.resized({1920, 1080}, 2048), (Size{1920, 1088}));
  EXPECT_EQ(kQwen.resized({3840, 2160}, 2048), (Size{1920, 1056}));
  EXPECT_EQ(kQwen.resized({400, 336}, 2048), (Size{384, 320}));
  EXPECT_EQ(kQwen.resized({23, 19}, 2048), (Size{288, 256}));
  EXPECT_EQ(kQwen.resized({2400, 14}, 2048), (Size{3360, 32}));
  EXPECT_EQ(kKimi.grid(kKimi.resized({611, 437}, 16384)).area(), 352U);
  EXPECT_EQ(kKimi.grid(kKimi.resized({1920, 1080}, 16384)).area(), 2691U);
}

TEST(Preprocessing, NoPictureExceedsTheLimitOnTokens) {
  std::mt19937 random(2);
  const auto side = [&] { return 1 + random() % (std::size_t{1} << random() % 17); };
  for (std::size_t round = 0; round < 3000; ++round) {
    const Size picture{side(), side()};
    const std::size_t limit = 1 + side() % 4096;
    for (const Preprocessing& settings : {kQwen, kKimi}) {
      const std::size_t tokens = settings.grid(settings.resized(picture, limit)).area();
      ASSERT_TRUE(tokens >= 1 && tokens <= limit)
          << picture.width << "x" << picture.height << " in " << limit;
    }
  }
}

TEST(ImageProcessor, KeysFollowTheFileItsSizeAndTheSalt) {
  ImageProcessor processor(kQwen, {});
  const auto key = [&](const char* name, const char* salt, std::size_t tokens) {
    return processor.open(file_of(name), name, salt, tokens)->key;
  };
  const Token first = key("small.png", "", 100);
  EXPECT_LT(first, 0);
  EXPECT_EQ(key("small.png", "", 200), first);
  for (const Token other :
       {key("small-other.png", "", 100), key("small.png", "a", 100), key("small.png", "", 10)})
    EXPECT_NE(other, first);
  EXPECT_EQ(processor.decoded(), 0U);
}

// The examples are RFC 4648's.
TEST(Base64, TakesLinesAndRefusesWhatIsNotBase64) {
  EXPECT_EQ(to_base64("fooba"), "Zm9vYmE=");
  EXPECT_EQ(from_base64("Zm9v\r\nYg=="), "foob");
  for (const char* text : {"Zm9vY", "Zm9v-Yg==", "http://a/b", "Zg==Zg=="})
    EXPECT_EQ(from_base64(text), std::nullopt) << text;
}

}  // namespace
}  // namespace sluice::test
