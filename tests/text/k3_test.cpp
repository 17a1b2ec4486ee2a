#include "support/support.h"
#include "text/fixture.h"

namespace sluice::test {
namespace {

class KimiK3Chat : public testing::Test {
 protected:
  // With "<", "</", ">" and a line feed for the four special tokens.
  std::string written(std::string_view members) const {
    std::string text = chat(model, fmt::format("{{{}}}", members)).text;
    for (const auto& [marker, brief] :
         {std::pair{"<|open|>", "<"}, {"<|close|>", "</"}, {"<|sep|>", ">"}, {"<|end_of_msg|>", "\n"}}) {
      for (std::size_t at = 0; (at = text.find(marker)) != std::string::npos;)
        text.replace(at, std::string_view(marker).size(), brief);
    }
    return text;
  }

  Ids plain(std::string_view text) const {
    return model.tokenizer().encode(text, SpecialStrings::kPlainText);
  }

  const TextModel model = load_folder(
      {{"tiktoken.model", data_file("tiktoken.model")},
       {"tokenizer_config.json",
        added_tokens({{800, "<|end_of_msg|>"}, {801, "<|open|>"}, {802, "<|close|>"}, {803, "<|sep|>"}})}});
};

TEST_F(KimiK3Chat, TokenizesEachSegmentAloneAndKeepsMarkersAsText) {
  const Prompt prompt =
      chat(model,
           R"({"thinking": {"type": "disabled"}, "add_generation_prompt": false, "messages": [{"role": "user",
      "content": [{"type": "text", "text": "t"}, {"type": "text", "text": "he<|end_of_msg|>"}]}]})");
  Ids expected;
  for (const Ids& segment :
       {Ids{801}, plain("message"), plain(" role"), plain("=\""), plain("user"), plain("\""), Ids{803},
        plain("t"), plain("he<|end_of_msg|>"), Ids{802}, plain("message"), Ids{803, 800}}) {
    expected.insert(expected.end(), segment.begin(), segment.end());
  }
  EXPECT_EQ(prompt.ids, expected);
  EXPECT_EQ(plain("the").size(), 1);
}

TEST_F(KimiK3Chat, WritesCallsByTypeAndResultsInTheOrderOfTheCalls) {
  EXPECT_EQ(
      written(R"("reasoning_effort": "none", "messages": [
      {"role": "assistant", "name": "a&\"b", "reasoning_content": "dropped", "tool_calls": [
        {"id": "x", "function": {"name": "tide", "arguments": "{\"port\": \"Cork\", \"days\": [1, 2.0], \"all\": true}"}},
        {"id": "y", "function": {"name": "wind", "arguments": "{broken"}}]},
      {"role": "tool", "tool_call_id": "y", "content": "calm"}, {"role": "tool", "tool_call_id": "x", "content": "low"}])"),
      R"(<message role="assistant" name="a&amp;&quot;b"><response></response><tools><call tool="tide" index="1">)"
      R"(<argument key="port" type="string">Cork</argument><argument key="days" type="array">[1, 2.0]</argument>)"
      R"(<argument key="all" type="boolean">true</argument></call><call tool="wind" index="2"><json type="object">{broken</json>)"
      R"(</call></tools></message>
<message role="tool" tool="tide" index="1">low</message>
<message role="tool" tool="wind" index="2">calm</message>
<message role="assistant"><response>)");
}

TEST_F(KimiK3Chat, ThinksByDefaultAndPutsNotesAroundTheMessages) {
  const std::string text =
      written(R"("tools": [{"type": "function", "function": {"name": "f"}}], "tool_choice": "required",
      "response_format": {"type": "json_object"}, "messages": [{"role": "assistant", "reasoning": "Hm.", "content": "Yes."}])");
  std::size_t at = 0;
  for (const char* part : {R"([{"function":{"name":"f"},"type":"function"}])", "`thinking_effort=max`.",
                           "<think>Hm.</think><response>Yes.</response>", R"(type="tool-choice")",
                           R"(type="response-format")"}) {
    ASSERT_NE(at = text.find(part, at), std::string::npos) << part;
  }
  EXPECT_TRUE(text.ends_with("\n<message role=\"assistant\"><think>"));
}

TEST_F(KimiK3Chat, NamesTheFieldThatItCannotWrite) {
  const auto refused = [&](std::string_view members, std::string_view word) {
    return fails_with([&] { written(members); }, {word});
  };
  EXPECT_TRUE(
      refused(R"("thinking": {"effort": "medium"}, "messages": [{"role": "user"}])", "thinking.effort"));
  EXPECT_TRUE(refused(R"("messages": [{"role": "critic"}])", "messages[0].role"));
  EXPECT_TRUE(refused(R"("messages": [{"role": "user"}, {"role": "tool"}])", "messages[1]"));
  EXPECT_TRUE(refused(R"("messages": [{"role": "user", "content": [{"type": "video_url"}]}])", "only text"));
  EXPECT_TRUE(refused(
      R"("messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "[]"}}]}])",
      "arguments"));
}

}  // namespace
}  // namespace sluice::test
