#include "chat/kimi_k3.h"

#include <algorithm>
#include <array>

#include "base/numeric.h"
#include "base/unicode.h"
#include "chat/effort.h"
#include "chat/markers.h"

namespace sluice::kimi_k3 {
namespace {

using jinja::Value;
using markers::kClose;
using markers::kOpen;
using markers::kSeparator;

constexpr std::string_view kEnd = "<|end_of_msg|>";

// The model was trained on these notes, so they must stay as they are, byte for byte.
constexpr std::string_view kToolsNote = "# Tools\nHere are the available tools, described in JSONSchema.\n\n";
constexpr std::string_view kMoreToolsNote =
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\nYou have access "
    "to all "
    "existing and extended tools.\nHere are the specs for the extended tools.\n\n";
constexpr std::string_view kEffortNote =
    "`thinking_effort` guides on how much to think in your thinking channel (not including the response "
    "channel), "
    "supported values include `low`, `medium`, `high`, and `max`.\nNow the system is invoked with "
    "`thinking_effort=";
constexpr std::string_view kMustCallNote =
    "The system is invoked with `tool_choice=required`.\nYou MUST call tools in the next message.";
constexpr std::string_view kMustNotCallNote =
    "The system is invoked with `tool_choice=none`.\nYou MUST NOT call any tools in the next message.";
constexpr std::string_view kRawJsonNote =
    "Your response must be raw JSON data without markdown code blocks (```json) or any additional "
    "formatting.";

std::string fenced_json(const Value& value) { return "```json\n" + compact_json(value, true) + "\n```"; }

bool is_blank(std::string_view text) { return trim_start(text, is_python_space).empty(); }

class Writer {
 public:
  // A tag's attribute as key and value. An attribute with an empty key is left out.
  using Attribute = std::pair<std::string_view, std::string_view>;

  explicit Writer(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  void text(std::string_view piece) {
    if (piece.size() > saturating_sub(TracedText::kMaxBytes, prompt_.text.size()))
      fail("the text is longer than {} MiB", TracedText::kMaxBytes >> 20);
    prompt_.text += piece;
    const std::vector<Token> ids = tokenizer_.encode(piece, SpecialStrings::kPlainText);
    prompt_.ids.insert(prompt_.ids.end(), ids.begin(), ids.end());
  }

  void image(const TracedText& markers, std::shared_ptr<const Image> image) {
    prompt_.text += markers.str();
    std::ranges::copy(tokenizer_.encode(markers), std::back_inserter(prompt_.ids));
    prompt_.images.push_back({0, std::move(image)});
  }

  void open(std::string_view tag, std::initializer_list<Attribute> attributes = {}) {
    control(kOpen);
    text(tag);
    for (const auto& [key, value] : attributes) {
      if (key.empty()) continue;
      text(" " + std::string(key));
      text("=\"");
      text(escaped_attribute(value));
      text("\"");
    }
    control(kSeparator);
  }

  void close(std::string_view tag) {
    control(kClose);
    text(tag);
    control(kSeparator);
  }

  void element(std::string_view tag, std::initializer_list<Attribute> attributes, std::string_view body) {
    open(tag, attributes);
    text(body);
    close(tag);
  }

  void end_message() {
    close("message");
    control(kEnd);
  }

  void note(std::string_view type, std::string_view body) {
    open("message", {{"role", "system"}, {"type", type}});
    text(body);
    end_message();
  }

  std::size_t size() const { return prompt_.ids.size(); }
  Prompt take() { return std::move(prompt_); }

 private:
  void control(std::string_view spelling) {
    prompt_.text += spelling;
    prompt_.ids.push_back(tokenizer_.find_special(spelling).value());
  }

  const Tokenizer& tokenizer_;
  Prompt prompt_;
};

Field option(const Conversation& conversation, const char* key) {
  const Value* value = conversation.options.find(key);
  return {value != nullptr ? *value : Value(), key};
}

// Returns the thinking effort, or an empty string if thinking is off.
std::string read_effort(const Conversation& conversation) {
  const Field thinking = option(conversation, "thinking");
  const Field arguments(Value::mapping(conversation.template_arguments), "chat_template_kwargs");
  if (thinking.find("type").string_or_empty() == "disabled") return "";
  for (const char* key : {"thinking", "enable_thinking"}) {
    if (!arguments[key].is_absent() && !arguments[key].boolean()) return "";
  }
  for (const Field& effort : {thinking.find("effort"), arguments["thinking_effort"]}) {
    const std::string_view level = effort.string_or_empty();
    if (level == "none") return "";
    if (level == "low" || level == "high" || level == "max") return std::string(level);
    if (!level.empty())
      effort.refuse(fmt::format("is '{}', but Kimi K3 knows only low, high and max", level));
  }
  // `reasoning_effort` is not K3's own field, and has more levels than K3 knows.
  const Field common = option(conversation, "reasoning_effort");
  if (common.string_or_empty() == "none") return "";
  constexpr std::array<std::string_view, 3> kKnown = {"low", "high", "max"};
  return std::string(common.string_or_empty().empty() ? "max" : nearest_effort(common, kKnown));
}

std::string_view type_name(const Value& value) {
  if (value.is_string()) return "string";
  if (value.kind() == Value::Kind::kBoolean) return "boolean";
  if (value.is_number()) return "number";
  return value.is_absent() ? "null" : value.is_list() ? "array" : "object";
}

void write_arguments(const Field& given, Writer& out) {
  Value arguments = given.value();
  if (arguments.is_string()) {
    if (is_blank(given.string())) return;
    const std::optional<Value> parsed = try_parse_value(given.string());
    if (!parsed) return out.element("json", {{"type", "object"}}, given.string());
    arguments = *parsed;
  }
  if (!arguments.is_mapping())
    given.refuse(fmt::format("must hold a JSON object, found {}", arguments.describe()));
  for (const auto& [key, value] : arguments.as_mapping().entries()) {
    out.element("argument", {{"key", key.as_string()}, {"type", type_name(value)}},
                value.is_string() ? std::string(value.as_string()) : spaced_json(value));
  }
}

class MessageWriter {
 public:
  MessageWriter(const Conversation& conversation, bool thinks, Writer& out)
      : conversation_(conversation), thinks_(thinks), out_(out) {}

  void write_all() {
    const std::size_t count = conversation_.messages.size();
    for (std::size_t first = 0, end = 0; first < count; first = end) {
      while (end < count && message(end)["role"].string() == "tool") ++end;
      if (end > first) {
        write_results(first, end);
      } else {
        write_turn(end++);
      }
    }
  }

 private:
  Field message(std::size_t index) const {
    return {Value::mapping(conversation_.messages[index]), fmt::format("messages[{}]", index)};
  }

  void write_content(std::size_t index) {
    const Value& content = conversation_.given_contents[index];
    if (content.is_string()) out_.text(content.as_string());
    if (!content.is_list()) return;
    for (const Value& part : content.as_list()) {
      if (is_image(part)) {
        out_.image(part.member("text").as_text(), conversation_.images[image_index(part)]);
      } else {
        out_.text(part.member("text").as_string());
      }
    }
  }

  void write_turn(std::size_t index) {
    const Field turn = message(index);
    const std::string role(turn["role"].string() == "developer" ? "system" : turn["role"].string());
    if (role != "system" && role != "user" && role != "assistant")
      turn["role"].refuse(fmt::format("is '{}', which Kimi K3 does not know", role));
    if (role == "system" && !turn["tools"].items().empty())
      return out_.note("tool-declare", std::string(kMoreToolsNote) + fenced_json(turn["tools"].value()));
    const std::string name(turn["name"].string_or_empty());
    out_.open("message", {{"role", role}, {name.empty() ? "" : "name", name}});
    if (role == "assistant") {
      write_reply(turn, index);
    } else {
      write_content(index);
    }
    out_.end_message();
  }

  void write_reply(const Field& turn, std::size_t index) {
    if (thinks_) {
      const Field reasoning =
          turn[turn["reasoning_content"].string_or_empty().empty() ? "reasoning" : "reasoning_content"];
      out_.element("think", {}, is_blank(reasoning.string_or_empty()) ? "" : reasoning.string());
    }
    out_.open("response");
    write_content(index);
    out_.close("response");

    calls_ = turn["tool_calls"].items();
    results_ = 0;
    call_by_id_.clear();
    if (calls_.empty()) return;
    out_.open("tools");
    for (std::size_t i = 0; i < calls_.size(); ++i) {
      if (calls_[i]["id"].value().is_string()) call_by_id_.emplace(calls_[i]["id"].string(), i);
      out_.open("call", {{"tool", name_of_call(i)}, {"index", std::to_string(i + 1)}});
      write_arguments(calls_[i]["function"]["arguments"], out_);
      out_.close("call");
    }
    out_.close("tools");
  }

  std::string name_of_call(std::size_t index) const {
    return std::string(calls_[index]["function"]["name"].string());
  }

  // Writes tool results. Call ids never reach the prompt, so the results are sorted into the order of their
  // calls, provided that each matches a call.
  void write_results(std::size_t first, std::size_t end) {
    std::vector<std::pair<std::size_t, std::size_t>> results;  // pairs of call index and message index
    for (std::size_t index = first; index < end; ++index) {
      const auto call = call_by_id_.find(message(index)["tool_call_id"].string_or_empty());
      results.emplace_back(call == call_by_id_.end() ? calls_.size() : call->second, index);
    }
    const bool matched = std::ranges::max(results).first < calls_.size();
    if (matched) std::ranges::sort(results);

    for (const auto& [call, index] : results) {
      const Field result = message(index);
      std::string name = matched ? name_of_call(call) : std::string(result["tool"].string_or_empty());
      if (name.empty()) name = result["name"].string_or_empty();
      if (name.empty() && results_ < calls_.size()) name = name_of_call(results_);
      if (name.empty()) result.refuse("is a tool result that names no tool and answers no call");
      out_.open("message", {{"role", "tool"}, {"tool", name}, {"index", std::to_string(++results_)}});
      write_content(index);
      out_.end_message();
    }
  }

  const Conversation& conversation_;
  bool thinks_;
  Writer& out_;
  std::vector<Field> calls_;  // the tool calls of the last assistant message
  std::map<std::string, std::size_t, std::less<>> call_by_id_;
  std::size_t results_ = 0;  // tool results written since that message
};

void write_closing_notes(const Conversation& conversation, Writer& out) {
  if (const Field choice = option(conversation, "tool_choice"); choice.value().is_string()) {
    if (choice.string() == "required") out.note("tool-choice", kMustCallNote);
    if (choice.string() == "none") out.note("tool-choice", kMustNotCallNote);
  }
  const Field format = option(conversation, "response_format");
  const std::string type(format.find("type").string_or_empty());
  if (type != "json_object" && type != "json_schema") return;
  std::string note = fmt::format("The system is invoked with `response_format={}`.\n{}", type, kRawJsonNote);
  if (type == "json_schema") {
    const Field schema = format["json_schema"]["schema"];
    schema.require(schema.value().is_mapping(), "an object");
    note += "\nThe JSON data must match the following schema:\n" + fenced_json(schema.value());
  }
  out.note("response-format", note);
}

}  // namespace

std::string escaped_attribute(std::string_view value) {
  std::string escaped;
  for (const char& c : value) escaped += c == '&' ? "&amp;" : c == '"' ? "&quot;" : std::string_view(&c, 1);
  return escaped;
}

bool has_chat_markers(const Tokenizer& tokenizer) {
  return std::ranges::all_of(std::array{kOpen, kClose, kSeparator, kEnd}, [&](std::string_view marker) {
    return tokenizer.find_special(marker).has_value();
  });
}

Prompt encode(const Conversation& conversation, const Tokenizer& tokenizer) {
  Writer out(tokenizer);
  const std::string effort = read_effort(conversation);
  if (!conversation.tools.empty())
    out.note("tool-declare", std::string(kToolsNote) + fenced_json(Value::list(conversation.tools)));
  if (!effort.empty()) out.note("thinking-effort", fmt::format("{}{}`.", kEffortNote, effort));
  MessageWriter(conversation, !effort.empty(), out).write_all();
  if (!conversation.add_generation_prompt) return out.take();
  write_closing_notes(conversation, out);
  out.open("message", {{"role", "assistant"}});
  const bool is_begun = !conversation.answer_prefix.empty();
  if (is_begun && !effort.empty()) out.element("think", {}, conversation.reasoning_prefix);
  const bool thinks = !effort.empty() && !is_begun;
  const std::size_t counted = out.size();
  out.open(thinks ? "think" : "response");
  const std::string& begun = thinks ? conversation.reasoning_prefix : conversation.answer_prefix;
  out.text(begun);
  Prompt prompt = out.take();
  prompt.start = thinks ? ReplyStart::kReasoning : ReplyStart::kAnswer;
  if (begun.empty()) prompt.opening = prompt.ids.size() - counted;
  return prompt;
}

}  // namespace sluice::kimi_k3
