// Every reply is read whole, in two parts at every point, and a byte at a time.
#pragma once

#include "base/unicode.h"
#include "jinja/json_value.h"
#include "output/readers.h"
#include "support/support.h"
#include "text/fixture.h"

namespace sluice::test {

using Pieces = ReplyParser::Pieces;

// "R:reasoning|T:text|C:name#id|A:arguments|E:"
inline std::string summary(const Pieces& pieces) {
  std::string text;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const ReplyPiece& piece = pieces[i];
    if (i == 0 || piece.kind != pieces[i - 1].kind)
      text += fmt::format("{}{}:", i == 0 ? "" : "|", "RTCAE"[static_cast<int>(piece.kind)]);
    text += piece.text + (piece.id.empty() ? "" : '#' + piece.id);
  }
  return text;
}

inline void append(Pieces& pieces, const Pieces& more) {
  pieces.insert(pieces.end(), more.begin(), more.end());
}

class Parsing : public testing::Test {
 protected:
  // In a reply, "~" breaks up a marker, and so stands for a model's spelling it out.
  std::string parsed(CallSyntax syntax, std::string_view reply, bool is_cut = false) const {
    std::vector<Token> tokens;
    std::vector<std::string> units;  // characters and special tokens
    for (std::size_t end = 0; !reply.empty(); reply.remove_prefix(std::min(end + 1, reply.size()))) {
      end = std::min(reply.find('~'), reply.size());
      const std::string text = marked(reply.substr(0, end), tokenizer);
      for (std::string_view rest = text; !rest.empty(); rest.remove_prefix(units.back().size()))
        units.emplace_back(rest.substr(
            0, rest[0] == kSpecialStart ? rest.find(kSpecialEnd) + 1 : first_character(rest).size));
    }
    for (const std::string& unit : units) {
      for (const Token token : tokenizer.encode(unmarked(unit), SpecialStrings::kRecognized))
        tokens.push_back(token);
    }
    ReplyParser parser(tokenizer, syntax, start, rules);
    Pieces pieces;
    for (const Token token : tokens) append(pieces, parser.push(token));
    append(pieces, parser.finish(is_cut));
    for (std::size_t split = 0; split <= units.size(); ++split) {
      const auto reader = make_reply_reader(tokenizer, syntax, start, rules);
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

  std::string keys(std::string_view reply, bool is_cut = false) const {
    return parsed(CallSyntax::kKeyValueTags, reply, is_cut);
  }

  // With "@" for a message's header and "$" for its end; "?", "!" and "%" open reasoning, text and a call.
  std::string channels(std::string_view brief, bool is_cut = false) const {
    std::string reply;
    for (const char& c : brief)
      reply += c == '@'   ? "<|message_model|>"
               : c == '$' ? "<|end_message|>"
               : c == '?' ? "<|content_thinking|>"
               : c == '!' ? "<|content_text|>"
               : c == '%' ? "<|content_invoke_tool_json|>"
                          : std::string_view(&c, 1);
    return parsed(CallSyntax::kChannels, reply, is_cut);
  }

  // With "[", "{" and "]" for the special tokens that open, close and end a tag; "(" and ")" for brackets.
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
                                                           {811, "<|sep|>"},
                                                           {812, "<arg_key>"},
                                                           {813, "</arg_key>"},
                                                           {814, "<arg_value>"},
                                                           {815, "</arg_value>"},
                                                           {816, "<|message_model|>"},
                                                           {817, "<|end_message|>"},
                                                           {818, "<|content_thinking|>"},
                                                           {819, "<|content_text|>"},
                                                           {820, "<|content_invoke_tool_json|>"}})}})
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

}  // namespace sluice::test
