#include <random>

#include "base/unicode.h"
#include "support/support.h"
#include "text/fixture.h"
#include "tokenizer/bpe/oniguruma.h"
#include "tokenizer/kimi.h"
#include "tokenizer/stream_decoder.h"

namespace sluice::test {
namespace {

Ids encode(const TextModel& model, std::string_view text) {
  return model.tokenizer().encode(text, SpecialStrings::kPlainText);
}

std::string decode(const TextModel& model, const Ids& ids) {
  std::string text;
  for (const Token id : ids) text += model.tokenizer().bytes(id);
  return text;
}

TextModel load_scheme(std::string_view name) {
  if (name == "kimi-k2")
    return load_folder({{"tiktoken.model", data_file("tiktoken.model")}, {"tokenizer_config.json", "{}"}});
  return load_folder({{"tokenizer.json", tokenizer_json(reference(name).patch)}});
}

void expect_reference_ids(const TextModel& model, std::string_view name) {
  const std::vector<std::string> texts = reference_texts();
  const std::vector<Ids> expected = reference(name).ids;
  ASSERT_EQ(texts.size(), expected.size());
  for (std::size_t i = 0; i < texts.size(); ++i)
    EXPECT_EQ(encode(model, texts[i]), expected[i]) << name << ", text " << i;
}

constexpr std::array kSchemes = {"afmoe",     "gpt-2", "inkling2", "kimi-k2",
                                 "llama-bpe", "qwen2", "qwen35",   "smollm"};

TEST(Tokenizer, FoldersGiveTheReferenceIds) {
  for (const char* name : kSchemes) expect_reference_ids(load_scheme(name), name);
}

TEST(Tokenizer, GgufNamesGiveTheReferenceIds) {
  for (const char* name : kSchemes)
    expect_reference_ids(load_gguf(name, R"({"tokenizer.ggml.bos_token_id": 800})"), name);
  // GLM splits as Llama 3 does, but wants no BOS.
  for (const char* name : {"glm4", "glm5"}) {
    const TextModel model = load_gguf(name, R"({"tokenizer.ggml.bos_token_id": 800})");
    expect_reference_ids(model, "llama-bpe");
    EXPECT_EQ(model.raw_prompt("<think>"), Ids{kThink});
  }
}

TEST(Tokenizer, SentencePieceGivesTheReferenceIds) {
  expect_reference_ids(load_gguf("", reference("sentencepiece").patch), "sentencepiece");
  for (const char* name : {"prepend", "metaspace"}) {
    expect_reference_ids(
        load_folder({{"tokenizer.json", tokenizer_json(reference(name).patch, "characters.json")}}), name);
  }
}

TEST(Tokenizer, RecognizesTheLongestControlStringOnlyWhenAsked) {
  const TextModel model = load_scheme("qwen2");
  const std::string text = "<think>><think><|im_end|>";
  EXPECT_EQ(model.tokenizer().encode(text, SpecialStrings::kRecognized), (Ids{kLongerThink, kThink, kImEnd}));
  for (const Token id : encode(model, text)) EXPECT_FALSE(model.tokenizer().is_special(id));
  EXPECT_EQ(model.tokenizer().find_special("<think>"), kThink);
  EXPECT_EQ(model.tokenizer().find_special("<think>x"), std::nullopt);
}

TEST(Tokenizer, IdsOutsideTheVocabularyHaveNoBytes) {
  const TextModel model = load_scheme("gpt-2");
  EXPECT_EQ(model.tokenizer().size(), kLongerThink + 1);
  EXPECT_EQ(decode(model, {-1, kLongerThink + 1, 1 << 30}), "");
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const TextModel model = load_scheme("gpt-2");
  for (const char* text : {"ab\xFF", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80", "ab\xE4\xBD"}) {
    EXPECT_TRUE(fails_with([&] { encode(model, text); }, {"not valid UTF-8", "offset 2"}));
  }
}

TEST(Tokenizer, RandomTextSurvivesEncodingAndStreaming) {
  std::mt19937 random(1);
  for (const char* name : {"afmoe", "kimi-k2", "smollm"}) {  // those that do not normalize
    const TextModel model = load_scheme(name);
    StreamDecoder decoder(model.tokenizer());
    for (int round = 0; round < 200; ++round) {
      std::string text;
      for (auto length = random() % 30; length > 0; --length) {
        const auto code = static_cast<char32_t>(random() % std::array{0x80, 0x800, 0x110000}[length % 3]);
        if (code < 0xD800 || code > 0xDFFF) text += to_utf8(code);
      }
      std::string streamed;
      for (const Token id : encode(model, text)) streamed += decoder.push(id);
      ASSERT_EQ(streamed + decoder.finish(), text) << name;
    }
  }
}

// Long enough to exhaust PCRE2's default stack, and for a quadratic step to take minutes.
TEST(Tokenizer, HandlesLongRuns) {
  for (const char* name : {"afmoe", "inkling2", "kimi-k2", "qwen35"}) {
    const TextModel model = load_scheme(name);
    for (const char* unit : {"a", "A", " ", "7"}) {
      const std::string text = repeated(unit, 100'000);
      EXPECT_TRUE(decode(model, encode(model, text)) == text) << name << " on " << unit;
    }
  }
  // Canonical order puts the dot below first, and only one dot joins the letter.
  const std::size_t count = 50'000;
  EXPECT_TRUE(to_nfc("b" + repeated("\u0301\u0323", count)) ==
              "\u1E05" + repeated("\u0323", count - 1) + repeated("\u0301", count));
}

TEST(KimiCuts, FallInLongRunsAndAtEverySlice) {
  using Cuts = std::vector<std::size_t>;
  EXPECT_EQ(kimi::long_input_cuts(repeated("a", 25'000)), Cuts{});
  EXPECT_EQ(kimi::long_input_cuts(" " + repeated("é", 50'001)), (Cuts{50'001, 100'001}));
  EXPECT_EQ(kimi::long_input_cuts(repeated(" \x1C", 12'501)), Cuts{25'000});
  EXPECT_EQ(kimi::long_input_cuts(repeated("a", 20'000) + repeated(" ", 20'000)), Cuts{});
  EXPECT_EQ(kimi::long_input_cuts(repeated("hello ", 66'667)), Cuts{400'000});
}

TEST(KimiCuts, PartWordsButNotControlStrings) {
  const TextModel model = load_scheme("kimi-k2");
  const std::string run = repeated("x", 24'999);
  ASSERT_EQ(encode(model, "the").size(), 1);
  const Ids cut = encode(model, run + "the");
  EXPECT_EQ(decode(model, {cut.at(24'999)}), "t");
  EXPECT_EQ(model.raw_prompt(run + "<|reserved_token_800|>").back(), 800);
}

TEST(StreamDecoder, HoldsBackAnUnfinishedCharacterAndReplacesBadBytes) {
  const TextModel model = load_scheme("gpt-2");
  StreamDecoder decoder(model.tokenizer());
  const auto push = [&](std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
      Token id = 0;
      while (model.tokenizer().bytes(id) != std::string_view(&byte, 1)) ++id;
      text += decoder.push(id);
    }
    return text;
  };
  EXPECT_EQ(push("a\xE4\xBD"), "a");
  EXPECT_EQ(push("\xA0"), "你");
  // The example of maximal subparts in section 3.9 of the Unicode Standard.
  EXPECT_EQ(push("\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
  EXPECT_EQ(push("\xF0\x9F"), "");
  EXPECT_EQ(decoder.finish(), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "");
}

TEST(HostileTokenizer, CannotMakeSplittingOrMatchingEndless) {
  for (const char* pattern : {R"([^x]*+[xy]|.)", R"((?:.|..){20}[xy]|.)", R"((?:.|..){16}[xy])"}) {
    const TextModel model = load_folder(
        {{"tokenizer.json",
          tokenizer_json(fmt::format(
              R"({{"pre_tokenizer": {{"type": "Sequence", "pretokenizers": [{{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}},
        {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}}}})",
              pattern))}});
    EXPECT_TRUE(fails_with([&] { model.raw_prompt(std::string(20'000, 'a')); }, {"steps for each byte"}))
        << pattern;
  }
  EXPECT_TRUE(fails_with(
      [] {
        load_folder({{"tokenizer.json", tokenizer_json()},
                     {"tokenizer_config.json", added_tokens({{806, std::string(257, 'a')}})}});
      },
      {"token 806", "at most 256"}));
}

TEST(Oniguruma, TranslatesWhatPcre2WouldMisread) {
  EXPECT_EQ(oniguruma_to_pcre2(R"(\d{3}+(ab){2}?)"), R"((?:\d{3})+(?:(ab){2})?)");
  EXPECT_EQ(oniguruma_to_pcre2(R"(\p{Han}\p{Lu}[\u4E00]a{,2})"), R"(\p{sc=Han}\p{Lu}[\x{4E00}]a{0,2})");
  for (const char* pattern : {"[a&&b]", "[a[b]]", R"(\h)", "(?m:.)", "(*NO_JIT)a"}) {
    EXPECT_TRUE(fails_with([&] { oniguruma_to_pcre2(pattern); }, {"not supported", pattern}));
  }
  EXPECT_TRUE(fails_with([] { oniguruma_to_pcre2("[ab"); }, {"ends too soon"}));
}

TEST(Tokenizer, ALimitOnTokensRefusesNoTextWithinItAndLongOnesFromTheirBytes) {
  for (const std::string& file :
       {tokenizer_json(), tokenizer_json(reference("metaspace").patch, "characters.json")}) {
    const Tokenizer tokenizer = load_folder({{"tokenizer.json", file}}).tokenizer();
    for (const std::string& text : reference_texts()) {
      const Ids ids = tokenizer.encode(text, SpecialStrings::kRecognized);
      EXPECT_EQ(tokenizer.with_limits({ids.size()}).encode(text, SpecialStrings::kRecognized), ids) << text;
    }
    bool has_merged = false;
    const Tokenizer limited =
        tokenizer.with_limits({1000, [&](std::size_t /*bytes*/) { has_merged = true; }});
    EXPECT_THROW(limited.encode(repeated("ACGT", 5000), SpecialStrings::kPlainText), TooManyTokens);
    EXPECT_FALSE(has_merged);
  }
}

}  // namespace
}  // namespace sluice::test
