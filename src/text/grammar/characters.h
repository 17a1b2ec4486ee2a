#pragma once

#include <map>

#include "text/grammar/grammar.h"

namespace sluice::grammar {

class CharacterSet {
 public:
  using Span = std::pair<char32_t, char32_t>;  // the first and the last

  CharacterSet() = default;
  CharacterSet(std::initializer_list<Span> spans);
  static CharacterSet all() { return ~CharacterSet(); }

  CharacterSet operator~() const;
  CharacterSet operator|(const CharacterSet& other) const;
  CharacterSet operator&(const CharacterSet& other) const { return ~(~*this | ~other); }
  bool operator==(const CharacterSet& other) const = default;
  bool operator<(const CharacterSet& other) const { return spans_ < other.spans_; }

  bool contains(char32_t code) const;
  const std::vector<Span>& spans() const { return spans_; }

 private:
  void tidy();

  std::vector<Span> spans_;  // ascending, and not touching
};

// What ends no string, line or text before a tag, and needs no escape. Most tokens hold nothing else, so
// masks treat those in bulk.
const CharacterSet& plain_characters();

// Spells characters in UTF-8, either bare or as a JSON string has them. In JSON each has one spelling, so
// that no escape can disguise a key.
class Speller {
 public:
  enum class Style { kBare, kJson };

  Speller(Grammar& grammar, Style style) : grammar_(grammar), style_(style) {}

  Grammar& grammar() const { return grammar_; }
  NodeId one_of(const CharacterSet& set);
  NodeId anything() { return grammar_.repeat(one_of(CharacterSet::all()), kAnyNumber); }

 private:
  Grammar& grammar_;
  Style style_;
  std::map<CharacterSet, NodeId> known_;
};

}  // namespace sluice::grammar
