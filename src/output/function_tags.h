// Finds where a value ends in Qwen's function tags and in GLM's key and value tags. Values are not escaped,
// so a file that the model is writing may quote the tags, and the model may also forget a tag.
#pragma once

#include <set>

#include "chat/message.h"
#include "output/marked_input.h"

namespace sluice {

// The format's tags as marked text, in the form that this vocabulary generates. GLM has no tags around a
// function, so there those of the call stand for them.
struct FunctionTags {
  FunctionTags(const Tokenizer& tokenizer, CallSyntax syntax);

  bool has_lines;  // whether tags have lines of their own
  std::string call;
  std::string call_end;
  std::string function;
  std::string function_end;
  std::string parameter;
  std::string key_end;
  std::string value;  // what comes between the end of a key and its value
  std::string parameter_end;
};

// The parameter names of the tool call that is being parsed.
struct CallKeys {
  std::set<std::string, std::less<>> declared;
  std::set<std::string, std::less<>> given;

  // Returns the key that the text in a tag stands for. The model may have quoted it.
  std::string key_for(std::string_view written) const;
};

class ValueEndFinder {
 public:
  // All three arguments must outlive the finder. The input starts at the first tag within the value, or at
  // the line feed before that tag.
  ValueEndFinder(const FunctionTags& tags, const CallKeys& keys, const MarkedInput& in)
      : tags_(tags), keys_(keys), in_(in) {}

  struct End {
    std::size_t value = 0;  // the length of the rest of the value
    std::size_t next = 0;   // the offset at which the tool call continues
  };
  // Returns the end of the value, or nullopt while it is undecided. Unless the first tag clearly ends the
  // value, it stays undecided until the reply ends.
  std::optional<End> find() const;

 private:
  enum class Lookahead { kOpen, kText, kDeclaredKey, kOtherKey, kEndOfCall, kEndOfFunction };
  struct Candidate;

  Lookahead sequel_at(std::size_t offset) const;
  Lookahead sequel_without_tag(std::size_t offset) const;
  Lookahead sequel_after_function(std::size_t offset) const;
  std::optional<std::string> key_at(std::size_t offset) const;
  End end_before(std::size_t tag, std::size_t next) const;
  std::vector<Candidate> candidates() const;
  std::optional<End> best_candidate() const;

  const FunctionTags& tags_;
  const CallKeys& keys_;
  const MarkedInput& in_;
};

}  // namespace sluice
