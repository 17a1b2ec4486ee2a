// Qwen's <function=NAME><parameter=KEY>. Values are bare text, so their types come from the tool's schema.
#include "text/grammar/json_grammar.h"
#include "text/grammar/matcher.h"
#include "text/json/json_value.h"
#include "text/markers.h"
#include "text/output/readers.h"

namespace sluice {
namespace {

using namespace markers;
using grammar::Schema;
using Kind = ReplyPiece::Kind;

class Parameter {
 public:
  Parameter() = default;
  Parameter(const Tool* tool, std::string_view name) {
    if (tool == nullptr) return;
    try {
      grammar::Types types = 0;
      for (const Schema& each : Schema(tool->parameters.schema, tool->parameters.is_strict).alternatives()) {
        const Schema property = each.property(name);
        types |= property.possible_types();
        if (property.is_strict()) strict_ = property;
      }
      if (types != 0) types_ = types;
    } catch (const Error&) {
      // A malformed schema says nothing about types.
    }
  }

  bool is_string() const { return types_ == grammar::kString; }

  std::string to_json(const std::string& text) const {
    std::string json(without_spaces(text));
    for (const auto& [python, spelling] : {std::pair{"True", "true"}, {"False", "false"}, {"None", "null"}}) {
      if (json == python) json = spelling;
    }
    const std::optional<jinja::Value> value = try_parse_value(json);
    if (!value) return json_string(text);
    if ((types_ & grammar::kString) == 0) return json;
    return !value->is_string() && (types_ & grammar::type_of(*value)) != 0 && fits(json) ? json
                                                                                         : json_string(text);
  }

 private:
  // What a strict tool's grammar let through as a string may look like a number that is out of range.
  bool fits(std::string_view json) const {
    if (!strict_) return true;
    grammar::Grammar rules;
    const grammar::NodeId root =
        grammar::JsonGrammar(rules, grammar::JsonGrammar::Keys::kInAnyOrder).value(*strict_);
    rules.settle();
    return grammar::Matcher(rules, root).accepts(json);
  }

  grammar::Types types_ = grammar::kAnyType;
  std::optional<Schema> strict_;
};

class FunctionTagReader final : public CallReader {
 public:
  FunctionTagReader(const Tokenizer& tokenizer, const ReplyRules& rules)
      : rules_(rules),
        function_(marked(kFunction, tokenizer)),
        function_end_(marked(kFunctionEnd, tokenizer)),
        parameter_(marked(kParameter, tokenizer)),
        parameter_end_(marked(kParameterEnd, tokenizer)),
        call_end_(marked(kCallEnd, tokenizer)),
        line_and_parameter_end_('\n' + parameter_end_),
        bare_ending_('\n' + function_end_ + '\n' + call_end_) {}

  Result read(MarkedInput& in, PieceWriter& out) override {
    if (stage_ == Stage::kName) {
      if (const Result result = read_name(in, out); result != Result::kDone) return result;
    }
    while (stage_ != Stage::kDone) {
      if (!step(in, out)) return Result::kWaiting;
    }
    return Result::kDone;
  }

 private:
  enum class Stage { kName, kBetween, kKey, kValueStart, kValue, kValueEnd, kTail, kDone };

  Result read_name(MarkedInput& in, PieceWriter& out) {
    const MarkedInput::Sighting tag = in.look_past_spaces({function_});
    if (tag.marker.empty()) return tag.is_certain ? Result::kNoCall : Result::kWaiting;
    const std::size_t end = in.rest().find_first_of(">\n", tag.end);
    if (end == std::string_view::npos) return in.is_closed() ? Result::kNoCall : Result::kWaiting;
    const std::string name = unmarked(std::string(without_spaces(in.rest().substr(tag.end, end - tag.end))));
    in.drop(end + 1);
    out.begin_call(name);
    tool_ = rules_.find_tool(name);
    stage_ = Stage::kBetween;
    return Result::kDone;
  }

  // These return whether they got anywhere.
  bool step(MarkedInput& in, PieceWriter& out) {
    switch (stage_) {
      case Stage::kBetween:
        return read_between(in, out);
      case Stage::kKey:
        return read_key(in, out);
      case Stage::kValueStart:
        return skip(in, in.look_at(0, {"\n"}), Stage::kValue);
      case Stage::kValue:
        return read_value(in, out);
      case Stage::kValueEnd:
        return read_value_end(in, out);
      default:
        return skip(in, in.look_past_spaces({call_end_}), Stage::kDone);
    }
  }

  bool skip(MarkedInput& in, const MarkedInput::Sighting& sighting, Stage next) {
    if (!sighting.is_certain) return false;
    in.drop(sighting.end);
    stage_ = next;
    return true;
  }

  bool read_between(MarkedInput& in, PieceWriter& out) {
    const std::string_view marker = in.read_until({parameter_, function_end_, call_end_}).marker;
    if (marker.empty() && (!in.is_closed() || in.is_cut())) return false;
    stage_ = marker == parameter_ ? Stage::kKey : marker == function_end_ ? Stage::kTail : Stage::kDone;
    if (stage_ != Stage::kKey) out.end_call();
    return true;
  }

  bool read_key(MarkedInput& in, PieceWriter& out) {
    const std::optional<MarkedInput::Stretch> key = in.read_whole({">"});
    if (!key) return false;
    out.begin_argument(key->text);
    current_ = {tool_, key->text};
    if (current_.is_string()) out.begin_string();
    stage_ = Stage::kValueStart;
    return true;
  }

  bool read_value(MarkedInput& in, PieceWriter& out) {
    const auto [text, marker] = in.read_until({line_and_parameter_end_, parameter_end_, bare_ending_});
    add(text, out);
    if (marker.empty()) return false;
    ending_ = marker;
    stage_ = Stage::kValueEnd;
    return true;
  }

  // A file that is being written may quote the closing tag, so it counts only if the call goes on after it.
  // And a model may forget it before the very end.
  bool read_value_end(MarkedInput& in, PieceWriter& out) {
    const MarkedInput::Sighting next = in.look_past_spaces({parameter_, function_end_, call_end_});
    if (!next.is_certain) return false;
    const bool is_last = without_spaces(in.rest()).empty() && !in.is_cut();
    if (!is_last && (next.marker.empty() || ending_ == bare_ending_)) {
      add(unmarked(std::string(ending_)), out);
      stage_ = Stage::kValue;
      return true;
    }
    if (current_.is_string()) {
      out.end_string();
    } else {
      out.write(Kind::kArguments, current_.to_json(std::exchange(value_, {})));
    }
    stage_ = Stage::kBetween;
    return true;
  }

  void add(std::string_view text, PieceWriter& out) {
    if (current_.is_string()) return out.write_string(text);
    value_ += text;
  }

  const ReplyRules& rules_;
  std::string function_;
  std::string function_end_;
  std::string parameter_;
  std::string parameter_end_;
  std::string call_end_;
  std::string line_and_parameter_end_;
  std::string bare_ending_;
  Stage stage_ = Stage::kName;
  const Tool* tool_ = nullptr;
  Parameter current_;
  std::string value_;        // unless it is streamed as a string
  std::string_view ending_;  // that may have ended it
};

}  // namespace

std::unique_ptr<CallReader> make_function_tag_reader(const Tokenizer& tokenizer, const ReplyRules& rules) {
  return std::make_unique<FunctionTagReader>(tokenizer, rules);
}

}  // namespace sluice
