#include "tokenizer/load/pre_tokenizers.h"

#include "base/error.h"
#include "tokenizer/kimi.h"
#include "tokenizer/load/patterns.h"

namespace sluice {
namespace {

constexpr const char* kAfmoeScripts =
    R"([\u4E00-\u9FFF\u3040-\u30FF\u3400-\u4DBF\uF900-\uFAFF\uFF65-\uFF9F\u2F00-\u2FDF]+)"
    R"(|[\u0E00-\u0E7F]+|[\u0E80-\u0EFF]+|[\u1780-\u17FF]+)"
    R"(|[\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF]+|[\uAC00-\uD7AF\u1100-\u11FF]+)";
constexpr const char* kAfmoeWords = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                                    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// Builds the pattern that Llama 3 and Qwen share. They differ only in what counts as a word and a number.
std::string word_pattern(std::string_view letters, std::string_view number) {
  return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|{1})"
                     R"(| ?[^\s{0}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                     letters, number);
}

void apply_qwen2(TokenizerSpec& spec) {
  spec.nfc = true;
  spec.split_patterns = {word_pattern(R"(\p{L})", patterns::kEachDigit)};
}

void apply_qwen35(TokenizerSpec& spec) {
  spec.nfc = true;
  spec.split_patterns = {word_pattern(R"(\p{L}\p{M})", patterns::kEachDigit)};
}

void apply_afmoe(TokenizerSpec& spec) {
  const auto& triples = patterns::kDigitTriples;
  spec.split_patterns = {patterns::kDigitRun, triples[0], triples[1], triples[2], kAfmoeScripts, kAfmoeWords};
}

void apply_llama3(TokenizerSpec& spec) {
  spec.prefer_whole_piece = true;
  spec.split_patterns = {word_pattern(R"(\p{L})", R"(\p{N}{1,3})")};
}

// Applies the rules of OpenAI's o200k, in which a word ends where a capital follows a small letter.
void apply_o200k(TokenizerSpec& spec) {
  spec.prefer_whole_piece = true;
  spec.split_patterns = {fmt::format(
      "{lead}{upper}*{lower}+{tail}|{lead}{upper}+{lower}*{tail}|{others}",
      fmt::arg("lead", R"([^\r\n\p{L}\p{N}]?)"), fmt::arg("upper", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])"),
      fmt::arg("lower", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])"), fmt::arg("tail", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"),
      fmt::arg("others", R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"))};
}

void apply_smollm(TokenizerSpec& spec) { spec.split_patterns = {patterns::kEachDigit, patterns::kGpt2}; }

void apply_gpt2(TokenizerSpec& spec) { spec.split_patterns = {patterns::kGpt2}; }

}  // namespace

std::span<const PreTokenizer> pre_tokenizers() {
  static const std::vector<PreTokenizer> table = {
      {.names = {"kimi-k2"}, .apply = kimi::apply_tokenizer_rules, .has_merges = false},
      {.names = {"qwen2"}, .apply = apply_qwen2},
      {.names = {"qwen35"}, .apply = apply_qwen35},
      {.names = {"afmoe"}, .apply = apply_afmoe},
      {.names = {"llama-bpe", "llama3", "llama-v3"}, .apply = apply_llama3, .adds_bos = true},
      {.names = {"glm4", "glm5"}, .apply = apply_llama3},
      {.names = {"inkling2"}, .apply = apply_o200k},
      {.names = {"smollm"}, .apply = apply_smollm},
      {.names = {"gpt-2"}, .apply = apply_gpt2}};
  return table;
}

}  // namespace sluice
