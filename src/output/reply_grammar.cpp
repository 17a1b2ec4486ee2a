#include "output/reply_grammar.h"

#include <algorithm>

#include "chat/custom_tools.h"
#include "chat/kimi_k3.h"
#include "chat/markers.h"
#include "grammar/json_grammar.h"
#include "jinja/json_value.h"
#include "tokenizer/marked_text.h"

namespace sluice {
namespace {

using namespace grammar;
using namespace markers;
using Calls = ReplyRules::Calls;

class ReplyGrammar {
 public:
  ReplyGrammar(Grammar& grammar, const ReplyRules& rules, CallSyntax syntax, const Tokenizer& tokenizer)
      : grammar_(grammar),
        rules_(rules),
        syntax_(syntax),
        tokenizer_(tokenizer),
        bare_(grammar, CharacterEncoder::Style::kBare),
        // Any order is allowed: a model has its own, and could not go back to an argument it had skipped.
        arguments_(std::in_place, grammar, JsonGrammar::Keys::kInAnyOrder) {}

  NodeId reply(ReplyStart start) {
    if (syntax_ == CallSyntax::kChannels) return messages(start);
    if (syntax_ != CallSyntax::kKimiElements)
      return grammar_.sequence({tagged_reasoning(start), body(Grammar::kEmpty)});
    const NodeId reasoning = start == ReplyStart::kReasoning
                                 ? grammar_.sequence({prose(), close("think"), open("response")})
                                 : Grammar::kEmpty;
    return grammar_.sequence({reasoning, body(close("response")), close("message")});
  }

  NodeId answer(const AnswerRule& rule) {
    if (const auto* text = std::get_if<GrammarRule>(&rule)) return compiled(*text, bare_);
    return compiled(std::get<SchemaRule>(rule), budget_, [&](const Schema& schema) {
      return JsonGrammar(grammar_, JsonGrammar::Keys::kInOrder).value(schema);
    });
  }

 private:
  template <class... Texts>
  NodeId fixed(const Texts&... texts) {
    return grammar_.literal(marked((std::string(texts) + ...), tokenizer_));
  }
  NodeId open(const char* tag) { return fixed(kOpen, tag, kSeparator); }
  NodeId close(const char* tag) { return fixed(kClose, tag, kSeparator); }
  NodeId index() { return grammar_.repeat(grammar_.byte_range('0', '9'), {1, 6}); }

  // Matches the line feed that older GLM models write between tags.
  NodeId gap() { return grammar_.optional(grammar_.literal("\n")); }

  // Returns the string that free text must avoid for `marker`. Text cannot spell a special token, so only
  // other markers need to be forbidden.
  std::string as_forbidden(std::string_view marker) const {
    return marked(marker, tokenizer_) == marker ? std::string(marker) : "";
  }
  NodeId prose(std::string_view before = "") {
    return grammar_.text(bare_.anything(), kAnyNumber, as_forbidden(before));
  }

  NodeId tagged_reasoning(ReplyStart start) {
    if (start == ReplyStart::kAnswer) return Grammar::kEmpty;
    const Reasoning& tags = rules_.reasoning_tags;
    const NodeId rest = grammar_.sequence(
        {prose(tags.end), fixed(tags.end), grammar_.repeat(grammar_.literal("\n"), {0, 2})});
    return start == ReplyStart::kReasoning ? rest
                                           : grammar_.optional(grammar_.sequence({fixed(tags.start), rest}));
  }

  // Matches the answer and the tool calls. `between` ends the answer, even an empty one.
  NodeId body(NodeId between) {
    const NodeId calls = rules_.tools.empty() ? Grammar::kNothing : all_calls();
    if (rules_.calls == Calls::kRequired) return grammar_.sequence({between, calls});
    if (rules_.answer)
      return grammar_.choice(
          {grammar_.sequence({answer(*rules_.answer), between}), grammar_.sequence({between, calls})});
    const std::string_view opener = syntax_ == CallSyntax::kKimiSections ? kKimiSection : kCall;
    return grammar_.sequence(
        {prose(syntax_ == CallSyntax::kKimiElements ? "" : opener), between, grammar_.optional(calls)});
  }

  // Matches Inkling's messages: one of reasoning, one of text, and one for each call.
  NodeId messages(ReplyStart start) {
    const NodeId header = fixed(kMessage);
    const NodeId end = fixed(kMessageEnd);
    const NodeId calls = rules_.tools.empty() ? Grammar::kNothing : all_calls();
    const NodeId rest_of_text =
        rules_.calls == Calls::kRequired ? grammar_.sequence({end, header, calls})
        : rules_.answer                  ? grammar_.sequence({answer(*rules_.answer), end})
                                         : grammar_.sequence({prose(kMessageEnd), end,
                                                              grammar_.optional(grammar_.sequence({header, calls}))});
    if (start == ReplyStart::kAnswer) return rest_of_text;
    const NodeId after_reasoning =
        rules_.calls == Calls::kRequired
            ? calls
            : grammar_.choice({calls, grammar_.sequence({fixed(kTextChannel), rest_of_text})});
    const NodeId rest_of_reasoning = grammar_.sequence({prose(kMessageEnd), end, header});
    if (start == ReplyStart::kReasoning) return grammar_.sequence({rest_of_reasoning, after_reasoning});
    const NodeId reasoning =
        start == ReplyStart::kEither
            ? grammar_.optional(grammar_.sequence({fixed(kThinkingChannel), rest_of_reasoning}))
            : Grammar::kEmpty;
    // Some templates end the prompt with the first header.
    return grammar_.sequence({grammar_.optional(header), reasoning, after_reasoning});
  }

  // Compiles a schema with `build`, which takes a Schema. If a non-strict schema fails, `build` is called
  // again with a schema for any object.
  template <class Build>
  NodeId compiled(const SchemaRule& rule, const Schema::SharedBudget& budget, const Build& build) {
    grammar_.settle();
    try {
      const NodeId node = build(Schema(rule.schema, rule.is_strict, budget));
      grammar_.settle();
      if (!grammar_[node].is_viable) fail("allows no value");
      return node;
    } catch (const Error& error) {
      const bool names_field = error.what()[0] == '\'';
      if (rule.is_strict) fail("{}{} {}", rule.field, names_field ? ":" : "", error.what());
    }
    grammar_.drop_unsettled();
    // These may still refer to the dropped nodes, so they are made anew.
    argument_tags_.reset();
    arguments_.emplace(grammar_, JsonGrammar::Keys::kInAnyOrder);
    return compiled({any_object_, true, rule.field}, Schema::new_budget(), build);
  }

  NodeId compiled(const GrammarRule& rule, CharacterEncoder& speller) {
    try {
      const NodeId node = compile_grammar(rule.source, rule.notation, speller);
      grammar_.settle();
      if (!grammar_[node].is_viable) fail("allows no text");
      return node;
    } catch (const Error& error) {
      fail("{} {}", rule.field, error.what());
    }
  }

  NodeId all_calls() {
    std::vector<NodeId> options;
    const bool enforces_schemas = rules_.enforces_schemas();
    for (const Tool& tool : rules_.tools) {
      if (tool.input) {
        options.push_back(call(tool.name, custom_input(*tool.input)));
      } else if (enforces_schemas) {
        options.push_back(call(tool.name, compiled(tool.parameters, budget_,
                                                   [&](const Schema& schema) { return arguments(schema); })));
      } else {
        options.push_back(call(tool.name, free_arguments()));
      }
    }
    const NodeId one = grammar_.choice(std::move(options));
    const NodeId several = grammar_.repeat(one, {1, kUnbounded});
    if (syntax_ == CallSyntax::kKimiSections)
      return grammar_.sequence({fixed(kKimiSection), several, fixed(kKimiSectionEnd)});
    if (syntax_ == CallSyntax::kKimiElements)
      return grammar_.sequence({open("tools"), several, close("tools")});
    const NodeId separator = syntax_ == CallSyntax::kChannels       ? fixed(kMessage)
                             : syntax_ == CallSyntax::kKeyValueTags ? gap()
                                                                    : grammar_.literal("\n");
    return grammar_.sequence({one, grammar_.repeat(grammar_.sequence({separator, one}), kAnyNumber)});
  }

  NodeId call(const std::string& tool, NodeId given) {
    const NodeId name = grammar_.literal(tool);
    switch (syntax_) {
      case CallSyntax::kKimiSections:
        return grammar_.sequence({fixed(kKimiCall, "functions."), name, fixed(":"), index(),
                                  fixed(kKimiArguments), given, fixed(kKimiCallEnd)});
      case CallSyntax::kKimiElements:
        return grammar_.sequence({fixed(kOpen, "call tool=\""), name, fixed("\" index=\""), index(),
                                  fixed("\"", kSeparator), given, close("call")});
      case CallSyntax::kFunctionTags:
        return grammar_.sequence(
            {fixed(kCall, "\n", kFunction), name, fixed(">\n"), given, fixed(kFunctionEnd, "\n", kCallEnd)});
      case CallSyntax::kKeyValueTags:
        return grammar_.sequence({fixed(kCall), name, gap(), given, fixed(kCallEnd)});
      case CallSyntax::kChannels:
        return grammar_.sequence({grammar_.optional(name), fixed(kCallChannel, "{\"name\":\""), name,
                                  fixed("\",\"args\":"), given, fixed("}", kMessageEnd)});
      default:
        return grammar_.sequence({fixed(kCall, "\n{\"name\": \""), name, fixed("\", \"arguments\": "), given,
                                  fixed("}\n", kCallEnd)});
    }
  }

  NodeId arguments(const Schema& schema) {
    if (syntax_ == CallSyntax::kKimiElements) return elements(schema);
    return has_tagged_arguments() ? parameters(schema) : arguments_->json_arguments(schema);
  }

  bool has_tagged_arguments() const {
    return syntax_ == CallSyntax::kFunctionTags || syntax_ == CallSyntax::kKeyValueTags;
  }

  NodeId tagged_argument(NodeId key, NodeId value) {
    if (!argument_tags_) {
      argument_tags_ =
          syntax_ == CallSyntax::kFunctionTags
              ? std::array{fixed(kParameter), fixed(">\n"), fixed("\n", kParameterEnd, "\n")}
              : std::array{fixed(kKey), grammar_.sequence({fixed(kKeyEnd), gap(), fixed(kValue)}),
                           grammar_.sequence({fixed(kValueEnd), gap()})};
    }
    const auto [opening, middle, closing] = *argument_tags_;
    return grammar_.sequence({opening, key, middle, value, closing});
  }

  // Matches unconstrained arguments, for a tool that is in the grammar only because another needs
  // constraining.
  NodeId free_arguments() {
    if (free_arguments_) return *free_arguments_;
    std::vector<NodeId> parts = {prose()};
    if (syntax_ == CallSyntax::kKimiElements) {
      parts = {grammar_.sequence(
          {fixed(kOpen, "argument "), prose(), fixed(kSeparator), prose(), close("argument")})};
    } else if (syntax_ == CallSyntax::kFunctionTags) {
      parts.insert(parts.end(), {fixed(kParameter), fixed(kParameterEnd)});
    } else if (syntax_ == CallSyntax::kKeyValueTags) {
      parts = {tagged_argument(prose(kKeyEnd), prose(kValueEnd))};
    }
    const bool is_text = syntax_ == CallSyntax::kHermes || syntax_ == CallSyntax::kKimiSections ||
                         syntax_ == CallSyntax::kChannels ||
                         (syntax_ == CallSyntax::kFunctionTags && !as_forbidden(kParameterEnd).empty());
    return free_arguments_.emplace(is_text ? parts[0]
                                           : grammar_.repeat(grammar_.choice(std::move(parts)), kAnyNumber));
  }

  NodeId custom_input(const GrammarRule& rule) {
    if (syntax_ == CallSyntax::kKimiElements) {
      return grammar_.sequence(
          {fixed(kOpen, "argument key=\"", kCustomArgument, "\" type=\"string\"", kSeparator),
           compiled(rule, bare_), close("argument")});
    }
    if (has_tagged_arguments()) return tagged_argument(fixed(kCustomArgument), compiled(rule, bare_));
    CharacterEncoder quoted(grammar_, CharacterEncoder::Style::kJson);
    return grammar_.sequence({fixed("{\"", kCustomArgument, "\":"), grammar_.any_literal({"\"", " \""}),
                              compiled(rule, quoted), fixed("\"}")});
  }

  NodeId elements(const Schema& schema) {
    const NodeId opening = fixed(kOpen, "argument key=\"");
    const NodeId closing = close("argument");
    const auto argument = [&](NodeId key, const Schema& value) {
      const Types possible = value.possible_types();
      std::vector<NodeId> options;
      for (const auto& [type, types] : {std::pair<const char*, Types>{"string", kString},
                                        {"number", kInteger | kFraction},
                                        {"boolean", kBoolean},
                                        {"null", kNull},
                                        {"array", kArray},
                                        {"object", kObject}}) {
        if ((possible & types) == 0) continue;
        options.push_back(grammar_.sequence(
            {fixed("\" type=\"", type, "\"", kSeparator),
             types == kString ? arguments_->bare_string(value, "") : arguments_->value(value, types)}));
      }
      return grammar_.sequence({opening, key, grammar_.choice(std::move(options)), closing});
    };
    return arguments_->arguments(schema, {kimi_k3::escaped_attribute, argument});
  }

  NodeId parameters(const Schema& schema) {
    // The tags carry no types, so the parser would not know which branch to take the types from.
    if (schema.is_strict() && schema.alternatives().size() > 1)
      fail(
          "uses 'anyOf' or 'oneOf' for the arguments as a whole, which this model's format does not support");
    const bool is_qwen = syntax_ == CallSyntax::kFunctionTags;
    const auto spell_name = [&](std::string_view name) {
      if (name.find_first_of(is_qwen ? ">\n" : "<") != std::string_view::npos)
        fail("has the property {}, which this model's format cannot spell", json_string(name));
      return std::string(name);
    };
    const std::string forbidden = as_forbidden(is_qwen ? kParameterEnd : kValueEnd);
    const auto argument = [&](NodeId key, const Schema& value) {
      std::vector<NodeId> options = {arguments_->bare_string(value, forbidden),
                                     arguments_->value(value, kAnyType & ~kString)};
      // Some templates print booleans and null as Python does, so those spellings are allowed too.
      const NodeId constants = arguments_->value(value, kNull | kBoolean);
      for (const auto& [json, python] : {std::pair{"true", "True"}, {"false", "False"}, {"null", "None"}}) {
        if (grammar_[constants].is_viable && Matcher(grammar_, constants).accepts(json))
          options.push_back(grammar_.literal(python));
      }
      return tagged_argument(key, grammar_.choice(std::move(options)));
    };
    return arguments_->arguments(schema, {spell_name, argument});
  }

  Grammar& grammar_;
  const ReplyRules& rules_;
  CallSyntax syntax_;
  const Tokenizer& tokenizer_;
  Schema::SharedBudget budget_ = Schema::new_budget();
  CharacterEncoder bare_;
  std::optional<JsonGrammar> arguments_;
  std::optional<NodeId> free_arguments_;
  std::optional<std::array<NodeId, 3>> argument_tags_;  // before the key, before the value, and after it
  jinja::Value any_object_ = object_value({{"type", text_value("object")}});
};

}  // namespace

std::shared_ptr<const Language> reply_language(const ReplyRules& rules, CallSyntax syntax, ReplyStart start,
                                               const Tokenizer& tokenizer, const MemoryCharge& charge) {
  const bool has_grammar =
      std::ranges::any_of(rules.tools, [](const Tool& tool) { return tool.input.has_value(); });
  if (!rules.enforces_schemas() && !has_grammar && !rules.is_choice_narrowed) return nullptr;
  auto language = std::make_shared<Language>(Language{Grammar(charge)});
  language->root = ReplyGrammar(language->grammar, rules, syntax, tokenizer).reply(start);
  language->grammar.settle();
  return language;
}

std::shared_ptr<const Language> answer_language(const AnswerRule& rule, const Tokenizer& tokenizer,
                                                const MemoryCharge& charge) {
  auto language = std::make_shared<Language>(Language{Grammar(charge)});
  language->root = ReplyGrammar(language->grammar, {}, CallSyntax::kUnknown, tokenizer).answer(rule);
  return language;
}

std::vector<Token> reasoning_end(const ReplyRules& rules, CallSyntax syntax, const Tokenizer& tokenizer) {
  return tokenizer.encode(syntax == CallSyntax::kKimiElements
                              ? fmt::format("{0}think{1}{2}response{1}", kClose, kSeparator, kOpen)
                              : rules.reasoning_tags.closing(),
                          SpecialStrings::kRecognized);
}

}  // namespace sluice
