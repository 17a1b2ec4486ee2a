#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "text/grammar/matcher.h"
#include "text/tokenizer.h"

namespace sluice::grammar {

using TokenMask = std::vector<std::uint64_t>;  // a bit for each token

// A vocabulary as a trie of marked text, built once for all requests.
class TokenIndex {
 public:
  TokenIndex(Tokenizer tokenizer, std::vector<Token> stop_tokens);

  // Empty for a token that no grammar allows.
  std::string spelling(Token token) const;
  // The tokens that can follow; stop tokens if the text can end.
  TokenMask allowed(Matcher& matcher, Matcher::State state) const;

 private:
  // In depth-first order.
  struct Branch {
    std::uint32_t end;    // of its subtree
    Token token;          // that ends here, or -1
    std::uint16_t depth;  // bytes before it
    char byte;
    std::uint8_t plain;  // the most characters of any token below, or kNotPlain
  };

  Tokenizer tokenizer_;
  std::vector<Token> stop_tokens_;
  std::vector<Branch> branches_;
  std::vector<TokenMask> plain_within_;  // by the most characters
};

struct Language {
  Grammar grammar;
  NodeId root = Grammar::kNothing;
};

// Holds one reply to a language. The index must outlive it.
class TokenFilter {
 public:
  TokenFilter(const TokenIndex& index, std::shared_ptr<const Language> language);

  // Sets the logits of the tokens that cannot follow to minus infinity. Throws if none is left.
  void apply(std::span<float> logits);
  // With a token that apply() left.
  void advance(Token token);

 private:
  const TokenIndex& index_;
  std::shared_ptr<const Language> language_;
  Matcher matcher_;
  Matcher::State state_;
  std::unordered_map<Matcher::State, TokenMask> masks_;
};

}  // namespace sluice::grammar
