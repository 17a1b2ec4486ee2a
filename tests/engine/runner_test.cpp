#include <random>

#include "models/tiny_model.h"
#include "ops/cpu/isa.h"
#include "support/families.h"

namespace sluice::test {
namespace {

class SameBits : public testing::TestWithParam<std::string> {
 protected:
  TinyModel tiny{model_path(GetParam())};
};

TEST_P(SameBits, ForAnySplitOfThePromptOnAnyThreads) {
  std::mt19937 random(3);
  for (const std::string& isa : cpu::available_isas()) {
    const Logits whole =
        TinyModel(model_path(GetParam()), make_cpu_backend({1, isa})).logits(prompt_tokens());
    TinyModel threaded(model_path(GetParam()), make_cpu_backend({3, isa}));
    Sequence sequence = threaded.runner.new_sequence();
    Logits pieces;
    for (std::size_t piece = 0; sequence.position() < whole.size(); ++piece) {
      const std::size_t wanted = piece < 3 ? 1 + piece : 1 + random() % (piece % 2 == 0 ? 3 : 70);
      const std::size_t count = std::min(wanted, whole.size() - sequence.position());
      threaded.runner.feed({&sequence, prompt(sequence.position(), count), count, collect(pieces)});
    }
    EXPECT_TRUE(pieces == whole) << isa;
  }
}

TEST_P(SameBits, OnSixtyFourThreadsAndOnSeveralMemoryNodes) {
  const CpuList cpus = os::allowed_cpus();
  for (const KvCacheType cache : {KvCacheType::kQ16, KvCacheType::kQ8, KvCacheType::kInt8}) {
    const Logits whole = TinyModel(model_path(GetParam()), make_cpu_backend({.threads = 1, .cache = cache}))
                             .logits(prompt(0, 260));
    const Topology machine =
        cache != KvCacheType::kQ8 ? Topology{64, {cpus}} : Topology{7, {cpus, cpus, cpus}};
    TinyModel threaded(model_path(GetParam()), make_cpu_backend({.cache = cache, .topology = machine}));
    Sequence sequence = threaded.runner.new_sequence();
    Logits pieces;
    for (const std::size_t count : {1, 255, 1, 2, 1})
      threaded.runner.feed({&sequence, prompt(sequence.position(), count), count, collect(pieces)});
    EXPECT_TRUE(pieces == whole);
  }
}

TEST_P(SameBits, ForAnyChunkSizeAndTheLastRowsAlone) {
  const Logits whole = tiny.logits(prompt(0, 90));
  TinyModel chunked(model_path(GetParam()), make_cpu_backend({.threads = 2}), 7);
  Sequence sequence = chunked.runner.new_sequence();
  Logits last;
  chunked.runner.feed({&sequence, prompt(0, 90), 10, collect(last)});
  EXPECT_TRUE(last == Logits(whole.end() - 10, whole.end()));
}

TEST_P(SameBits, ForANewSequenceAfterALongOne) {
  const Logits fresh = TinyModel(model_path(GetParam())).logits(prompt(100, 5));
  tiny.logits(prompt_tokens());
  EXPECT_TRUE(tiny.logits(prompt(100, 5)) == fresh);
}

TEST_P(SameBits, ForSpansOfUnequalLengthInOneBatchAndEachAlone) {
  const std::vector<std::vector<std::size_t>> rounds = {
      {1, 70, 2, 5}, {3, 1, 0, 66}, {1, 1, 1, 1}, {0, 2, 9, 1}};
  std::vector<Sequence> sequences;
  while (sequences.size() < 4) sequences.push_back(tiny.runner.new_sequence());
  std::vector<Logits> batched(4);
  for (const std::vector<std::size_t>& lengths : rounds) {
    std::vector<Span> batch;
    for (std::size_t i = 0; i < 4; ++i) {
      if (lengths[i] == 0) continue;
      batch.push_back({&sequences[i], prompt(50 * i + sequences[i].position(), lengths[i]), lengths[i],
                       collect(batched[i])});
    }
    tiny.runner.forward(batch);
  }
  for (std::size_t i = 0; i < 4; ++i)
    EXPECT_TRUE(batched[i] == tiny.logits(prompt(50 * i, sequences[i].position()))) << i;
}

TEST_P(SameBits, ForBothSidesOfAFork) {
  for (const std::size_t stem : {64, 70}) {
    Sequence original = tiny.runner.new_sequence();
    tiny.runner.feed({&original, prompt(0, stem)});
    Sequence twin = original.fork();
    Logits own;
    Logits twins;
    for (std::size_t i = 0; i < 3; ++i) {
      tiny.runner.feed({&original, prompt(stem + i, 1), 1, collect(own)});
      tiny.runner.feed({&twin, prompt(200 + i, 1), 1, collect(twins)});
    }
    std::vector<Token> other(prompt_tokens().begin(), prompt_tokens().begin() + static_cast<int>(stem));
    other.insert(other.end(), &prompt_tokens()[200], &prompt_tokens()[203]);
    EXPECT_EQ(own.back(), tiny.logits(prompt(0, stem + 3)).back());
    EXPECT_EQ(twins.back(), tiny.logits(other).back());
  }
}

INSTANTIATE_TEST_SUITE_P(Models, SameBits, testing::ValuesIn(checkpoints(&TestFamily::mlx)));

TEST(Sequence, SlidingLayersKeepOnlyTheirWindow) {
  TinyModel tiny(model_path("afmoe"), make_cpu_backend({.threads = 2, .cache = KvCacheType::kQ16}));
  Sequence sequence = tiny.runner.new_sequence();
  // Keys and values of two heads, each a scale and 24 codes of 16 bits, padded to 32.
  constexpr std::size_t kLayerPage = kPageTokens * 2 * 2 * (4 + 32 * 2);
  for (std::size_t round = 0; round < 6; ++round) {
    tiny.runner.feed({&sequence, prompt(0, round % 2 == 0 ? 300 : 1)});
    const std::size_t in_full_layer =
        (sequence.position() + kPageTokens - 1) / kPageTokens * MemoryBudget::cost(kLayerPage);
    EXPECT_LE(tiny.runner.budget().used() - in_full_layer, 2 * MemoryBudget::cost(3 * kLayerPage));
  }
}

TEST(Runner, ANonFiniteLogitIsAnErrorThatSparesTheRestOfTheBatch) {
  const EditedModel edited("kimi");
  edited.poison("model.embed_tokens.weight", 9);
  TinyModel tiny(edited.path());
  Sequence poisoned = tiny.runner.new_sequence();
  Sequence healthy = tiny.runner.new_sequence();
  const std::vector<Token> bad_tokens = {5, 9, 7};
  const std::vector<Token> good_tokens = {5, 6, 7};
  Logits bad;
  Logits good;
  try {
    tiny.runner.forward(std::array{Span{&poisoned, bad_tokens, 1, collect(bad)},
                                   Span{&healthy, good_tokens, 3, collect(good)}});
    FAIL() << "nothing was thrown";
  } catch (const NonFiniteLogits& error) {
    EXPECT_EQ(error.spans(), std::vector<std::size_t>{0});
  }
  EXPECT_TRUE(bad.empty());
  EXPECT_TRUE(good == tiny.logits(good_tokens));
  EXPECT_EQ(healthy.position(), 3U);
  EXPECT_TRUE(fails_with([&] { tiny.runner.feed({&poisoned, good_tokens}); }, {"earlier pass"}));
}

TEST(Runner, ANaNInAnyKindOfWeightReachesTheLogits) {
  for (const char* tensor : {"0.self_attn.k_conv1d.weight", "0.self_attn.dt_bias", "0.self_attn.A_log",
                             "0.self_attn.b_proj.weight", "1.self_attn.q_proj.weight",
                             "1.block_sparse_moe.gate.weight", "2.input_layernorm.weight"}) {
    const EditedModel edited("kimi");
    edited.poison(std::string("model.layers.") + tensor, 0);
    EXPECT_TRUE(fails_with([&] { TinyModel(edited.path()).logits(prompt(0, 3)); }, {"not finite"})) << tensor;
  }
}

TEST(Runner, ABadBatchIsRefusedBeforeAnySequenceChanges) {
  TinyModel tiny(model_path("llama"), make_cpu_backend({.threads = 1}), 8);
  Sequence first = tiny.runner.new_sequence();
  Sequence second = tiny.runner.new_sequence();
  const auto refused = [&](Sequence& sequence, const std::vector<Token>& tokens, std::string_view word) {
    return fails_with(
        [&] {
          tiny.runner.forward(std::array{Span{&first, prompt(0, 4)}, Span{&sequence, tokens}});
        },
        {word});
  };
  EXPECT_TRUE(refused(second, {1, 261}, "token 261 at position 1"));
  EXPECT_TRUE(refused(second, {-1}, "token -1"));
  EXPECT_TRUE(refused(second, {}, "no tokens"));
  EXPECT_TRUE(refused(second, {1, 2, 3, 4, 5}, "chunk"));
  EXPECT_TRUE(refused(first, {1}, "twice"));
  const std::vector<Token> too_long(513);
  EXPECT_TRUE(fails_with([&] { tiny.runner.feed({&first, too_long}); }, {"513", "512"}));
  EXPECT_TRUE(first.is_intact());
  EXPECT_EQ(first.position(), 0U);
}

}  // namespace
}  // namespace sluice::test
