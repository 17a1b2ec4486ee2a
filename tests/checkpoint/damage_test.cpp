#include <random>

#include "checkpoint/checkpoint.h"
#include "support/support.h"

namespace sluice {
namespace {

using test::fails_with;

std::string safetensors(const std::string& header, std::size_t data_bytes) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header +
         std::string(data_bytes, '\0');
}

std::string one_tensor(const std::string& name, const std::string& type = "F32",
                       const std::string& shape = "[2,3]") {
  return safetensors(
      fmt::format(R"({{"{}":{{"dtype":"{}","shape":{},"data_offsets":[0,24]}}}})", name, type, shape), 24);
}

class Damage : public testing::Test {
 protected:
  void SetUp() override {
    folder.write("config.json", "{}");
    folder.write("model.safetensors.index.json",
                 R"({"weight_map":{"a":"one.safetensors","b":"two.safetensors"}})");
    folder.write("one.safetensors", one_tensor("a"));
    folder.write("two.safetensors", one_tensor("b"));
  }

  Checkpoint open(const std::string& name = "") const {
    return Checkpoint(ModelPath::locate(folder.path() / name));
  }

  testing::AssertionResult refused(std::initializer_list<std::string_view> words,
                                   const std::string& name = "") const {
    return fails_with([&] { open(name); }, words);
  }

  test::TempDir folder;
};

TEST_F(Damage, SoundShardsOpenAndEveryTensorMustBeUsed) {
  Checkpoint checkpoint = open();
  EXPECT_EQ(checkpoint.tensor("a", {2, 1, 3}).rows, 2U);
  EXPECT_TRUE(fails_with([&] { checkpoint.check_all_used(); }, {"two.safetensors", "'b'"}));
  EXPECT_TRUE(fails_with([&] { checkpoint.tensor("b", {3, 2}); }, {"'b'", "shape [2, 3]", "[3, 2]"}));
  EXPECT_TRUE(fails_with([&] { checkpoint.tensor("c", {1}); }, {"'c'", "missing"}));
}

TEST_F(Damage, MissingShard) {
  std::filesystem::remove(folder.path() / "two.safetensors");
  EXPECT_TRUE(refused({"two.safetensors", "missing"}));
}

TEST_F(Damage, ShardCutAtEveryLength) {
  const std::string whole = one_tensor("b");
  for (std::size_t length = 0; length < whole.size(); ++length) {
    folder.write("two.safetensors", whole.substr(0, length));
    EXPECT_TRUE(refused({"two.safetensors"})) << length;
  }
}

TEST_F(Damage, GitLfsPointer) {
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n";
  folder.write("two.safetensors", pointer);
  EXPECT_TRUE(refused({"two.safetensors", "LFS"}));
  folder.write("model.gguf", pointer);
  EXPECT_TRUE(refused({"model.gguf", "LFS"}, "model.gguf"));
}

TEST_F(Damage, ShapeThatOverflows) {
  folder.write("two.safetensors", one_tensor("b", "F32", "[4611686018427387910]"));
  EXPECT_TRUE(refused({"two.safetensors", "shape"}));
}

TEST_F(Damage, UnknownTypeIsRefusedWhenItIsNeeded) {
  folder.write("two.safetensors", one_tensor("b", "F6_E2M3"));
  EXPECT_TRUE(fails_with([&] { open().tensor("b", {2, 3}); }, {"'b'", "F6_E2M3", "BF16"}));
}

TEST_F(Damage, IndexCannotLeaveTheFolder) {
  folder.write("model.safetensors.index.json", R"({"weight_map":{"a":"../one.safetensors"}})");
  EXPECT_TRUE(refused({"index.json", "outside"}));
  for (const char* name : {"/etc/hostname", "a/../../one.safetensors", "..\\u0000"}) {
    folder.write("model.safetensors.index.json", fmt::format(R"({{"weight_map":{{"a":"{}"}}}})", name));
    EXPECT_TRUE(refused({"index.json"})) << name;
  }
}

TEST_F(Damage, OtherQuantizersAreNamed) {
  folder.write("config.json", R"({"quantization_config":{"quant_method":"hqq"}})");
  EXPECT_TRUE(refused({"config.json", "hqq"}));
}

TEST_F(Damage, FileThatShrinksAfterItWasOpened) {
  const StoredMatrix matrix = open().tensor("b", {2, 3});
  std::filesystem::resize_file(folder.path() / "two.safetensors", 10);
  EXPECT_TRUE(fails_with([&] { matrix.read_floats(); }, {"two.safetensors"}));
}

TEST_F(Damage, MissingPartOfASplitGguf) {
  std::filesystem::copy(test::data_path("models/kimi-00001-of-00002.gguf"), folder.path());
  EXPECT_TRUE(refused({"kimi-00002-of-00002.gguf"}, "kimi-00001-of-00002.gguf"));
}

TEST_F(Damage, GgufTypeThatIsNotSupported) {
  std::string bytes = test::read_bytes(test::data_path("models/llama.gguf"));
  const std::string name = "output_norm.weight";
  bytes[bytes.find(name) + name.size() + 4 + 8] = 15;  // after the rank and the one axis
  folder.write("model.gguf", bytes);
  EXPECT_TRUE(refused({"model.gguf", name, "Q8_K", "Q4_K"}, "model.gguf"));
}

TEST_F(Damage, GgufTensorsThatOverlap) {
  std::string bytes = test::read_bytes(test::data_path("models/llama.gguf"));
  const std::string name = "blk.1.attn_norm.weight";
  bytes.replace(bytes.find(name) + name.size() + 4 + 8 + 4, 8, 8, '\0');  // its offset
  folder.write("model.gguf", bytes);
  EXPECT_TRUE(refused({"model.gguf", name, "overlap"}, "model.gguf"));
}

TEST(ModelPath, AFoldersSideFilesAreNoModels) {
  const test::TempDir folder;
  for (const char* name : {"mmproj-F16.gguf", "M.MMPROJ-f16.gguf", "MTP-M-Q8_0.gguf", "imatrix.gguf"})
    folder.write(name, "");
  const Path model = folder.write("M-imatrix-Q4_K_M.gguf", "");
  EXPECT_EQ(ModelPath::locate(folder.path()).path, model);
  folder.write("M-Q8_0.gguf", "");
  EXPECT_TRUE(fails_with([&] { ModelPath::locate(folder.path()); },
                         {"name one of M-Q8_0.gguf, M-imatrix-Q4_K_M.gguf"}));
}

TEST(ModelPath, AFoldersOnlyModelMayBeNamedLikeAnImportanceMatrix) {
  const test::TempDir folder;
  for (const char* name : {"mmproj-F16.gguf", "mtp-M.gguf"}) folder.write(name, "");
  const Path model = folder.write("M-imatrix.gguf", "");
  EXPECT_EQ(ModelPath::locate(folder.path()).path, model);
}

TEST_F(Damage, GgufCutShortOrScrambled) {
  const std::string whole = test::read_bytes(test::data_path("models/llama.gguf"));
  for (const std::size_t length : {0UL, 3UL, 20UL, 700UL, whole.size() / 2, whole.size() - 40}) {
    folder.write("model.gguf", whole.substr(0, length));
    EXPECT_TRUE(refused({"model.gguf"}, "model.gguf")) << length;
  }
  std::mt19937 random(1);
  int refusals = 0;
  for (int round = 0; round < 200; ++round) {
    std::string bytes = whole;
    bytes[random() % 1600] = static_cast<char>(random());
    folder.write("model.gguf", bytes);
    try {
      const Checkpoint checkpoint = open("model.gguf");
      for (const auto& entry : checkpoint.tensors()) {
        ASSERT_LE(entry.second.bytes.offset + entry.second.bytes.size, bytes.size());
      }
    } catch (const Error& error) {
      ++refusals;
      EXPECT_NE(std::string(error.what()).find("model.gguf"), std::string::npos) << error.what();
    }
  }
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace sluice
