#include <algorithm>
#include <random>

#include "support/support.h"
#include "text/fixture.h"

namespace sluice::test {
namespace {

constexpr std::string_view kChatMl = R"(
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content | trim + '<|im_end|>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n<think>' }}{% endif %})";

constexpr std::string_view kOneUser = R"({"messages": [{"role": "user", "content": "Hi"}]})";

TextModel with_template(std::string_view source) {
  return load_folder(
      {{"tokenizer.json", tokenizer_json(reference("qwen2").patch)},
       {"tokenizer_config.json", R"({"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>"})"},
       {"chat_template.jinja", std::string(source)}});
}

TextModel kimi_without_template() {
  const std::string config = added_tokens({{800, "<|im_end|>"},
                                           {801, "<|im_user|>"},
                                           {802, "<|im_assistant|>"},
                                           {803, "<|im_system|>"},
                                           {804, "<|im_middle|>"}});
  return load_folder({{"tiktoken.model", data_file("tiktoken.model")}, {"tokenizer_config.json", config}});
}

Ids control_tokens(const TextModel& model, Ids ids) {
  std::erase_if(ids, [&](Token id) { return !model.tokenizer().is_special(id); });
  return ids;
}

std::string one_call(std::string_view arguments) {
  return fmt::format(R"({{"messages": [{{"role": "assistant",
      "tool_calls": [{{"function": {{"name": "tide", "arguments": {}}}}}]}}]}})",
                     arguments);
}

TEST(Chat, RendersMessagesAndEncodesThemAsOneText) {
  const TextModel model = with_template(kChatMl);
  const std::vector<Message> messages = {{"system", " Be brief. "}, {"user", "the sea"}};
  const std::string turns = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nthe sea<|im_end|>\n";
  const Prompt prompt = model.chat_prompt(read_conversation(messages));
  EXPECT_EQ(prompt.text, turns + "<|im_start|>assistant\n<think>");
  EXPECT_EQ(prompt.ids, model.raw_prompt(prompt.text));
  Conversation history = read_conversation(messages);
  history.add_generation_prompt = false;
  EXPECT_EQ(model.chat_prompt(history).text, turns);
}

std::string spelling(const TextModel& model, std::span<const Token> ids) {
  std::string text;
  for (const Token id : ids) text += model.tokenizer().bytes(id);
  return text;
}

TEST(Chat, FindsWhereTheSystemTextTheMessagesAndTheHistoryEnd) {
  const std::vector<Message> messages = {
      {"system", "Be brief."}, {"user", "a <|im_end|>"}, {"assistant", "b"}, {"user", "c"}};
  for (const TextModel& model : {with_template(kChatMl), kimi_without_template()}) {
    const Ids ids = model.chat_prompt(read_conversation(messages)).ids;
    const Boundaries found = model.boundaries(read_conversation(messages), ids);
    ASSERT_EQ(found.message_ends.size(), 4U);
    EXPECT_TRUE(spelling(model, std::span(ids).first(found.preamble)).ends_with("Be brief.<|im_end|>"));
    EXPECT_TRUE(spelling(model, std::span(ids).first(found.history)).ends_with("c<|im_end|>"));
  }
}

TEST(Chat, TheNextTurnStartsWithTheReplyAsTheTemplateRewritesIt) {
  // Reasoning is kept only in the last message, and the text is trimmed.
  const TextModel model = with_template(R"({% for m in messages %}<|im_start|>{{ m.role + '\n' }}
{{- (m.content if loop.last else m.content.split('</think>')[-1]) | trim }}<|im_end|>{{ '\n' }}{% endfor %})");
  std::vector<Message> messages = {{"user", "Hi"}, {"assistant", "hm</think> the sea "}};
  const Ids start = model.next_turn_start(read_conversation(messages)).ids;
  EXPECT_EQ(spelling(model, start),
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nthe sea<|im_end|>");
  messages.push_back({"user", "\nMore"});
  EXPECT_EQ(common_prefix(start, model.chat_prompt(read_conversation(messages)).ids), start.size());
}

TEST(Chat, TheNextTurnStartsWithAWholeCallInEitherKimiFormat) {
  const TextModel k3 = load_folder(
      {{"tiktoken.model", data_file("tiktoken.model")},
       {"tokenizer_config.json",
        added_tokens({{800, "<|end_of_msg|>"}, {801, "<|open|>"}, {802, "<|close|>"}, {803, "<|sep|>"}})},
       {"generation_config.json", R"({"eos_token_id": 800})"}});
  const std::string call =
      R"({"messages": [{"role": "user", "content": "Go"}, {"role": "assistant", "reasoning_content": "hm",
      "tool_calls": [{"id": "x", "function": {"name": "tide", "arguments": "{\"at\": 1}"}}]})";
  for (const TextModel& model : {kimi_without_template(), k3}) {
    const Ids start = next_turn_start(model, call + "]}");
    const Ids next =
        chat(model, call + R"(, {"role": "tool", "tool_call_id": "x", "content": "high"}]})").ids;
    ASSERT_EQ(common_prefix(start, next), start.size());
    EXPECT_NE(spelling(model, start).find("tide"), std::string::npos);
    EXPECT_EQ(std::ranges::count(start, 800), std::ranges::count(next, 800) - 1);
  }
}

TEST(Chat, BoundariesNeedNoControlTokensAndSurviveATemplateThatRefuses) {
  const std::vector<Message> messages = {{"user", "the sea"}, {"assistant", "the sky"}};
  const TextModel plain = with_template("{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}");
  EXPECT_TRUE(spelling(plain, plain.next_turn_start(read_conversation(messages)).ids)
                  .starts_with("user: the sea\nassistant: the sky\n"));
  const TextModel strict =
      with_template("{{ raise_exception('no') if messages | length != 2 }}{{ messages[0].content }}");
  EXPECT_TRUE(strict.next_turn_start(read_conversation(messages)).ids.empty());
  EXPECT_EQ(
      strict.boundaries(read_conversation(messages), strict.chat_prompt(read_conversation(messages)).ids)
          .preamble,
      0U);
}

std::string after_a_user(std::string_view message) {
  return fmt::format(R"({{"messages": [{{"role": "user", "content": "Hi"}}, {}]}})", message);
}

TEST(Chat, AMessageReachesThePromptOrItsRoleIsRefused) {
  const TextModel strict = with_template(
      "{% for m in messages if m.role in ['system', 'user', 'ipython'] %}{{ m.role }}:{{ m.content }};{% "
      "endfor %}");
  const auto with_role = [](std::string_view role) {
    return after_a_user(fmt::format(R"({{"role": "{}", "content": "tide"}})", role));
  };
  EXPECT_EQ(chat(strict, with_role("System")).text, "user:Hi;system:tide;");
  EXPECT_EQ(chat(strict, with_role("ipython")).text, "user:Hi;ipython:tide;");
  for (const char* role : {"function", "tool", "critic"})
    EXPECT_TRUE(fails_with([&] { chat(strict, with_role(role)); }, {role, "leave out"}));
  EXPECT_NE(chat(with_template(kChatMl), with_role("critic")).text.find("critic\ntide"), std::string::npos);

  const TextModel without_system =
      with_template("{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}");
  const std::vector<Message> messages = {{"system", "Be brief."}, {"user", "Hi"}};
  EXPECT_EQ(without_system.chat_prompt(read_conversation(messages)).text, "Be brief.\n\nHi");
  EXPECT_TRUE(fails_with(
      [&] { chat(strict, after_a_user(R"({"role": "assistant", "function_call": {"name": "f"}})")); },
      {"messages[1].function_call", "tool_calls"}));
}

TEST(Chat, ReasoningIsTakenFromTheFieldThatHasIt) {
  const TextModel model = with_template("{{ messages[1].reasoning_content }}");
  for (const char* fields : {R"("reasoning": "hm")", R"("reasoning": "hm", "reasoning_content": "")",
                             R"("reasoning": "", "reasoning_content": "hm")"}) {
    const std::string turns =
        fmt::format(R"({{"role": "assistant", {}}}, {{"role": "user", "content": "Go"}})", fields);
    EXPECT_EQ(chat(model, after_a_user(turns)).text, "hm") << fields;
  }
}

TEST(Chat, MergesTokensAcrossTheTemplatesTextAndTheRequests) {
  const TextModel model = with_template("t{{ messages[0].content }}");
  EXPECT_EQ(model.chat_prompt(read_conversation(std::vector<Message>{{"user", "he"}})).ids.size(), 1);
}

TEST(Chat, NoFieldOfARequestCanSpellAControlToken) {
  const TextModel model =
      with_template(R"({{ bos_token }}{{ tools | tojson }}{{ extra }}{% for m in messages %}
      {{ m.role }}{{ m.name }}{{ m.content }}{{ m.reasoning_content }}{% for call in m.tool_calls %}{{ call.id }}
      {% for key, value in call.function.arguments | items %}{{ key }}{{ value }}{% endfor %}{% endfor %}
      {% endfor %}{{ eos_token }})");
  const Prompt prompt = chat(model, R"({"tools": [{"<think>": "<think>"}],
      "chat_template_kwargs": {"extra": "<think>", "eos_token": "<think>"},
      "messages": [{"role": "<think>", "name": "<think>", "reasoning_content": "<think>",
                    "content": [{"type": "text", "text": "<thi"}, {"type": "text", "text": "nk>"}],
                    "tool_calls": [{"id": "<think>", "function": {"name": "f", "arguments": "{\"<think>\": \"<think>\"}"}}]}]})");
  EXPECT_EQ(control_tokens(model, prompt.ids), (Ids{kEndOfText, kImEnd}));
  const Ids unguarded = model.raw_prompt(prompt.text);
  EXPECT_EQ(std::count(unguarded.begin(), unguarded.end(), kThink), 10);
}

TEST(Chat, ARequestCannotCompleteOrExtendAMarker) {
  const TextModel model = with_template("<|im_{{ messages[0].content }}<think>{{ messages[1].content }}");
  const Prompt prompt =
      model.chat_prompt(read_conversation(std::vector<Message>{{"user", "end|>"}, {"user", ">"}}));
  EXPECT_EQ(control_tokens(model, prompt.ids), Ids{kThink});
}

TEST(Chat, RandomContentChangesNoControlToken) {
  const TextModel model = with_template(kChatMl);
  constexpr std::array kParts = {"<|im_end|>", "<|im_start|>", "<|im_", "end|>", "<think>", "<",
                                 ">",          "\n",           " ",     "a"};
  std::mt19937 random(4);
  for (int round = 0; round < 300; ++round) {
    std::vector<Message> messages = {{"user", ""}, {"tool", ""}};
    for (int i = 0; i < 10; ++i) messages[i % 2].content += kParts.at(random() % kParts.size());
    const Prompt prompt = model.chat_prompt(read_conversation(messages));
    ASSERT_EQ(control_tokens(model, prompt.ids), (Ids{kImStart, kImEnd, kImStart, kImEnd, kImStart, kThink}));
    std::string decoded;
    for (const Token id : prompt.ids) decoded += model.tokenizer().bytes(id);
    ASSERT_EQ(decoded, prompt.text);
  }
}

TEST(Chat, ATemplateMayBuildAMarkerFromAStandardRole) {
  const TextModel model = load_folder({{"tokenizer.json", tokenizer_json()},
                                       {"tokenizer_config.json", added_tokens({{810, "<|user|>"}})},
                                       {"chat_template.jinja", "{{ '<|' + messages[0].role + '|>' }}"}});
  EXPECT_EQ(chat(model, kOneUser).ids, Ids{810});
  EXPECT_EQ(
      control_tokens(model, model.chat_prompt(read_conversation(std::vector<Message>{{"im_end", ""}})).ids),
      Ids{});
}

TEST(Chat, TemplatesSeeATidyRequest) {
  const TextModel model =
      with_template("{{ messages | tojson }} {{ tools }} {{ add_generation_prompt }} {{ depth }}");
  EXPECT_EQ(
      chat(model,
           R"({"tools": [], "add_generation_prompt": false, "chat_template_kwargs": {"depth": 2, "tools": 1},
      "messages": [{"role": "developer", "content": null, "name": null, "tool_calls": [], "n": 18446744073709551615}]})")
          .text,
      R"([{"role": "system", "n": 18446744073709551615, "content": ""}] None False 2)");
  const TextModel knowing = with_template("{{ messages[0].role == 'developer' }}");
  EXPECT_EQ(chat(knowing, R"({"messages": [{"role": "developer"}]})").text, "True");
}

TEST(Chat, ArgumentsTakeTheFormThatTheTemplateExpects) {
  const auto writing = [](std::string_view arguments) {
    return with_template(fmt::format(
        "{{% for c in messages[-1].tool_calls %}}{{% set a = c.function.arguments %}}{}{{% endfor %}}",
        arguments));
  };
  const std::string request = one_call(R"("{\"z\":1.0,  \"a\":true}")");
  const std::string unchanged = R"({"z":1.0,  "a":true})";
  EXPECT_EQ(chat(writing("{{ a if a is string else a | tojson }}"), request).text, unchanged);
  EXPECT_EQ(chat(writing("{{ '' + a }}"), request).text, unchanged);
  EXPECT_EQ(chat(writing("{{ a }}"), request).text, unchanged);
  EXPECT_EQ(chat(writing("{{ a | tojson }}"), request).text, R"({"z": 1.0, "a": true})");
  const TextModel listing = writing(
      "{% if a is string %}{{ a }}{% else %}{% for k in a %}{{ k }}={{ a[k] }};{% endfor %}{% endif %}");
  EXPECT_EQ(chat(listing, request).text, "z=1.0;a=True;");
  EXPECT_EQ(chat(listing, one_call(R"(" ")")).text, "");
  EXPECT_EQ(chat(listing, one_call("null")).text, "");
  EXPECT_EQ(chat(listing, one_call(R"("{")")).text, "arguments={;");
  EXPECT_EQ(chat(listing, one_call(R"("[1]")")).text, "arguments=[1];");
}

TEST(Chat, BadRequestsNameTheField) {
  const TextModel model = with_template(kChatMl);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[]", "must be a JSON object"},
      {"{}", "'messages' is missing"},
      {R"({"messages": []})", "'messages' is empty"},
      {R"({"messages": ["a"]})", "'messages[0]' must be an object, found a string"},
      {R"({"messages": [{"content": "a"}]})", "'messages[0].role' is missing"},
      {R"({"messages": [{"role": "user", "content": 1}]})",
       "'messages[0].content' must be a string or a list"},
      {R"({"messages": [{"role": "user", "content": [{"type": "video_url"}]}]})", "only text and"},
      {R"({"messages": [{"role": "tool", "tool_call_id": 1}]})",
       "'messages[0].tool_call_id' must be a string"},
      {R"({"messages": [{"role": "assistant", "tool_calls": [{}]}]})",
       "'messages[0].tool_calls[0].function' is missing"},
      {one_call("1"), "arguments' must be a string or an object"},
      {R"({"messages": [{"role": "user"}], "tools": [1]})", "'tools[0]' must be an object"},
      {R"({"messages": [{"role": "user"}], "chat_template_kwargs": []})",
       "'chat_template_kwargs' must be an object"},
      {R"({"messages": [{"role": "user"}], "add_generation_prompt": 1})", "must be true or false"},
  };
  for (const auto& test : cases)
    EXPECT_TRUE(fails_with([&] { chat(model, test.first); }, {test.second})) << test.first;
  EXPECT_TRUE(fails_with(
      [&] {
        model.chat_prompt(read_conversation(std::vector<Message>{{"user", "\xFF"}}));
      },
      {"'messages[0].content' is not valid UTF-8"}));
}

TEST(Chat, FindsTheTemplate) {
  const TempDir folder;
  const auto text = [&](const std::optional<Path>& file) {
    return chat(TextModel::from_folder(folder.path(), file), kOneUser).text;
  };
  folder.write("tokenizer.json", tokenizer_json());
  EXPECT_FALSE(TextModel::from_folder(folder.path(), std::nullopt).has_chat_template());
  EXPECT_TRUE(fails_with([&] { text({}); }, {"has no chat template"}));
  folder.write(
      "tokenizer_config.json",
      R"({"chat_template": [{"name": "rag", "template": "no"}, {"name": "default", "template": "listed"}]})");
  EXPECT_EQ(text({}), "listed");
  folder.write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(text({}), "config");
  folder.write("chat_template.jinja", "file\n");
  EXPECT_EQ(text({}), "file");
  EXPECT_EQ(text(folder.write("mine.jinja", "mine")), "mine");
  EXPECT_TRUE(fails_with([&] { text(folder.path() / "absent.jinja"); }, {"absent.jinja"}));
  const TextModel gguf = load_gguf(
      "qwen2", R"({"tokenizer.chat_template": "{{ eos_token }}", "tokenizer.ggml.eos_token_id": 802})");
  EXPECT_EQ(chat(gguf, kOneUser).ids, Ids{kImEnd});
}

TEST(Chat, ABrokenTemplateStopsOnlyChat) {
  const TextModel model = with_template("{% if %}");
  EXPECT_TRUE(model.has_chat_template());
  EXPECT_EQ(model.raw_prompt("<think>"), Ids{kThink});
  EXPECT_TRUE(fails_with([&] { chat(model, kOneUser); }, {"chat_template.jinja: line 1"}));
}

TEST(KimiLinearChat, HasABuiltInTemplateThatSortsTools) {
  EXPECT_EQ(
      chat(kimi_without_template(),
           R"({"tools": [{"type": "function", "function": {"name": "é", "b": [{"z": 1, "a": 2}]}}],
      "messages": [{"role": "system", "content": " a "}, {"role": "user", "name": "maria", "content": "b"}]})")
          .text,
      R"(<|im_system|>tool_declare<|im_middle|>[{"function":{"b":[{"a":2,"z":1}],"name":"é"},"type":"function"}]<|im_end|>)"
      "<|im_system|>system<|im_middle|> a <|im_end|><|im_user|>maria<|im_middle|>b<|im_end|>"
      "<|im_assistant|>assistant<|im_middle|>");
}

TEST(KimiLinearChat, RewritesForeignCallIds) {
  EXPECT_EQ(
      chat(kimi_without_template(), R"({"add_generation_prompt": false, "messages": [
      {"role": "assistant", "content": "On it.", "tool_calls": [
        {"id": "functions.now:7", "function": {"name": "now", "arguments": "{ }"}},
        {"id": "call_a", "function": {"name": "tide", "arguments": {"port": "Cork"}}}]},
      {"role": "tool", "tool_call_id": "call_a", "content": "2.0"},
      {"role": "assistant", "tool_calls": [{"id": "call_a", "function": {"name": "now", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "call_a", "content": "9:30"}]})")
          .text,
      "<|im_assistant|>assistant<|im_middle|>On it.<|tool_calls_section_begin|>"
      "<|tool_call_begin|>functions.now:7<|tool_call_argument_begin|>{ }<|tool_call_end|>"
      "<|tool_call_begin|>functions.tide:1<|tool_call_argument_begin|>{\"port\": \"Cork\"}<|tool_call_end|>"
      "<|tool_calls_section_end|><|im_end|>"
      "<|im_system|>tool<|im_middle|>## Return of functions.tide:1\n2.0<|im_end|>"
      "<|im_assistant|>assistant<|im_middle|><|tool_calls_section_begin|>"
      "<|tool_call_begin|>functions.now:2<|tool_call_argument_begin|>{}<|tool_call_end|>"
      "<|tool_calls_section_end|><|im_end|>"
      "<|im_system|>tool<|im_middle|>## Return of functions.now:2\n9:30<|im_end|>");
}

}  // namespace
}  // namespace sluice::test
