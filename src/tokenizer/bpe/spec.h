#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tokenizer/bpe/merge_list.h"
#include "tokenizer/bpe/vocabulary.h"

namespace sluice {

// The initial symbols of BPE. The alphabet also determines how a file spells its tokens.
enum class Alphabet {
  kBytes,       // GPT-2 and tiktoken
  kCharacters,  // SentencePiece: U+2581 stands for a space, and unknown characters fall back to bytes
};

// Where SentencePiece prepends a space. A stretch is the text between two special tokens.
enum class SpacePrefix { kNever, kEveryStretch, kEveryStretchIfMissing, kStartIfMissing };

// A tokenizer's definition, whichever file it came from. Fields are in the order of their use.
struct TokenizerSpec {
  TokenizerSpec() { byte_tokens.fill(kNoToken); }

  Vocabulary vocabulary;
  bool cut_long_input = false;  // cuts long text into slices first, as Kimi's reference tokenizer does
  bool nfc = false;
  SpacePrefix space_prefix = SpacePrefix::kNever;
  // The pre-tokenizer's patterns, in Oniguruma's syntax. Each splits the pieces of the one before.
  std::vector<std::string> split_patterns;
  bool prefer_whole_piece = false;  // a piece that is a token is not merged from its parts
  Alphabet alphabet = Alphabet::kBytes;
  std::array<Token, 256> byte_tokens;  // a byte without a token is dropped, as in the reference
  // The BPE merges. Without a list, any two neighbors that together spell a token merge, at that token's
  // rank.
  std::optional<MergeList> merges;
  std::vector<float> ranks;  // by id; if empty, the rank is the id

  std::optional<Token> leading_token;   // the BOS that a raw prompt starts with
  std::optional<Token> trailing_token;  // the EOS that a text to embed ends with
};

}  // namespace sluice
