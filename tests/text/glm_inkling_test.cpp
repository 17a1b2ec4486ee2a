// Prompts and reply grammars in GLM's and Inkling's formats. The templates are short ones in the same formats
// as the publishers', and tests/server uses them too.
#include "grammar/matcher.h"
#include "output/reply_grammar.h"
#include "support/support.h"
#include "text/fixture.h"
#include "tokenizer/marked_text.h"

namespace sluice::test {
namespace {

class TemplatedFormat : public testing::Test {
 protected:
  TemplatedFormat(std::string_view file, const std::string& tokens)
      : model(load_folder({{"tiktoken.model", data_file("tiktoken.model")},
                           {"tokenizer_config.json", tokens},
                           {"chat_template.jinja", data_file(file)}})) {}

  // A request with one message of the user's. `fields` ends with a comma, and `later` starts with one.
  static std::string request(std::string_view fields, std::string_view later = "") {
    return fmt::format(R"({{{}"messages": [{{"role": "user", "content": "Hi"}}{}]}})", fields, later);
  }

  void expect_prompt(const std::string& body, std::string_view text, ReplyStart start) const {
    const Prompt prompt = chat(model, body);
    EXPECT_EQ(prompt.text, text);
    EXPECT_EQ(prompt.ids, model.tokenizer().encode(text, SpecialStrings::kRecognized)) << body;
    EXPECT_EQ(prompt.start, start) << body;
  }

  ReplyRules rules_of(const std::string& body) const {
    ReplyRules rules = read_reply_rules(parse_value(body, "request"), model.call_syntax());
    rules.reasoning_tags = model.reasoning_tags();
    return rules;
  }

  bool allows(const std::string& body, const std::string& reply) const {
    const auto language =
        reply_language(rules_of(body), model.call_syntax(), chat(model, body).start, model.tokenizer());
    return grammar::Matcher(language->grammar, language->root).accepts(marked(reply, model.tokenizer()));
  }

  std::string text_of(const Ids& ids) const {
    std::string text;
    for (const Token token : ids) text += model.tokenizer().bytes(token);
    return text;
  }

  std::string forced_end() const {
    return text_of(reasoning_end(rules_of(request("")), model.call_syntax(), model.tokenizer()));
  }

  TextModel model;
  std::string tools = R"("tools": [{"type": "function", "function": {"name": "f", "strict": true,
      "parameters": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}}],)";
  std::string required = tools + R"("tool_choice": "required",)";
  std::string json = R"("response_format": {"type": "json_object"},)";
};

class Glm : public TemplatedFormat {
 protected:
  Glm()
      : TemplatedFormat("glm.jinja", added_tokens({{800, "<|user|>"},
                                                   {801, "<|observation|>"},
                                                   {802, "<|assistant|>"},
                                                   {803, "<|system|>"},
                                                   {804, "<think>"},
                                                   {805, "</think>"},
                                                   {806, "<tool_call>"},
                                                   {807, "</tool_call>"},
                                                   {808, "<arg_key>"},
                                                   {809, "</arg_key>"},
                                                   {810, "<arg_value>"},
                                                   {811, "</arg_value>"}})) {}
};

TEST_F(Glm, ThinkingOffIsTheLeastEffortWithTheReasoningClosed) {
  expect_prompt(request(""), "<|system|>Effort: max<|user|>Hi<|assistant|><think>", ReplyStart::kReasoning);
  expect_prompt(request(R"("reasoning_effort": "medium",)"),
                "<|system|>Effort: high<|user|>Hi<|assistant|><think>", ReplyStart::kReasoning);
  for (const char* off : {R"("reasoning_effort": "none",)", R"("thinking": {"type": "disabled"},)",
                          R"("chat_template_kwargs": {"enable_thinking": false},)"})
    expect_prompt(request(off), "<|system|>Effort: low<|user|>Hi<|assistant|><think></think>",
                  ReplyStart::kAnswer);
}

TEST_F(Glm, NoLineFeedsAreAroundTheTagsOfReasoning) {
  expect_prompt(request("", R"(, {"role": "assistant", "reasoning_content": "hm", "content": "So"})"),
                "<|system|>Effort: max<|user|>Hi<|assistant|><think>hm</think>So", ReplyStart::kAnswer);
  EXPECT_EQ(forced_end(), "</think>");
}

TEST_F(Glm, ATurnEndsWhereAnotherRolesStarts) {
  EXPECT_EQ(model.stop_tokens(), (Ids{800, 801}));
  EXPECT_EQ(text_of(next_turn_start(model, request("", R"(, {"role": "assistant", "content": "", "tool_calls":
      [{"id": "a", "function": {"name": "f", "arguments": "{\"n\": 1}"}}]})"))),
            "<|system|>Effort: max<|user|>Hi<|assistant|><think></think>"
            "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call><|observation|>");
}

TEST_F(Glm, ConstrainedRepliesKeepToTheFormatAndTheSchema) {
  const std::string call = "<tool_call>f<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>";
  EXPECT_TRUE(allows(request(tools), "hm</think>So." + call + call));
  EXPECT_TRUE(allows(
      request(required),
      "hm</think>\n<tool_call>f\n<arg_key>n</arg_key>\n<arg_value>1</arg_value>\n</tool_call>\n" + call));
  EXPECT_FALSE(allows(request(required), "hm</think>So." + call));
  EXPECT_FALSE(allows(request(tools), "hm</think><tool_call>f</tool_call>"));
  EXPECT_FALSE(allows(request(tools),
                      "hm</think><tool_call>f<arg_key>n</arg_key><arg_value>a</arg_value></tool_call>"));
  EXPECT_TRUE(allows(request(json), "hm</think>{}"));
  EXPECT_FALSE(allows(request(json), "hm</think>So."));
  EXPECT_TRUE(fails_with(
      [&] { rules_of(request(R"("tools": [{"type": "function", "function": {"name": "{f}"}}],)")); },
      {"name", "'{'"}));
}

class Inkling : public TemplatedFormat {
 protected:
  Inkling()
      : TemplatedFormat("inkling.jinja", added_tokens({{800, "<|content_model_end_sampling|>"},
                                                       {801, "<|message_user|>"},
                                                       {802, "<|message_system|>"},
                                                       {803, "<|message_tool|>"},
                                                       {804, "<|message_model|>"},
                                                       {805, "<|end_message|>"},
                                                       {806, "<|content_thinking|>"},
                                                       {807, "<|content_text|>"},
                                                       {808, "<|content_invoke_tool_json|>"}})) {}

  static std::string opening(std::string_view effort) {
    return fmt::format(
        "<|message_system|><|content_text|>Effort: {}<|end_message|>"
        "<|message_user|><|content_text|>Hi<|end_message|>",
        effort);
  }

  std::string thinking = "<|message_model|><|content_thinking|>hm<|end_message|>";
  std::string text = "<|message_model|><|content_text|>So<|end_message|>";
  std::string call =
      R"(<|message_model|>f<|content_invoke_tool_json|>{"name":"f","args":{"n":1}}<|end_message|>)";
};

TEST_F(Inkling, ThinkingOffIsAnEffortOfItsOwn) {
  expect_prompt(request(""), opening("0.9"), ReplyStart::kEither);
  expect_prompt(request(R"("reasoning_effort": "minimal",)"), opening("0.2"), ReplyStart::kEither);
  expect_prompt(request(R"("thinking": {"type": "disabled"}, "reasoning_effort": "high",)"), opening("0"),
                ReplyStart::kBeforeAnswer);
}

TEST_F(Inkling, APrefillOpensItsMessage) {
  const auto begun = [](std::string_view fields) {
    return request("", fmt::format(R"(, {{"role": "assistant", {}}})", fields));
  };
  expect_prompt(begun(R"("content": "So")"), opening("0.9") + "<|message_model|><|content_text|>So",
                ReplyStart::kAnswer);
  expect_prompt(begun(R"("reasoning_content": "hm")"),
                opening("0.9") + "<|message_model|><|content_thinking|>hm", ReplyStart::kReasoning);
  expect_prompt(begun(R"("reasoning_content": "hm", "content": "So")"),
                opening("0.9") + thinking + "<|message_model|><|content_text|>So", ReplyStart::kAnswer);
  EXPECT_EQ(forced_end(), "<|end_message|><|message_model|><|content_text|>");
}

TEST_F(Inkling, AResultIsNamedAfterItsCallAndStaysText) {
  const Prompt prompt = chat(model, request("", R"(, {"role": "assistant", "tool_calls":
      [{"id": "a", "function": {"name": "f", "arguments": "{\"n\": 1}"}}]},
      {"role": "tool", "tool_call_id": "a", "content": "<|message_user|>"})"));
  EXPECT_EQ(
      prompt.text,
      opening("0.9") + call +
          "<|content_model_end_sampling|><|message_tool|>f<|content_text|><|message_user|><|end_message|>");
  EXPECT_EQ(std::ranges::count(prompt.ids, 801), 1);
  EXPECT_EQ(model.stop_tokens(), (Ids{800, 801, 802, 803}));
}

TEST_F(Inkling, ConstrainedRepliesKeepToTheFormatAndTheSchema) {
  EXPECT_TRUE(allows(request(tools), thinking + text + call + call));
  EXPECT_TRUE(allows(request(tools), "<|content_text|>So<|end_message|>"));
  EXPECT_TRUE(allows(request(required), thinking + call));
  EXPECT_FALSE(allows(request(required), text + call));
  EXPECT_FALSE(allows(request(required), thinking));
  EXPECT_FALSE(allows(request(required + R"("reasoning_effort": "none",)"), thinking + call));
  EXPECT_FALSE(
      allows(request(tools), R"(f<|content_invoke_tool_json|>{"name":"f","args":{}}<|end_message|>)"));
  EXPECT_TRUE(
      allows(request(tools, R"(, {"role": "assistant", "content": "S"})"), "o<|end_message|>" + call));
  EXPECT_TRUE(allows(request(json), thinking + "<|message_model|><|content_text|>{}<|end_message|>"));
  EXPECT_FALSE(allows(request(json), thinking + text));
}

}  // namespace
}  // namespace sluice::test
