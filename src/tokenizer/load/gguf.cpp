#include <fmt/ranges.h>

#include "base/error.h"
#include "tokenizer/load/added_tokens.h"
#include "tokenizer/load/load.h"
#include "tokenizer/load/pre_tokenizers.h"
#include "tokenizer/load/spelling.h"

namespace sluice {
namespace {

const PreTokenizer& find_pre_tokenizer(const Config& keys) {
  const auto name = keys.get<std::string>("pre");
  std::set<std::string_view> known;
  for (const PreTokenizer& each : pre_tokenizers()) {
    if (std::ranges::count(each.names, name) != 0) return each;
    known.insert(each.names.begin(), each.names.end());
  }
  keys.refuse("pre", fmt::format("is '{}', which is not supported; the known names are {}", name,
                                 fmt::join(known, ", ")));
}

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
      spec.vocabulary.set(id, tokens[id], TokenKind::kSpecial);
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
    // Converters retype some tokens as special tokens. A merge that needs one no longer applies.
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

std::vector<std::string> named_patterns() {
  std::vector<std::string> all;
  for (const PreTokenizer& pre : pre_tokenizers()) {
    TokenizerSpec spec;
    pre.apply(spec);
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
  const PreTokenizer* pre = sentencepiece ? nullptr : &find_pre_tokenizer(keys);
  TokenizerSpec spec;
  spec.alphabet = sentencepiece ? Alphabet::kCharacters : Alphabet::kBytes;
  read_tokens(keys, spec);
  if (sentencepiece) {
    read_scores(metadata, spec);
    if (keys.get<bool>("add_space_prefix", true)) spec.space_prefix = SpacePrefix::kEveryStretch;
  } else {
    pre->apply(spec);
    if (pre->has_merges) read_merges(keys, spec);
  }
  if (!spec.merges && !has_every_byte(spec)) keys.refuse("tokens", "lacks some of the 256 single bytes");

  if (keys.get<bool>("add_bos_token", sentencepiece || pre->adds_bos)) {
    // SentencePiece's BOS is 1 unless the file says otherwise.
    const auto id =
        sentencepiece ? keys.get<std::int64_t>("bos_token_id", 1) : keys.get<std::int64_t>("bos_token_id");
    if (spec.vocabulary.kind(id) == TokenKind::kUnused)
      keys.refuse("bos_token_id", "is not in the vocabulary");
    spec.leading_token = static_cast<Token>(id);
  }
  if (const auto id = keys.get<std::int64_t>("eos_token_id", -1);
      keys.get<bool>("add_eos_token", false) && spec.vocabulary.kind(id) != TokenKind::kUnused)
    spec.trailing_token = static_cast<Token>(id);
  return spec;
}

}  // namespace sluice
