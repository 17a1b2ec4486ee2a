// Every reply is read whole, in two parts at every point, and a byte at a time.
#include "support/support.h"
#include "text/fixture.h"
#include "text/json/json_value.h"
#include "text/output/readers.h"
#include "text/output/stop_strings.h"
#include "text/unicode.h"

namespace sluice::test {
namespace {

using Pieces = ReplyParser::Pieces;

// "R:reasoning|T:text|C:name#id|A:arguments|E:"
std::string summary(const Pieces& pieces) {
  std::string text;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const ReplyPiece& piece = pieces[i];
    if (i == 0 || piece.kind != pieces[i - 1].kind)
      text += fmt::format("{}{}:", i == 0 ? "" : "|", "RTCAE"[static_cast<int>(piece.kind)]);
    text += piece.text + (piece.id.empty() ? "" : '#' + piece.id);
  }
  return text;
}

void append(Pieces& pieces, const Pieces& more) { pieces.insert(pieces.end(), more.begin(), more.end()); }

class Parsing : public testing::Test {
 protected:
  // In a reply, "~" breaks up a marker, and so stands for a model's spelling it out.
  std::string parsed(CallSyntax syntax, std::string_view reply, bool is_cut = false) const {
    std::vector<Token> tokens;
    std::vector<std::string> units;  // characters and control tokens
    for (std::size_t end = 0; !reply.empty(); reply.remove_prefix(std::min(end + 1, reply.size()))) {
      end = std::min(reply.find('~'), reply.size());
      const std::string text = marked(reply.substr(0, end), tokenizer);
      for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(units.back().size()))
        units.emplace_back(rest.substr(
            0, rest[0] == kControlStart ? rest.find(kControlEnd) + 1 : first_character(rest).size));
    }
    for (const std::string& unit : units) {
      for (const Token token : tokenizer.encode(unmarked(unit), ControlStrings::kRecognised))
        tokens.push_back(token);
    }
    ReplyParser parser(tokenizer, syntax, start, rules);
    Pieces pieces;
    for (const Token token : tokens) append(pieces, parser.push(token));
    append(pieces, parser.finish(is_cut));
    for (std::size_t split = 0; split <= units.size(); ++split) {
      const auto reader = syntax == CallSyntax::kKimiElements
                              ? make_element_reader(tokenizer, start)
                              : make_prose_reader(tokenizer, syntax, start, rules);
      for (std::size_t i = 0; i < units.size(); ++i) {
        if (i == split) reader->read();
        reader->in.append(units[i]);
      }
      if (split == units.size()) reader->read();
      reader->in.close(is_cut);
      reader->read();
      EXPECT_EQ(summary(reader->out.take()), summary(pieces)) << "split at " << split;
    }
    return summary(pieces);
  }

  std::string hermes(std::string_view reply, bool is_cut = false) const {
    return parsed(CallSyntax::kHermes, reply, is_cut);
  }
  std::string kimi(std::string_view reply, bool is_cut = false) const {
    return parsed(CallSyntax::kKimiSections, reply, is_cut);
  }
  std::string tags(std::string_view reply, bool is_cut = false) const {
    return parsed(CallSyntax::kFunctionTags, reply, is_cut);
  }

  // With "[", "{" and "]" for the control tokens that open, close and end a tag; "(" and ")" for brackets.
  std::string elements(std::string_view brief, bool is_cut = false) const {
    std::string reply;
    for (const char& c : brief)
      reply += c == '['   ? "<|open|>"
               : c == '{' ? "<|close|>"
               : c == ']' ? "<|sep|>"
               : c == '(' ? "["
               : c == ')' ? "]"
                          : std::string_view(&c, 1);
    return parsed(CallSyntax::kKimiElements, reply, is_cut);
  }

  std::string typed(std::string_view key, std::string_view value) const {
    const std::string all = tags(
        fmt::format("<tool_call>\n<function=f>\n<parameter={}>\n{}\n</parameter>\n</function>\n</tool_call>",
                    key, value));
    const std::size_t first = all.find("\": ") + 3;
    return all.substr(first, all.size() - first - std::string_view("}|E:").size());
  }

  Tokenizer tokenizer =
      load_folder({{"tiktoken.model", data_file("tiktoken.model")},
                   {"tokenizer_config.json", added_tokens({{800, "<tool_call>"},
                                                           {801, "</tool_call>"},
                                                           {802, "<think>"},
                                                           {803, "</think>"},
                                                           {804, "<|tool_calls_section_begin|>"},
                                                           {805, "<|tool_calls_section_end|>"},
                                                           {806, "<|tool_call_begin|>"},
                                                           {807, "<|tool_call_argument_begin|>"},
                                                           {808, "<|tool_call_end|>"},
                                                           {809, "<|open|>"},
                                                           {810, "<|close|>"},
                                                           {811, "<|sep|>"}})}})
          .tokenizer();
  ReplyStart start = ReplyStart::kEither;
  ReplyRules rules = {
      .tools = {{"f",
                 {parse_value(R"({"$defs": {"n": {"type": "integer", "maximum": 5}}, "properties": {
      "s": {"type": "string"}, "n": {"$ref": "#/$defs/n"}, "b": {"type": "boolean"}, "o": {"type": "object"},
      "maybe": {"type": ["string", "null"]}, "either": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/n"}]},
      "e": {"enum": ["1", "2"]}}})",
                              "schema"),
                  false, ""}}},
      .answer = {}};
};

TEST_F(Parsing, ReasoningHasItsOwnPieces) {
  EXPECT_EQ(hermes("\n<think>\nhm 😀\n</think>\n\n Yes. \n"), "R:hm 😀|T:Yes. \n");
  EXPECT_EQ(hermes(" A <think> tag</think>"), "T: A <think> tag</think>");
  start = ReplyStart::kReasoning;
  EXPECT_EQ(hermes("a </th~ink> b</think>c"), "R:a </think> b|T:c");
  EXPECT_EQ(hermes("never ends", true), "R:never ends");
  EXPECT_EQ(hermes("use <tool_call> tags</think>c"), "R:use <tool_call> tags|T:c");
  EXPECT_EQ(tags("so\n<tool_call>\n<function=f>\n</function>\n</tool_call>"), "R:so|C:f|A:{}|E:");
}

TEST_F(Parsing, HermesPassesArgumentsOnAsTheyAre) {
  EXPECT_EQ(hermes("Two.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\":  \"}\\\"</tool_call>\\\\\", "
                   "\"o\": {\"a\": [1.0]}}}\n"
                   "</tool_call>\n<tool_call>{\"name\":\"g\",\"arguments\":{}}</tool_call>\n"),
            R"(T:Two.|C:f|A:{"s":  "}\"</tool_call>\\", "o": {"a": [1.0]}}|E:|C:g|A:{}|E:)");
}

TEST_F(Parsing, HermesForgivesWhatModelsGetWrong) {
  const std::string expected = R"(C:f|A:{"s": "a\nb"}|E:)";
  for (const char* reply : {R"(<tool_call>{"arguments": {"s": "a\nb"}, "name": "f"}</tool_call>)",
                            R"(<tool_call>{"name": "f", "arguments": "{\"s\": \"a\\nb\"}"}</tool_call>)",
                            R"(<tool_call>{"name": "f", "parameters": {"s": "a\nb"}</tool_call>)",
                            R"(<tool_call>{"name": "f", "arguments": {"s": "a\nb"}}})",
                            "<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}}"})
    EXPECT_EQ(hermes(reply), expected) << reply;
  EXPECT_EQ(hermes(R"(<tool_call>{"name": ""})"), "C:unknown|A:{}|E:");
  EXPECT_EQ(hermes(R"(<tool_call>{"name": "f"}</tool_call> Done.)"), "C:f|A:{}|E:|T:Done.");
}

TEST_F(Parsing, WhatIsNoCallStaysText) {
  for (const std::string reply : {"a <tool_call> b", "<tool_call>{\"a\": {}}</tool_call>",
                                  "<tool_call>{oops</tool_call>", "a <tool_call>"}) {
    EXPECT_EQ(hermes(reply), "T:" + reply);
    EXPECT_EQ(tags(reply), "T:" + reply);
  }
  EXPECT_EQ(hermes(R"(<tool~_call>{"name": "f"})"), R"(T:<tool_call>{"name": "f"})");
  rules.tools.clear();
  EXPECT_EQ(hermes(R"(<tool_call>{"name": "f"})"), R"(T:<tool_call>{"name": "f"})");
}

TEST_F(Parsing, MarkersMayBePlainTextInAVocabulary) {
  tokenizer = load_folder({{"tiktoken.model", data_file("tiktoken.model")}, {"tokenizer_config.json", "{}"}})
                  .tokenizer();
  EXPECT_EQ(
      hermes(
          R"(<think>a</think>1 < 2 <tool_call>{"name": "f", "arguments": {"s": "</tool_call>"}}</tool_call><tool)"),
      R"(R:a|T:1 < 2|C:f|A:{"s": "</tool_call>"}|E:|T:<tool)");
}

TEST_F(Parsing, ACallThatIsCutHasNoEnd) {
  EXPECT_EQ(hermes(R"(<tool_call>{"name": "f", "arguments": {"s": "a)", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(hermes(R"(So <tool_call>{"name": "f")", true), "T:So ");
  EXPECT_EQ(kimi("<|tool_call_begin|>f:0<|tool_call_argument_begin|>{", true), "C:f#f:0|A:{");
  EXPECT_EQ(tags("<tool_call><function=f><parameter=s>a", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(tags("<tool_call><function=f><parameter=n>1</parameter><parameter=b>True</parameter>", true),
            R"(C:f|A:{"n": 1, "b": )");
  EXPECT_EQ(elements(R"([call tool="f"][argument key="s" type="string"]a)", true), R"(C:f|A:{"s": "a)");
}

TEST_F(Parsing, KimiTakesNamesFromIds) {
  EXPECT_EQ(kimi("So. <|tool_calls_section_begin|>\n<|tool_call_begin|> functions.a.b:c:7 "
                 "<|tool_call_argument_begin|> "
                 "{\"s\": \"<|tool_call~_end|> "
                 "\"}\n<|tool_call_end|>\n<|tool_call_begin|>g:8<|tool_call_argument_begin|>"
                 "<|tool_call_end|><|tool_calls_section_end|>"),
            R"(T:So. |C:a.b:c#functions.a.b:c:7|A:{"s": "<|tool_call_end|> "}|E:|C:g#g:8|A:{}|E:)");
}

TEST_F(Parsing, FunctionTagsKeepStringsByteForByte) {
  EXPECT_EQ(typed("s", "\n 1 \"é\"\\\n"), R"("\n 1 \"é\"\\\n")");
  EXPECT_EQ(typed("s", ""), R"("")");
  EXPECT_EQ(typed("s", "a\n</parameter>\nb</function></tool_call>"),
            R"("a\n</parameter>\nb</function></tool_call>")");
  EXPECT_EQ(
      tags(
          "<tool_call>\n<function=f>\n<parameter=n>1</parameter><parameter=s>\na\n</function>\n</tool_call>"),
      R"(C:f|A:{"n": 1, "s": "a"}|E:)");
}

TEST_F(Parsing, FunctionTagsTakeTypesFromTheSchema) {
  for (const auto& [key, value, json] : {std::tuple{"s", "null", "\"null\""},
                                         {"n", " 7 ", "7"},
                                         {"n", "many", "\"many\""},
                                         {"b", "True", "true"},
                                         {"b", "false", "false"},
                                         {"o", "{\"a\": [1]}", "{\"a\": [1]}"},
                                         {"maybe", "None", "null"},
                                         {"maybe", "7", "\"7\""},
                                         {"either", "7", "7"},
                                         {"either", "7.5", "\"7.5\""},
                                         {"e", "1", "\"1\""},
                                         {"unknown", "[1]", "[1]"}})
    EXPECT_EQ(typed(key, value), json) << key;
  rules.tools[0].parameters.is_strict = true;
  EXPECT_EQ(typed("either", "7"), "\"7\"");
  EXPECT_EQ(typed("either", "5"), "5");
}

TEST_F(Parsing, ElementsAreKnownByTheirTokens) {
  start = ReplyStart::kReasoning;
  EXPECT_EQ(
      elements(
          R"( hm{think][response]A <|clo~se|> {response][tools][call tool="f" index="1"])"
          R"([argument key="a&quot;&amp;quot;" type="string"] 1{argument][argument key="n" type="array"](1, 2){argument])"
          R"([argument key="bad" type="number"]x{argument]{call][call tool="g" index="2"]{call]{tools]{message])"),
      R"(R: hm|T:A <|close|> |C:f|A:{"a\"&quot;": " 1", "n": [1, 2], "bad": "x"}|E:|C:g|A:{}|E:)");
  EXPECT_EQ(
      elements(
          R"(hm[response]A[tools][call tool="f"][argument key="s" type="string"]a[call tool="g"][json type="object"]oops)"),
      R"(R:hm|T:A|C:f|A:{"s": "a"}|E:|C:g|A:oops|E:)");
}

TEST(StopStrings, TheFirstToBeCompletedEndsTheTextHoweverItIsSplit) {
  const std::vector<std::string> stops = {"abcd", "bc", "aab"};
  for (const auto& [text, expected] :
       {std::pair<std::string, std::string>{"xabcd", "xa"}, {"xaaab", "xa"}, {"xab", "xab"}}) {
    for (std::size_t split = 0; split <= text.size(); ++split) {
      StopStrings filter(stops);
      std::string passed = filter.pass(text.substr(0, split));
      passed += filter.pass(text.substr(split));
      EXPECT_EQ(passed + filter.release(), expected);
      EXPECT_EQ(filter.found().has_value(), text != expected);
    }
  }
}

}  // namespace
}  // namespace sluice::test
