#include "text/output/reply_grammar.h"

#include <algorithm>

#include "text/chat/kimi_k3.h"
#include "text/grammar/json_grammar.h"
#include "text/json/json_value.h"
#include "text/marked_text.h"
#include "text/markers.h"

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
        bare_(grammar, Speller::Style::kBare),
        // A model has its own order of arguments, and one that it skipped could not be given later.
        arguments_(std::in_place, grammar, JsonGrammar::Keys::kInAnyOrder) {}

  NodeId reply(ReplyStart start) {
    if (syntax_ != CallSyntax::kKimiElements)
      return grammar_.sequence({tagged_reasoning(start), body(Grammar::kEmpty)});
    const NodeId reasoning = start == ReplyStart::kReasoning
                                 ? grammar_.sequence({prose(), close("think"), open("response")})
                                 : Grammar::kEmpty;
    return grammar_.sequence({reasoning, body(close("response")), close("message")});
  }

 private:
  template <class... Texts>
  NodeId fixed(const Texts&... texts) {
    return grammar_.literal(marked((std::string(texts) + ...), tokenizer_));
  }
  NodeId open(const char* tag) { return fixed(kOpen, tag, kSeparator); }
  NodeId close(const char* tag) { return fixed(kClose, tag, kSeparator); }
  NodeId index() { return grammar_.repeat(grammar_.byte_range('0', '9'), {1, 6}); }

  // No text can spell a control token, so only other markers need forbidding.
  std::string as_forbidden(std::string_view marker) const {
    return marked(marker, tokenizer_) == marker ? std::string(marker) : "";
  }
  NodeId prose(std::string_view before = "") {
    return grammar_.text(bare_.anything(), kAnyNumber, as_forbidden(before));
  }

  NodeId tagged_reasoning(ReplyStart start) {
    if (start == ReplyStart::kAnswer) return Grammar::kEmpty;
    const NodeId rest = grammar_.sequence(
        {prose(kThinkEnd), fixed(kThinkEnd), grammar_.repeat(grammar_.literal("\n"), {0, 2})});
    return start == ReplyStart::kReasoning ? rest
                                           : grammar_.optional(grammar_.sequence({fixed(kThink), rest}));
  }

  // `between` ends the answer, even an empty one.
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

  // `build` takes a Schema. It is tried again on one for any object if a lax schema fails.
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
    arguments_.emplace(grammar_, JsonGrammar::Keys::kInAnyOrder);  // which knows of those nodes
    return compiled({any_object_, true, rule.field}, Schema::new_budget(), build);
  }

  NodeId answer(const SchemaRule& rule) {
    return compiled(rule, budget_, [&](const Schema& schema) {
      return JsonGrammar(grammar_, JsonGrammar::Keys::kInOrder).value(schema);
    });
  }

  NodeId all_calls() {
    std::vector<NodeId> options;
    for (const Tool& tool : rules_.tools)
      options.push_back(
          compiled(tool.parameters, budget_, [&](const Schema& schema) { return call(tool.name, schema); }));
    const NodeId one = grammar_.choice(std::move(options));
    const NodeId several = grammar_.repeat(one, {1, kUnbounded});
    if (syntax_ == CallSyntax::kKimiSections)
      return grammar_.sequence({fixed(kKimiSection), several, fixed(kKimiSectionEnd)});
    if (syntax_ == CallSyntax::kKimiElements)
      return grammar_.sequence({open("tools"), several, close("tools")});
    return grammar_.sequence(
        {one, grammar_.repeat(grammar_.sequence({grammar_.literal("\n"), one}), kAnyNumber)});
  }

  NodeId call(const std::string& tool, const Schema& schema) {
    const NodeId name = grammar_.literal(tool);
    switch (syntax_) {
      case CallSyntax::kKimiSections:
        return grammar_.sequence({fixed(kKimiCall, "functions."), name, fixed(":"), index(),
                                  fixed(kKimiArguments), arguments_->json_arguments(schema),
                                  fixed(kKimiCallEnd)});
      case CallSyntax::kKimiElements:
        return grammar_.sequence({fixed(kOpen, "call tool=\""), name, fixed("\" index=\""), index(),
                                  fixed("\"", kSeparator), elements(schema), close("call")});
      case CallSyntax::kFunctionTags:
        return grammar_.sequence({fixed(kCall, "\n", kFunction), name, fixed(">\n"), parameters(schema),
                                  fixed(kFunctionEnd, "\n", kCallEnd)});
      default:
        return grammar_.sequence({fixed(kCall, "\n{\"name\": \""), name, fixed("\", \"arguments\": "),
                                  arguments_->json_arguments(schema), fixed("}\n", kCallEnd)});
    }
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
    // The tags have no types, so the parser would not know which branch to take them from.
    if (schema.is_strict() && schema.alternatives().size() > 1)
      fail(
          "uses 'anyOf' or 'oneOf' for the arguments as a whole, which this model's format does not support");
    const auto spell_name = [](std::string_view name) {
      if (name.find_first_of(">\n") != std::string_view::npos)
        fail("has the property {}, which this model's format cannot spell", json_string(name));
      return std::string(name);
    };
    const NodeId opening = fixed(kParameter);
    const NodeId middle = fixed(">\n");
    const NodeId closing = fixed("\n", kParameterEnd, "\n");
    const std::string forbidden = as_forbidden(kParameterEnd);
    const auto argument = [&](NodeId key, const Schema& value) {
      std::vector<NodeId> options = {arguments_->bare_string(value, forbidden),
                                     arguments_->value(value, kAnyType & ~kString)};
      // Templates print these as Python does.
      const NodeId constants = arguments_->value(value, kNull | kBoolean);
      for (const auto& [json, python] : {std::pair{"true", "True"}, {"false", "False"}, {"null", "None"}}) {
        if (grammar_[constants].is_viable && Matcher(grammar_, constants).accepts(json))
          options.push_back(grammar_.literal(python));
      }
      return grammar_.sequence({opening, key, middle, grammar_.choice(std::move(options)), closing});
    };
    return arguments_->arguments(schema, {spell_name, argument});
  }

  Grammar& grammar_;
  const ReplyRules& rules_;
  CallSyntax syntax_;
  const Tokenizer& tokenizer_;
  Schema::SharedBudget budget_ = Schema::new_budget();
  Speller bare_;
  std::optional<JsonGrammar> arguments_;
  jinja::Value any_object_ = object_value({{"type", text_value("object")}});
};

}  // namespace

std::shared_ptr<const Language> reply_language(const ReplyRules& rules, CallSyntax syntax, ReplyStart start,
                                               const Tokenizer& tokenizer) {
  const bool has_strict_tool =
      std::ranges::any_of(rules.tools, [](const Tool& tool) { return tool.parameters.is_strict; });
  if (rules.calls == Calls::kAllowed && !rules.answer && !has_strict_tool) return nullptr;
  auto language = std::make_shared<Language>();
  language->root = ReplyGrammar(language->grammar, rules, syntax, tokenizer).reply(start);
  language->grammar.settle();
  return language;
}

}  // namespace sluice
