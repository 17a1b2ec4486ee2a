#pragma once

#include "output/function_tags.h"
#include "output/readers.h"

namespace sluice {

// Returns the parameter names in a tool's schema. A malformed schema has none.
std::set<std::string, std::less<>> declared_keys(const Tool& tool);

// Reads a tool call whose values are bare text between tags, and so take their types from the tool's schema.
// Each format derives from it to read names and keys.
class TaggedCallReader : public CallReader {
 public:
  TaggedCallReader(const Tokenizer& tokenizer, CallSyntax syntax, const ReplyRules& rules);
  ~TaggedCallReader() override;

  Result read(MarkedInput& in, PieceWriter& out) final;

 protected:
  // Reads the tool's name, and calls begin_call() if the result is kDone.
  virtual Result read_name(MarkedInput& in, PieceWriter& out) = 0;
  // Reads towards the next value or the end of the call, and there calls begin_argument() or end_call().
  // Returns whether it made progress.
  virtual bool read_key(MarkedInput& in, PieceWriter& out) = 0;

  // Begins a call of `tool`, or of the name that was written if `tool` is null.
  void begin_call(const Tool* tool, std::string_view written, PieceWriter& out);
  void begin_argument(std::string_view written, PieceWriter& out);
  void end_call(PieceWriter& out);

  // Returns the tool that has this parameter, or null unless exactly one has.
  const Tool* only_tool_with(std::string_view key) const;
  const ReplyRules& rules() const { return rules_; }
  const FunctionTags& tags() const { return tags_; }

 private:
  enum class Stage { kName, kKey, kValue, kValueEnd, kDone };
  class Parameter;

  bool read_value(MarkedInput& in, PieceWriter& out);
  bool read_value_end(MarkedInput& in, PieceWriter& out);
  void add(std::string_view text, PieceWriter& out);

  const ReplyRules& rules_;
  FunctionTags tags_;
  // These tags have a line feed before them if the format gives tags their own lines.
  std::string line_and_parameter_;
  std::string line_and_parameter_end_;
  std::string line_and_function_end_;
  Stage stage_ = Stage::kName;
  const Tool* tool_ = nullptr;
  bool is_well_formed_ = false;  // true if constrained decoding guarantees the format
  CallKeys keys_;
  std::unique_ptr<const Parameter> current_;
  std::string value_;  // the value so far, unless it is streamed as a string
};

}  // namespace sluice
