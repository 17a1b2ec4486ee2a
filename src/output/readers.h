// The internal components of ReplyParser.
#pragma once

#include <utility>

#include "output/marked_input.h"
#include "output/reply_parser.h"

namespace sluice {

// Collects the ReplyPieces that the readers produce.
class PieceWriter {
 public:
  using Kind = ReplyPiece::Kind;

  void write(Kind kind, std::string_view text);
  void begin_call(std::string_view name);
  // Begins a tool call in a format whose arguments are JSON.
  void begin_json_call(std::string_view name, std::string_view id = "");
  // Ends the tool call. A call without arguments gets an empty object.
  void end_call();

  // Begins an argument, in a format that gives arguments one by one.
  void begin_argument(std::string_view name);
  void begin_string() { write(Kind::kArguments, "\""); }
  void write_string(std::string_view part);
  void end_string() { write(Kind::kArguments, "\""); }

  std::size_t calls() const { return calls_; }
  ReplyParser::Pieces take() { return std::exchange(pieces_, {}); }

 private:
  ReplyParser::Pieces pieces_;
  std::size_t calls_ = 0;
  bool has_arguments_ = false;
  bool has_open_object_ = false;
};

// Passes text through, but holds back whitespace that may turn out to be leading or trailing.
class WhitespaceTrimmer {
 public:
  explicit WhitespaceTrimmer(bool drops_leading) : drops_leading_(drops_leading) {}

  std::string pass(std::string_view text);
  std::string release() { return std::exchange(held_, {}); }
  // Drops whitespace up to the next other text, provided that no text has been passed yet.
  void drop_leading() { drops_leading_ = !has_passed_; }

 private:
  bool drops_leading_;
  bool has_passed_ = false;
  std::string held_;
};

// Parses one reply format, from `in` to `out`.
class ReplyReader {
 public:
  virtual ~ReplyReader() = default;
  // Parses as much as the input so far allows.
  virtual void read() = 0;
  virtual bool is_reasoning() const { return false; }

  MarkedInput in;
  PieceWriter out;
};

// Reads one tool call, from after its opening marker to the end of its arguments.
class CallReader {
 public:
  enum class Result {
    kWaiting,
    kDone,
    kNoCall,  // the text is not a tool call, and nothing was consumed
  };

  virtual ~CallReader() = default;
  virtual Result read(MarkedInput& in, PieceWriter& out) = 0;
};

// Makes the reader for the format that has this syntax of calls.
std::unique_ptr<ReplyReader> make_reply_reader(const Tokenizer& tokenizer, CallSyntax syntax,
                                               ReplyStart start, const ReplyRules& rules);
// Makes the reader for Inkling's format.
std::unique_ptr<ReplyReader> make_channel_reader(const Tokenizer& tokenizer, ReplyStart start,
                                                 const ReplyRules& rules);
// Makes the reader for Kimi K3's format.
std::unique_ptr<ReplyReader> make_element_reader(const Tokenizer& tokenizer, ReplyStart start,
                                                 const ReplyRules& rules);
// Makes the reader for all other formats: text that contains tagged reasoning and tool calls.
std::unique_ptr<ReplyReader> make_prose_reader(const Tokenizer& tokenizer, CallSyntax syntax,
                                               ReplyStart start, const ReplyRules& rules);

std::unique_ptr<CallReader> make_kimi_call_reader(const Tokenizer& tokenizer, const ReplyRules& rules);
// Makes the reader for a call that is one JSON object. `end` is the marked text that closes the call.
// `announced` is the tool that was named before the object, if any.
std::unique_ptr<CallReader> make_json_call_reader(std::string end, const ReplyRules& rules,
                                                  const Tool* announced = nullptr);
std::unique_ptr<CallReader> make_key_value_reader(const Tokenizer& tokenizer, const ReplyRules& rules);
std::unique_ptr<CallReader> make_function_tag_reader(const Tokenizer& tokenizer, const ReplyRules& rules);

}  // namespace sluice
