#include "output/stop_strings.h"
#include "text/parsing.h"

namespace sluice::test {
namespace {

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
    EXPECT_EQ(keys(reply), "T:" + reply);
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
  EXPECT_EQ(keys("<tool_call>f<arg_key>s</arg_key><arg_value>1 <arg</arg_value></tool_call>"),
            R"(C:f|A:{"s": "1 <arg"}|E:)");
}

TEST_F(Parsing, ACallThatIsCutHasNoEnd) {
  EXPECT_EQ(hermes(R"(<tool_call>{"name": "f", "arguments": {"s": "a)", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(hermes(R"(So <tool_call>{"name": "f")", true), "T:So ");
  EXPECT_EQ(kimi("<|tool_call_begin|>f:0<|tool_call_argument_begin|>{", true), "C:f#f:0|A:{");
  EXPECT_EQ(tags("<tool_call><function=f><parameter=s>a", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(tags("<tool_call><function=f><parameter=n>1</parameter><parameter=b>True</parameter>", true),
            R"(C:f|A:{"n": 1, "b": )");
  EXPECT_EQ(elements(R"([call tool="f"][argument key="s" type="string"]a)", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(keys("<tool_call>f<arg_key>s</arg_key><arg_value>a", true), R"(C:f|A:{"s": "a)");
  EXPECT_EQ(keys("So <tool_call>f", true), "T:So ");
  EXPECT_EQ(channels(R"(@f%{"name":"f","args":{"s":"a)", true), R"(C:f|A:{"s":"a)");
  EXPECT_EQ(channels("@!So.$@f", true), "T:So.");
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
      R"(R:hm|T:A|C:f|A:{"s": "a"}|E:|C:g|A:{"arguments": "oops"}|E:)");
}

TEST_F(Parsing, KeyValueTagsKeepStringsByteForByteAndTakeTypesFromTheSchema) {
  start = ReplyStart::kReasoning;
  EXPECT_EQ(
      keys("hm</think>So.<tool_call>f<arg_key>s</arg_key><arg_value>\n7 </arg~_value>\n</arg_value>"
           "<arg_key>n</arg_key><arg_value>7</arg_value><arg_key>o</arg_key><arg_value>{\"a\": null}"
           "</arg_value><arg_key>maybe</arg_key><arg_value></arg_value></tool_call><tool_call>g</tool_call>"),
      R"(R:hm|T:So.|C:f|A:{"s": "\n7 </arg_value>\n", "n": 7, "o": {"a": null}, "maybe": ""}|E:|C:g|A:{}|E:)");
  // GLM-4.6 gives each tag a line.
  EXPECT_EQ(keys("hm\n<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>a</arg_value>\n</tool_call>\n"),
            R"(R:hm|C:f|A:{"s": "a"}|E:)");
}

TEST_F(Parsing, ChannelsAreKnownByTheirTokens) {
  const std::string reply =
      R"(? hm$@!A <|end~_message|> $@f%{"name":"f","args":{"s":"$"}}$@%{"name":"g","args":{}}$)";
  const std::string expected = R"(R: hm|T:A <|end_message|> |C:f|A:{"s":"<|end_message|>"}|E:|C:g|A:{}|E:)";
  EXPECT_EQ(channels('@' + reply), expected);
  EXPECT_EQ(channels(reply), expected);
  EXPECT_EQ(channels("@author!a$@f!b$"), "T:ab");
  rules.tools.clear();
  EXPECT_EQ(channels(R"(@f%{"name":"f"}$)"), R"(T:{"name":"f"})");
  start = ReplyStart::kReasoning;
  EXPECT_EQ(channels("hm$@!a$"), "R:hm|T:a");
  start = ReplyStart::kAnswer;
  EXPECT_EQ(channels("a!b$"), "T:ab");
}

TEST_F(Parsing, ChannelsForgiveMissingMarkers) {
  for (const char* reply : {"@?hm!Yes.", "?hm@!Yes.$$", "@?hm$Yes.", "@?hm$@Yes.$\n"})
    EXPECT_EQ(channels(reply), "R:hm|T:Yes.") << reply;
  EXPECT_EQ(channels("@f is {a} tool."), "T:f is {a} tool.");
  EXPECT_EQ(channels(R"(@{"name": "f"}$)"), R"(T:{"name": "f"})");
  EXPECT_EQ(channels("@f%oops$"), "T:oops");
  for (const char* reply :
       {R"(@f!{"name":"f","args":{"n": 1}}$)", R"(@f%{"args":{"n": 1}}$)", R"(@f%{"n": 1}$)"})
    EXPECT_EQ(channels(reply), R"(C:f|A:{"n": 1}|E:)") << reply;
  EXPECT_EQ(channels(R"(@f%{"name": "Ada"}$)"), R"(C:f|A:{"name": "Ada"}|E:)");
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
