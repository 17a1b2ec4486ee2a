#include "output/tagged_call_reader.h"

#include "grammar/json_grammar.h"
#include "grammar/matcher.h"
#include "jinja/json_value.h"
#include "output/json_repairer.h"

namespace sluice {

using grammar::Schema;

std::set<std::string, std::less<>> declared_keys(const Tool& tool) {
  std::set<std::string, std::less<>> keys;
  try {
    for (const Schema& each : Schema(tool.parameters.schema, false).alternatives()) {
      for (std::string& name : each.property_names()) keys.insert(std::move(name));
    }
  } catch (const Error&) {
    keys.clear();
  }
  return keys;
}

// What a tool's schema says about one argument's type.
class TaggedCallReader::Parameter {
 public:
  // `closing_tag` is the tag after the value, which the model may have doubled.
  Parameter(const Tool* tool, std::string_view name, std::string closing_tag)
      : closing_tag_(std::move(closing_tag)) {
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
    if ((types_ & grammar::kString) == 0) return as_other_type(text).value_or(json_string(text));
    // Where a string is allowed, only valid JSON and Python's constants are read as another type.
    const std::string_view trimmed = without_spaces(text);
    const bool is_constant = trimmed == "True" || trimmed == "False" || trimmed == "None";
    const std::string json = is_constant ? repaired_json(trimmed).value_or("") : std::string(trimmed);
    const std::optional<jinja::Value> value = try_parse_value(json);
    return value && !value->is_string() && (types_ & grammar::type_of(*value)) != 0 && fits(json)
               ? json
               : json_string(text);
  }

 private:
  std::optional<std::string> as_other_type(std::string_view text) const {
    text = without_spaces(text);
    std::optional<std::string> json =
        repaired_json(text.substr(0, text.size() - (text.ends_with(closing_tag_) ? closing_tag_.size() : 0)));
    if (!json) return json;
    // Clients that want an integer refuse 8.0.
    const std::size_t point = json->find_first_not_of("-0123456789");
    if ((types_ & grammar::kFraction) == 0 && point != std::string::npos && (*json)[point] == '.' &&
        json->find_first_not_of('0', point + 1) == std::string::npos)
      json->resize(point);
    return json;
  }

  // Whether `json` satisfies a strict tool's schema. Text that the grammar allowed as a string may look like
  // a number that is out of range.
  bool fits(std::string_view json) const {
    if (!strict_) return true;
    grammar::Grammar rules;
    const grammar::NodeId root =
        grammar::JsonGrammar(rules, grammar::JsonGrammar::Keys::kInAnyOrder).value(*strict_);
    rules.settle();
    return grammar::Matcher(rules, root).accepts(json);
  }

  std::string closing_tag_;
  grammar::Types types_ = grammar::kAnyType;
  std::optional<Schema> strict_;
};

TaggedCallReader::TaggedCallReader(const Tokenizer& tokenizer, CallSyntax syntax, const ReplyRules& rules)
    : rules_(rules), tags_(tokenizer, syntax) {
  const std::string line = tags_.has_lines ? "\n" : "";
  line_and_parameter_ = line + tags_.parameter;
  line_and_parameter_end_ = line + tags_.parameter_end;
  line_and_function_end_ = line + tags_.function_end;
}

TaggedCallReader::~TaggedCallReader() = default;

CallReader::Result TaggedCallReader::read(MarkedInput& in, PieceWriter& out) {
  if (stage_ == Stage::kName) {
    if (const Result result = read_name(in, out); result != Result::kDone) return result;
  }
  while (stage_ != Stage::kDone) {
    const bool has_progressed = stage_ == Stage::kKey     ? read_key(in, out)
                                : stage_ == Stage::kValue ? read_value(in, out)
                                                          : read_value_end(in, out);
    if (!has_progressed) return Result::kWaiting;
  }
  return Result::kDone;
}

void TaggedCallReader::begin_call(const Tool* tool, std::string_view written, PieceWriter& out) {
  tool_ = tool;
  out.begin_call(tool != nullptr ? tool->name : written);
  if (tool != nullptr) keys_.declared = declared_keys(*tool);
  is_well_formed_ = tool != nullptr && !tool->input && rules_.enforces_schemas();
  stage_ = Stage::kKey;
}

void TaggedCallReader::begin_argument(std::string_view written, PieceWriter& out) {
  const std::string key = keys_.key_for(written);
  keys_.given.insert(key);
  out.begin_argument(key);
  current_ = std::make_unique<Parameter>(tool_, key, unmarked(tags_.parameter_end));
  if (current_->is_string()) out.begin_string();
  stage_ = Stage::kValue;
}

void TaggedCallReader::end_call(PieceWriter& out) {
  out.end_call();
  stage_ = Stage::kDone;
}

const Tool* TaggedCallReader::only_tool_with(std::string_view key) const {
  const auto has_key = [&](const Tool& tool) { return declared_keys(tool).contains(key); };
  return std::ranges::count_if(rules_.tools, has_key) == 1 ? &*std::ranges::find_if(rules_.tools, has_key)
                                                           : nullptr;
}

// Reads a parameter's value. The text before its first tag belongs to the value whatever follows.
bool TaggedCallReader::read_value(MarkedInput& in, PieceWriter& out) {
  const auto [text, marker] =
      is_well_formed_ ? in.read_until({line_and_parameter_end_, tags_.parameter_end})
                      : in.read_before({line_and_parameter_end_, line_and_parameter_, line_and_function_end_,
                                        tags_.parameter_end, tags_.parameter, tags_.function, tags_.call});
  add(text, out);
  if (marker.empty()) return false;
  stage_ = Stage::kValueEnd;
  return true;
}

bool TaggedCallReader::read_value_end(MarkedInput& in, PieceWriter& out) {
  if (!is_well_formed_) {
    const std::optional<ValueEndFinder::End> end = ValueEndFinder(tags_, keys_, in).find();
    if (!end) return false;
    add(unmarked(std::string(in.rest().substr(0, end->value))), out);
    in.drop(end->next);
  }
  if (current_->is_string()) {
    out.end_string();
  } else {
    out.write(ReplyPiece::Kind::kArguments, current_->to_json(std::exchange(value_, {})));
  }
  stage_ = Stage::kKey;
  return true;
}

void TaggedCallReader::add(std::string_view text, PieceWriter& out) {
  if (current_->is_string()) return out.write_string(text);
  value_ += text;
}

}  // namespace sluice
