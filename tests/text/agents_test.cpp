// The shapes of conversation that coding agents send, and that templates were not written for.
#include "chat/conversation.h"
#include "output/reply_parser.h"
#include "support/support.h"
#include "text/fixture.h"

namespace sluice::test {
namespace {

constexpr std::string_view kTurns = "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}";

TextModel model_of(std::string_view source, std::string_view more = "") {
  return load_folder(
      {{"tokenizer.json", tokenizer_json()}, {"chat_template.jinja", std::string(source) += more}});
}

Conversation conversation_of(std::initializer_list<Message> messages, std::string_view more = "") {
  std::string list;
  for (const auto& [role, content, images] : messages)
    list += fmt::format(R"({}{{"role": "{}", "content": {}}})", list.empty() ? "" : ",", role,
                        std::string_view(content).starts_with("[{") ? content : json_string(content));
  return read_conversation(parse_value(fmt::format(R"({{{}"messages": [{}]}})", more, list), "request"));
}

TEST(Agents, ACallFormatIsKnownByHowACallStartsAndNotByItsTagAlone) {
  const auto syntax_of = [](std::string_view call) {
    return model_of(
               fmt::format(
                   "{{% for m in messages %}}{{% for c in m.tool_calls %}}{}{{% endfor %}}{{% endfor %}}",
                   call))
        .call_syntax();
  };
  EXPECT_EQ(syntax_of("<tool_call>\n{{ c.function | tojson }}</tool_call>"), CallSyntax::kHermes);
  EXPECT_EQ(syntax_of("<tool_call>\n<function={{ c.function.name }}>"), CallSyntax::kFunctionTags);
  // As Hermes 3's template, this one spells a call only in its instructions, and in pieces.
  EXPECT_EQ(model_of(R"({% for t in tools %}<tool_call>{{ '{"name": ...}' }}{% endfor %})").call_syntax(),
            CallSyntax::kHermes);
  EXPECT_EQ(syntax_of("<tool_call>{{ c.function.name }}\n{% for key in c.function.arguments %}"
                      "<arg_key>{{ key }}</arg_key>\n<arg_value>{% endfor %}"),
            CallSyntax::kKeyValueTags);
  // As Hunyuan and Seed-OSS write calls.
  EXPECT_EQ(syntax_of("<tool_call>{{ c.function.name }}\n```json"), CallSyntax::kUnknown);
  EXPECT_EQ(syntax_of("<seed:tool_call><function={{ c.function.name }}><parameter="), CallSyntax::kUnknown);
}

TEST(Agents, LeadingSystemMessagesMergeAndLateOnesStayWhereTheyStand) {
  const Conversation conversation = conversation_of({{"system", "a"},
                                                     {"developer", "b"},
                                                     {"user", "c"},
                                                     {"system", "d"},
                                                     {"assistant", "e"},
                                                     {"developer", "f"}});
  EXPECT_EQ(model_of(kTurns).chat_prompt(conversation).text,
            "[system:a\n\nb][user:c][system:d][assistant:e][system:f]");
  const std::string folded =
      "[system:a\n\nb][user:c\n\n<system>\nd\n</system>][assistant:e][user:<system>\nf\n</system>]";
  for (const char* source :
       {"{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('late') }}{% endfor %}",
        "{% set messages = messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list %}",
        "{% set messages = messages | selectattr('role', 'eq', 'system') | list + messages | "
        "rejectattr('role', 'eq', 'system') | list %}"})
    EXPECT_EQ(model_of(source, kTurns).chat_prompt(conversation).text, folded);
}

TEST(Agents, AFinalMessageOfTheAssistantIsContinued) {
  const TextModel model = model_of(kTurns, "<think>");
  const Prompt empty = model.chat_prompt(conversation_of({{"user", "a"}, {"assistant", ""}}));
  EXPECT_EQ(std::pair(empty.text, empty.start),
            std::pair(std::string("[user:a]<think>"), ReplyStart::kReasoning));
  const Prompt begun = model.chat_prompt(conversation_of({{"user", "a"}, {"assistant", "b<think>"}}));
  EXPECT_EQ(begun.text, "[user:a]<think>\n</think>\n\nb<think>");
  EXPECT_EQ(std::pair(std::ranges::count(begun.ids, kThink), begun.start),
            std::pair(1L, ReplyStart::kAnswer));
}

TEST(Agents, AFinalMessageMayHoldOrBeginTheReasoning) {
  for (const char* opening : {"<think>\n", "{# </think> #}"}) {
    const TextModel model = model_of(kTurns, std::string(opening) + "{{ '' }}");
    const auto continued = [&](std::string_view text) {
      const Prompt prompt =
          model.chat_prompt(conversation_of({{"user", "a"}, {"assistant", std::string(text)}}));
      return std::tuple(prompt.text, prompt.start, std::ranges::count(prompt.ids, kThinkEnd));
    };
    EXPECT_EQ(continued("<think>\nNo.\n</think>\n\nYes,"),
              std::tuple("[user:a]<think>\nNo.\n</think>\n\nYes,", ReplyStart::kAnswer, 1));
    EXPECT_EQ(continued("<think>\nFirst"), std::tuple("[user:a]<think>\nFirst", ReplyStart::kReasoning, 0));
  }
}

TEST(Agents, ATemplateSaysWhichTagsAreAroundTheReasoning) {
  for (const auto& [start, end] : {std::pair("[THINK]", "[/THINK]"), {"<seed:think>", "</seed:think>"}}) {
    const TextModel model = model_of(kTurns, fmt::format("{{# {} #}}", end));
    EXPECT_EQ(model.chat_prompt(conversation_of({{"user", "a"}})).start, ReplyStart::kEither);
    const Prompt begun =
        model.chat_prompt(conversation_of({{"user", "a"}, {"assistant", fmt::format("{}b", start)}}));
    EXPECT_EQ(std::pair(begun.text, begun.start),
              std::pair(fmt::format("[user:a]{}\nb", start), ReplyStart::kReasoning));

    const ReplyRules rules{.reasoning_tags = model.reasoning_tags()};
    ReplyParser parser(model.tokenizer(), CallSyntax::kHermes, ReplyStart::kEither, rules);
    std::map<ReplyPiece::Kind, std::string> parts;
    for (const Token token : model.raw_prompt(fmt::format("{}So</think>{}Yes.", start, end))) {
      for (const ReplyPiece& piece : parser.push(token)) parts[piece.kind] += piece.text;
    }
    EXPECT_EQ(parts[ReplyPiece::Kind::kReasoning], "So</think>");
    EXPECT_EQ(parts[ReplyPiece::Kind::kText], "Yes.");
  }
}

TEST(Agents, ATemplateGetsTheRolesThatItInsistsOn) {
  const TextModel needs_user =
      model_of(kTurns, "{{ raise_exception('none') if 'user' not in messages | map(attribute='role') }}");
  EXPECT_EQ(
      needs_user.chat_prompt(conversation_of({{"system", "a"}, {"assistant", "b"}, {"assistant", ""}})).text,
      "[system:a][user:Go on.][assistant:b]");
  const TextModel no_system = model_of(kTurns, "{{ raise_exception('no') if messages[0].role == 'system' }}");
  EXPECT_EQ(no_system.chat_prompt(conversation_of({{"system", "a"}, {"user", "b"}})).text, "[user:a\n\nb]");
}

TEST(Agents, TheBillingLineIsDroppedFromSystemTextAlone) {
  const TextModel model = model_of(kTurns);
  const std::string line = "x-anthropic-billing-header: cc_version=2.1; cch=0a1b2;";
  for (const std::string& system :
       {line + "\nBe brief.", line + "Be brief.", line + "\r\n\r\nBe brief.",
        R"([{"type": "text", "text": ")" + line + R"("}, {"type": "text", "text": "Be brief."}])"})
    EXPECT_EQ(model.chat_prompt(conversation_of({{"system", system}, {"user", line}})).text,
              "[system:Be brief.][user:" + line + "]");
  EXPECT_EQ(model.chat_prompt(conversation_of({{"system", line}, {"user", "a"}})).text, "[user:a]");
}

TEST(Agents, EffortsMapToTheNearestThatTheTemplateKnows) {
  const TextModel model = model_of(
      "{{ raise_exception('no') if reasoning_effort and reasoning_effort not in ['low', 'medium', 'xhigh'] }}"
      "{{ reasoning_effort }} {{ enable_thinking }}");
  const auto passed = [&](std::string_view effort) {
    return model
        .chat_prompt(conversation_of({{"user", "a"}}, fmt::format(R"("reasoning_effort": "{}", )", effort)))
        .text;
  };
  for (const auto& [asked, expected] : {std::pair{"minimal", "low True"},
                                        {"medium", "medium True"},
                                        {"high", "xhigh True"},
                                        {"max", "xhigh True"},
                                        {"none", " False"}})
    EXPECT_EQ(passed(asked), expected);
  EXPECT_TRUE(fails_with([&] { passed("vast"); }, {"'reasoning_effort' is 'vast'"}));
}

TEST(Agents, ATemplateWithoutToolsIsToldOfThemInItsMessages) {
  const TextModel model = model_of(kTurns);
  const std::string text = chat(model, R"({"tools": [{"function": {"name": "f"}}], "messages": [
      {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"a\":1}"}}]},
      {"role": "tool", "content": "b"}, {"role": "tool", "content": "c"}]})")
                               .text;
  EXPECT_EQ(model.call_syntax(), CallSyntax::kHermes);
  EXPECT_NE(text.find("<tools>\n{\"function\": {\"name\": \"f\"}}\n</tools>"), std::string::npos);
  EXPECT_EQ(text.substr(text.find("[assistant")),
            "[assistant:<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\":1}}\n</tool_call>]"
            "[user:<tool_response>\nb\n</tool_response>\n<tool_response>\nc\n</tool_response>]");
}

TEST(Agents, SnapshotsAreHintedBeforeWhatClientsChange) {
  const TextModel model = model_of(kTurns);
  const Conversation conversation = conversation_of(
      {{"system",
        R"([{"type": "text", "text": "1 2", "cache_control": {}}, {"type": "text", "text": "today"}])"},
       {"user", R"([{"type": "text", "text": "3 4"}, {"type": "text", "text": "reminder"}])"},
       {"system", "counter"}});
  const Prompt prompt = model.chat_prompt(conversation);
  std::vector<std::string> kept;
  const Boundaries found = model.boundaries(conversation, prompt.ids);
  for (const std::size_t hint :
       {found.cache_control_ends.at(0), found.volatile_text.at(0), found.volatile_text.at(1)}) {
    kept.emplace_back();
    for (const Token token : std::span(prompt.ids).first(hint)) kept.back() += model.tokenizer().bytes(token);
  }
  // Each stops a token short, since that one could merge with what follows.
  EXPECT_EQ(kept, (std::vector<std::string>{"[system:1 ", "[system:1 2today][user:3 4reminder",
                                            "[system:1 2today][user:3 "}));
}

}  // namespace
}  // namespace sluice::test
