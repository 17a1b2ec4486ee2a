// Valid calls are made at random, and written with a slip. They must be read as the calls that were made.
#include <random>

#include "text/parsing.h"

namespace sluice::test {
namespace {

using jinja::Value;

struct MadeCall {
  std::string name;
  jinja::Mapping arguments;
};

enum class Slip {
  kNone,
  // Of tags.
  kNoOpener,
  kNoCloser,
  kDoubledOpener,
  kDoubledCloser,
  kOneElementForAll,
  kNoFunctionEnd,
  kDoubledFunctionEnd,
  kStrayParameterEnd,
  kNoParameterEnd,
  kNameInParameterTag,
  kNoKeyStart,
  kNoKeyEnd,
  kDoubledKeyEnd,
  // Of names and values.
  kQuotedName,
  kQuotedKey,
  kPythonLiteral,
  kNoClosingBrace,
  kExtraClosingBrace,
  kTrailingComma,
  kLooseId,
  kNoArgumentMarker,
};
constexpr int kSlips = static_cast<int>(Slip::kNoArgumentMarker) + 1;

// As Python's repr() writes it.
std::string python(const Value& value) {
  std::string text;
  if (value.is_string()) {
    for (const char& c : value.as_string())
      text += c == '\'' ? "\\'" : c == '\\' ? "\\\\" : c == '\n' ? "\\n" : std::string_view(&c, 1);
    return '\'' + text + '\'';
  }
  if (value.is_list()) {
    for (const Value& item : value.as_list()) text += (text.empty() ? "" : ", ") + python(item);
    return '[' + text + ']';
  }
  if (value.is_mapping()) {
    for (const auto& [key, item] : value.as_mapping().entries())
      text += (text.empty() ? "" : ", ") + python(key) + ": " + python(item);
    return '{' + text + '}';
  }
  text = spaced_json(value);
  return text == "true" ? "True" : text == "false" ? "False" : text == "null" ? "None" : text;
}

class Recovery : public Parsing {
 protected:
  Recovery() {
    start = ReplyStart::kAnswer;
    const auto tool = [](const char* name, const char* properties) {
      return Tool{name, {object_value({{"properties", parse_value(properties, "schema")}}), false, ""}};
    };
    rules.tools = {
        tool("save_file",
             R"({"path": {"type": "string"}, "body": {"type": "string"}, "mode": {"type": "integer"}})"),
        tool("mcp/db:find2",
             R"({"terms": {"type": "array"}, "options": {"type": "object"}, "body": {"type": "string"}})")};
  }

  std::string pick(std::initializer_list<const char*> texts) {
    return texts.begin()[random() % texts.size()];
  }

  std::vector<MadeCall> make_calls() {
    const auto text = [&] {
      return text_value(pick({"", "a", "it's \"é\"", "1 < 2\n", "\n{\\d}", "None"}) +
                        pick({"", " b", "\n}"}));
    };
    std::vector<MadeCall> calls(1 + random() % 2);
    for (MadeCall& call : calls) {
      const Value options =
          object_value({{"deep", Value::boolean(true)}, {"of", Value::none()}, {"in", text()}});
      call = random() % 2 == 0
                 ? MadeCall{"save_file",
                            mapping_of({{"path", text()}, {"mode", Value::integer(420)}, {"body", text()}})}
                 : MadeCall{"mcp/db:find2", mapping_of({{"body", text()},
                                                        {"terms", Value::list({text(), Value::integer(2)})},
                                                        {"options", options}})};
    }
    return calls;
  }

  static std::string json_arguments(const MadeCall& call, Slip slip) {
    const Value arguments = Value::mapping(call.arguments);
    if (slip == Slip::kPythonLiteral) return python(arguments);
    std::string json = spaced_json(arguments);
    json.pop_back();
    return json + (slip == Slip::kNoClosingBrace      ? ""
                   : slip == Slip::kExtraClosingBrace ? "}}"
                   : slip == Slip::kTrailingComma     ? ", }"
                                                      : "}");
  }

  static std::string hermes_call(const MadeCall& call, Slip slip, const char* key = "arguments") {
    return fmt::format(R"({{"name": "{}", "{}": {}}})",
                       slip == Slip::kQuotedName ? '\'' + call.name + '\'' : call.name, key,
                       json_arguments(call, slip));
  }

  static std::string bare_value(const Value& value, Slip slip) {
    if (value.is_string()) return std::string(value.as_string());
    return slip == Slip::kPythonLiteral ? python(value) : spaced_json(value);
  }

  std::string tagged_call(const MadeCall& call, Slip slip) {
    std::string text = slip == Slip::kNameInParameterTag ? "<parameter=" : "<function=";
    text += (slip == Slip::kQuotedName ? json_string(call.name) : call.name) + ">\n";
    const std::size_t unclosed = slip == Slip::kNoParameterEnd ? random() % call.arguments.size() : SIZE_MAX;
    std::size_t index = 0;
    for (const auto& [key, value] : call.arguments.entries()) {
      text +=
          fmt::format("<parameter={}>\n{}\n{}",
                      slip == Slip::kQuotedKey ? json_string(key.as_string()) : std::string(key.as_string()),
                      bare_value(value, slip), index++ == unclosed ? "" : "</parameter>\n");
    }
    if (slip == Slip::kNoFunctionEnd) return text;
    return text + "</function>" +
           (slip == Slip::kDoubledFunctionEnd  ? "\n</function>"
            : slip == Slip::kStrayParameterEnd ? "\n</parameter>"
                                               : "");
  }

  // One of the calls has the slip.
  std::string qwen_reply(std::span<const MadeCall> calls, Slip slip, bool has_tags) {
    const std::size_t faulty = random() % calls.size();
    std::string text;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Slip own = i == faulty ? slip : Slip::kNone;
      const bool are_joined = slip == Slip::kOneElementForAll;
      if (own != Slip::kNoOpener && !(are_joined && i > 0))
        text += own == Slip::kDoubledOpener ? "<tool_call>\n<tool_call>\n" : "<tool_call>\n";
      text += (has_tags ? tagged_call(calls[i], own) : hermes_call(calls[i], own)) + '\n';
      if (own != Slip::kNoCloser && !(are_joined && i + 1 < calls.size()))
        text += own == Slip::kDoubledCloser ? "</tool_call>\n</tool_call>\n" : "</tool_call>\n";
    }
    return text;
  }

  std::string kimi_reply(std::span<const MadeCall> calls, Slip slip) {
    const std::size_t faulty = random() % calls.size();
    std::string text = "<|tool_calls_section_begin|>";
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Slip own = i == faulty ? slip : Slip::kNone;
      const std::string opener = "<|tool_call_begin|>";
      const std::string closer = "<|tool_call_end|>";
      text += repeated(opener, own == Slip::kNoOpener ? 0 : own == Slip::kDoubledOpener ? 2 : 1);
      text += own == Slip::kLooseId
                  ? pick({"functions", "functions_", ""}) + calls[i].name + pick({"14", "_3", ".0", ""})
                  : "functions." + calls[i].name + ":3";
      text += (own == Slip::kNoArgumentMarker ? "" : "<|tool_call_argument_begin|>") +
              json_arguments(calls[i], own);
      text += repeated(closer, own == Slip::kNoCloser ? 0 : own == Slip::kDoubledCloser ? 2 : 1);
    }
    return text + "<|tool_calls_section_end|>";
  }

  // One of the arguments has the slip.
  std::string glm_call(const MadeCall& call, Slip slip) {
    std::string text = slip == Slip::kQuotedName ? json_string(call.name) : call.name;
    const std::size_t faulty = random() % call.arguments.size();
    std::size_t index = 0;
    for (const auto& [key, value] : call.arguments.entries()) {
      const Slip own = index++ == faulty ? slip : Slip::kNone;
      const auto tag = [&](const char* spelling, Slip missing) { return own == missing ? "" : spelling; };
      text += fmt::format(
          "{}{}{}{}{}{}", tag("<arg_key>", Slip::kNoKeyStart),
          own == Slip::kQuotedKey ? json_string(key.as_string()) : std::string(key.as_string()),
          own == Slip::kDoubledKeyEnd ? "</arg_key></arg_key>" : tag("</arg_key>", Slip::kNoKeyEnd),
          tag("<arg_value>", Slip::kNoArgumentMarker), bare_value(value, slip),
          tag("</arg_value>", Slip::kNoParameterEnd));
    }
    return text;
  }

  std::string glm_reply(std::span<const MadeCall> calls, Slip slip) {
    const std::size_t faulty = random() % calls.size();
    std::string text;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Slip own = i == faulty ? slip : Slip::kNone;
      text += repeated("<tool_call>", own == Slip::kNoOpener ? 0 : own == Slip::kDoubledOpener ? 2 : 1);
      text += glm_call(calls[i], own);
      text += repeated("</tool_call>", own == Slip::kNoCloser ? 0 : own == Slip::kDoubledCloser ? 2 : 1);
    }
    return text;
  }

  std::string inkling_reply(std::span<const MadeCall> calls, Slip slip) {
    const std::size_t faulty = random() % calls.size();
    std::string text;
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const Slip own = i == faulty ? slip : Slip::kNone;
      const bool are_joined = slip == Slip::kOneElementForAll;
      if (!(are_joined && i > 0)) {
        text += repeated("<|message_model|>", own == Slip::kNoOpener        ? 0
                                              : own == Slip::kDoubledOpener ? 2
                                                                            : 1);
        text += calls[i].name + (own == Slip::kNoArgumentMarker ? "" : "<|content_invoke_tool_json|>");
      }
      text += hermes_call(calls[i], own, "args");
      if (!(are_joined && i + 1 < calls.size()))
        text += repeated("<|end_message|>", own == Slip::kNoCloser ? 0 : own == Slip::kDoubledCloser ? 2 : 1);
    }
    return text;
  }

  // The summary of a reply, without ids and with arguments in one spelling.
  static std::string normalized(std::string_view read) {
    std::string text;
    for (std::size_t end = 0; !read.empty(); read.remove_prefix(std::min(end + 1, read.size()))) {
      end = std::min(read.find('|'), read.size());
      const std::string_view piece = read.substr(0, end);
      const std::optional<Value> arguments =
          piece.starts_with("A:") ? try_parse_value(piece.substr(2)) : std::nullopt;
      text += (arguments ? "A:" + compact_json(*arguments)
                         : std::string(piece.substr(0, piece.starts_with("C:") ? piece.find('#') : end))) +
              '|';
    }
    return text;
  }

  static std::string expected(std::span<const MadeCall> calls) {
    std::string text = "T:So.|";
    for (const MadeCall& call : calls)
      text += fmt::format("C:{}|A:{}|E:|", call.name, compact_json(Value::mapping(call.arguments)));
    return text;
  }

  std::mt19937 random{1};
};

TEST_F(Recovery, EverySlipInEveryFormatLeavesTheCallsAsTheyWereMade) {
  for (int round = 0; round < 3 * kSlips; ++round) {
    const auto slip = static_cast<Slip>(round % kSlips);
    const std::vector<MadeCall> calls = make_calls();
    // Each of Qwen's formats is read under either template.
    const CallSyntax qwen = round % 2 == 0 ? CallSyntax::kHermes : CallSyntax::kFunctionTags;
    for (const auto& [syntax, reply] :
         {std::pair{qwen, "So.\n" + qwen_reply(calls, slip, true)},
          {qwen, "So.\n" + qwen_reply(calls, slip, false)},
          {CallSyntax::kKimiSections, "So." + kimi_reply(calls, slip)},
          {CallSyntax::kKeyValueTags, "So." + glm_reply(calls, slip)},
          {CallSyntax::kChannels, "So.<|end_message|>" + inkling_reply(calls, slip)}})
      EXPECT_EQ(normalized(parsed(syntax, reply)), expected(calls)) << reply;
  }
}

TEST_F(Recovery, AFilesContentsThatLookLikeTagsStayContents) {
  for (int round = 0; round < 60; ++round) {
    std::vector<MadeCall> calls = make_calls();
    const std::string quoted =
        round % 3 == 0
            ? qwen_reply(make_calls(), Slip::kNone, true)
            : pick({"<parameter=other>\nx", "use <parameter=mode> to", "</parameter>\nx", "x\n</parameter>",
                    "</function>\nx", "<function=save_file>", "<tool_call>", "</tool_call>",
                    "</parameter>\n</function>\nx", "</parameter>\n<parameter=body>\nx",
                    "<parameter name=\"a\">\n1\n</parameter>"});
    calls[0].arguments.set("body", text_value(pick({"", "See:\n"}) + quoted + pick({"", "\nEnd."})));
    const std::string reply = "So.\n" + qwen_reply(calls, Slip::kNone, true);
    EXPECT_EQ(normalized(tags(reply)), expected(calls)) << reply;
  }
}

TEST_F(Recovery, AFilesContentsThatLookLikeGlmsTagsStayContents) {
  for (const std::string& quoted : std::vector<std::string>{
           glm_reply(make_calls(), Slip::kNone), "use <arg_key>mode to", "</arg_value> x", "x</arg_value>",
           "<tool_call>", "</tool_call> x", "x</tool_call>", "</arg_value><arg_key>body</arg_key>x"}) {
    std::vector<MadeCall> calls = make_calls();
    calls[0].arguments.set("body", text_value(quoted));
    const std::string reply = "So." + glm_reply(calls, Slip::kNone);
    EXPECT_EQ(normalized(keys(reply)), expected(calls)) << reply;
  }
}

TEST_F(Recovery, GlmsTagsAreMendedOnlyWhereTheToolsLeaveOneReading) {
  for (const std::string opening : {"<arg_key>", "save_file", "save_file ", "save_file<tool_call>"})
    EXPECT_EQ(keys("<tool_call>" + opening + "path</arg_key><arg_value>a</arg_value></tool_call>"),
              R"(C:save_file|A:{"path": "a"}|E:)")
        << opening;
  EXPECT_EQ(keys("<tool_call>save_file<arg_key>path</arg_key><arg_value>a</tool_call>Done."),
            R"(C:save_file|A:{"path": "a"}|E:|T:Done.)");
  for (const std::string reply :
       {"<tool_call><arg_key>body</arg_key><arg_value>a</arg_value></tool_call>",
        "Write <tool_call>...</tool_call>", "<tool_call>save_file is a tool.",
        "Write save_file<arg_key> and so on, up to </tool_call>",
        "```\nsave_file<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>\n```"})
    EXPECT_EQ(keys(reply), "T:" + reply);
}

// parsed() compares the readings of every split.
TEST_F(Recovery, AJumbleOfMarkersReadsTheSameHoweverItIsSplit) {
  rules.tools[0].name = "f";
  for (int round = 0; round < 60; ++round) {
    std::string tagged = "<tool_call>f";
    std::string brief;
    for (int i = 0; i < 10; ++i) {
      tagged += pick({"<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>",
                      "f", "path", " ", "\n", "{"});
      brief += pick({"@", "$", "?", "!", "%", "f", " ", "{", "}", R"({"name":"f")", R"(,"args":{)"});
    }
    SCOPED_TRACE(fmt::format("{} or {}", tagged, brief));
    keys(tagged);
    channels(brief);
  }
}

TEST_F(Recovery, ACallWhoseEndIsInDoubtIsNotFinishedIfTheReplyIsCut) {
  EXPECT_EQ(tags("<tool_call>\n<function=save_file>\n<parameter=body>\na\n<parameter=x>\n1\n</parameter>\n</"
                 "function>\n</tool_call>",
                 true),
            R"(C:save_file|A:{"body": "a)");
}

TEST_F(Recovery, ProseAboutCallsStaysText) {
  const std::string call = "<function=save_file>\n<parameter=path>\na\n</parameter>\n</function>";
  for (const std::string& reply : std::vector<std::string>{
           "Write " + call, "Write " + call + "\nand so on, up to </tool_call>",
           "```\n" + call + "\n</tool_call>\n```",
           "Start with `<function=save_file>` and end with `</tool_call>`.",
           "<function=other>\n</function>\n</tool_call>", R"({"name": "save_file", "arguments": {}})",
           "<tool_call> save_file\nis a tool.", "The `</think>` tag\n</think> ends it."})
    EXPECT_EQ(tags(reply), "T:" + reply);
}

TEST_F(Recovery, ANameThatFitsTwoToolsIsNotGuessed) {
  rules.tools.push_back({"SaveFile", rules.tools[0].parameters});
  EXPECT_EQ(tags("<tool_call>\n<function=savefile>\n</function>\n</tool_call>"), "C:savefile|A:{}|E:");
  EXPECT_EQ(tags("<tool_call>\n<parameter=terms>\n[]\n</parameter>\n</function>\n</tool_call>"),
            R"(C:mcp/db:find2|A:{"terms": []}|E:)");
  EXPECT_TRUE(
      tags("<tool_call>\n<parameter=body>\na\n</parameter>\n</function>\n</tool_call>").starts_with("T:"));
}

TEST_F(Parsing, SlipsInValuesAndASecondEndOfReasoningAreMended) {
  EXPECT_EQ(typed("n", "4.00"), "4");
  EXPECT_EQ(typed("n", "4.5"), "4.5");
  EXPECT_EQ(typed("n", "4\n</parameter>"), "4");
  EXPECT_EQ(typed("o", "{'a': (1, '\\x41\\d'), \"b\": \"c\td\",}"),
            R"({"a": [1, "\u0041\\d"], "b": "c\td"})");
  EXPECT_EQ(typed("either", "['a']"), "\"['a']\"");
  // A string that is still open may lack any amount of text.
  EXPECT_EQ(kimi("<|tool_call_begin|>f:0<|tool_call_argument_begin|>{\"s\": \"a<|tool_call_end|>"),
            R"(C:f#f:0|A:{"s": "a|E:)");
  EXPECT_EQ(hermes("<think>a</think>b\n</think>\n\nc"), "R:a|T:b\n\nc");
}

}  // namespace
}  // namespace sluice::test
