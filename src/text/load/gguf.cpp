#include "base/error.h"
#include "text/kimi.h"
#include "text/load/added_tokens.h"
#include "text/load/load.h"
#include "text/load/patterns.h"
#include "text/load/spelling.h"

namespace sluice {
namespace {

constexpr const char* kAfmoeScripts =
    R"([\u4E00-\u9FFF\u3040-\u30FF\u3400-\u4DBF\uF900-\uFAFF\uFF65-\uFF9F\u2F00-\u2FDF]+)"
    R"(|[\u0E00-\u0E7F]+|[\u0E80-\u0EFF]+|[\u1780-\u17FF]+)"
    R"(|[\u1000-\u109F\uAA60-\uAA7F\uA9E0-\uA9FF]+|[\uAC00-\uD7AF\u1100-\u11FF]+)";
constexpr const char* kAfmoeWords = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
                                    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The pattern that Llama 3 and Qwen share, up to what makes a word and a number.
std::string word_pattern(std::string_view letters, std::string_view number) {
  return fmt::format(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{0}]+|{1})"
                     R"(| ?[^\s{0}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
                     letters, number);
}

bool is_llama3(std::string_view pre) { return pre == "llama-bpe" || pre == "llama3" || pre == "llama-v3"; }

void read_tokens(const Config& keys, TokenizerSpec& spec) {
  const auto tokens = keys.get<std::vector<std::string>>("tokens");
  if (tokens.empty()) keys.refuse("tokens", "is empty");
  check_token_id(std::ssize(tokens) - 1, keys, "tokens");
  const auto types = keys.get("token_type", std::vector<std::int64_t>(tokens.size(), kNormal));
  if (types.size() != tokens.size()) keys.refuse("token_type", "must have one entry for each token");
  for (std::int64_t id = 0; id < std::ssize(tokens); ++id) {
    const std::int64_t type = types[id];
    if (type == kNormal || type == kByte) {
      add_spelled_token(spec, id, tokens[id]);
    } else if (type == kUnknown || type == kControl || type == kUserDefined) {
      spec.vocabulary.set(id, tokens[id], TokenKind::kControl);
    } else if (type == kUnused) {
      spec.vocabulary.set(id, "", TokenKind::kUnused);
    } else {
      keys.refuse("token_type", fmt::format("has the unknown type {} for token {}", type, id));
    }
  }
}

void read_merges(const Config& keys, TokenizerSpec& spec) {
  const auto merges = keys.get<std::vector<std::string>>("merges");
  spec.merges.emplace(merges.size());
  for (std::size_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const std::size_t space = merge.find(' ');
    if (space == std::string_view::npos) keys.refuse("merges", fmt::format("has no pair at index {}", rank));
    // Converters retype some tokens as control tokens. A merge that needs one no longer applies.
    add_spelled_merge(spec, merge.substr(0, space), merge.substr(space + 1), rank);
  }
}

void read_scores(const Config& metadata, TokenizerSpec& spec) {
  constexpr std::string_view kKey = "tokenizer.ggml.scores";
  spec.ranks = metadata.get(kKey, std::vector<float>());
  if (spec.ranks.size() != spec.vocabulary.size())
    metadata.refuse(kKey, "must have one entry for each token");
  for (float& rank : spec.ranks) rank = -rank;
}

}  // namespace

// A GGUF only names its pre-tokenizer. These are the rules of the publishers' own tokenizers.
bool apply_named_rules(std::string_view pre, TokenizerSpec& spec) {
  if (pre == "qwen2" || pre == "qwen35") {
    spec.nfc = true;
    spec.split_patterns = {word_pattern(pre == "qwen2" ? R"(\p{L})" : R"(\p{L}\p{M})", patterns::kEachDigit)};
  } else if (is_llama3(pre)) {
    spec.prefer_whole_piece = true;
    spec.split_patterns = {word_pattern(R"(\p{L})", R"(\p{N}{1,3})")};
  } else if (pre == "smollm") {
    spec.split_patterns = {patterns::kEachDigit, patterns::kGpt2};
  } else if (pre == "gpt-2") {
    spec.split_patterns = {patterns::kGpt2};
  } else if (pre == "afmoe") {
    const auto& triples = patterns::kDigitTriples;
    spec.split_patterns = {patterns::kDigitRun, triples[0],    triples[1],
                           triples[2],          kAfmoeScripts, kAfmoeWords};
  } else if (pre == "kimi-k2") {
    kimi::apply_tokenizer_rules(spec);
  } else {
    return false;
  }
  return true;
}

std::vector<std::string> named_patterns() {
  std::vector<std::string> all;
  for (const char* pre : {"afmoe", "kimi-k2", "llama-bpe", "qwen2", "qwen35", "smollm"}) {
    TokenizerSpec spec;
    apply_named_rules(pre, spec);
    all.insert(all.end(), spec.split_patterns.begin(), spec.split_patterns.end());
  }
  return all;
}

TokenizerSpec load_gguf_tokenizer(const Config& metadata) {
  const Config keys = metadata.prefixed("tokenizer.ggml.");
  const auto model = keys.get<std::string>("model");
  if (model != "gpt2" && model != "llama") {
    keys.refuse("model", fmt::format("is '{}', which is not supported; 'gpt2' and 'llama' are", model));
  }
  const bool sentencepiece = model == "llama";
  const std::string pre = sentencepiece ? "" : keys.get<std::string>("pre");
  TokenizerSpec spec;
  spec.alphabet = sentencepiece ? Alphabet::kCharacters : Alphabet::kBytes;
  read_tokens(keys, spec);
  if (sentencepiece) {
    read_scores(metadata, spec);
    if (keys.get<bool>("add_space_prefix", true)) spec.space_prefix = SpacePrefix::kEveryStretch;
  } else if (!apply_named_rules(pre, spec)) {
    keys.refuse("pre",
                fmt::format("is '{}', which is not supported; the known names are afmoe, gpt-2, kimi-k2, "
                            "llama-bpe, llama3, llama-v3, qwen2, qwen35 and smollm",
                            pre));
  } else if (pre != "kimi-k2") {  // whose ids are ranks, from which the file's merges are only derived
    read_merges(keys, spec);
  }
  if (!spec.merges && !has_every_byte(spec)) keys.refuse("tokens", "lacks some of the 256 single bytes");

  if (keys.get<bool>("add_bos_token", sentencepiece || is_llama3(pre))) {
    // SentencePiece's BOS is 1 unless the file says otherwise.
    const auto id =
        sentencepiece ? keys.get<std::int64_t>("bos_token_id", 1) : keys.get<std::int64_t>("bos_token_id");
    if (spec.vocabulary.kind(id) == TokenKind::kUnused)
      keys.refuse("bos_token_id", "is not in the vocabulary");
    spec.leading_token = static_cast<Token>(id);
  }
  return spec;
}

}  // namespace sluice
