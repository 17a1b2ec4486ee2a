#include "output/readers.h"

#include "jinja/json_value.h"

namespace sluice {

void PieceWriter::write(Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({kind, ""});
  pieces_.back().text += text;
  has_arguments_ = has_arguments_ || kind == Kind::kArguments;
}

void PieceWriter::begin_call(std::string_view name) {
  // A client could not send back a tool call without a name.
  pieces_.push_back({Kind::kCall, std::string(name.empty() ? "unknown" : name)});
  ++calls_;
  has_arguments_ = has_open_object_ = false;
}

void PieceWriter::begin_json_call(std::string_view name, std::string_view id) {
  begin_call(name);
  pieces_.back().id = id;
  pieces_.back().is_raw_json = true;
}

void PieceWriter::end_call() {
  write(Kind::kArguments, has_open_object_ ? "}" : has_arguments_ ? "" : "{}");
  pieces_.push_back({Kind::kCallEnd, ""});
}

void PieceWriter::begin_argument(std::string_view name) {
  write(Kind::kArguments, (std::exchange(has_open_object_, true) ? ", " : "{") + json_string(name) + ": ");
}

void PieceWriter::write_string(std::string_view part) {
  const std::string quoted = json_string(part);
  write(Kind::kArguments, std::string_view(quoted).substr(1, quoted.size() - 2));
}

std::string WhitespaceTrimmer::pass(std::string_view text) {
  if (drops_leading_) text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  const std::size_t end = text.find_last_not_of(kSpaces) + 1;
  std::string passed = end == 0 ? "" : release() += text.substr(0, end);
  held_ += text.substr(end);
  has_passed_ = has_passed_ || end != 0;
  drops_leading_ = drops_leading_ && end == 0;
  return passed;
}

std::unique_ptr<ReplyReader> make_reply_reader(const Tokenizer& tokenizer, CallSyntax syntax,
                                               ReplyStart start, const ReplyRules& rules) {
  if (syntax == CallSyntax::kKimiElements) return make_element_reader(tokenizer, start, rules);
  if (syntax == CallSyntax::kChannels) return make_channel_reader(tokenizer, start, rules);
  return make_prose_reader(tokenizer, syntax, start, rules);
}

}  // namespace sluice
