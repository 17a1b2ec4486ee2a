#include "output/reply_rules.h"

#include <algorithm>
#include <set>

#include "base/unicode.h"
#include "chat/custom_tools.h"
#include "jinja/json_value.h"

namespace sluice {
namespace {

using Calls = ReplyRules::Calls;

// Rejects tool names that would need escaping, since tool call formats write names without escapes.
void check_name(const Field& field, CallSyntax syntax) {
  const std::string_view name = field.string();
  const auto is_allowed = [](unsigned char c) {
    return c > ' ' && c != 0x7F &&
           std::string_view("\"'\\<>&").find(static_cast<char>(c)) == std::string_view::npos;
  };
  if (name.empty() || name.size() > Tool::kLongestName || !std::ranges::all_of(name, is_allowed))
    field.refuse(fmt::format("must be 1 to {} bytes, without spaces, quotes, backslashes, '<', '>' or '&'",
                             Tool::kLongestName));
  if (syntax == CallSyntax::kKimiElements && std::isdigit(name[0]) != 0)
    field.refuse("must not start with a digit for Kimi K3");
  // In these formats a brace where the name stands starts a call in JSON.
  if ((syntax == CallSyntax::kKeyValueTags || syntax == CallSyntax::kChannels) &&
      name.find('{') != std::string_view::npos)
    field.refuse("must not have a '{' in this model's format");
}

std::vector<Field> declared_tools(const Field& body) {
  std::vector<Field> tools = body["tools"].items();
  for (const Field& message : body["messages"].items()) {
    const std::vector<Field> more = message["tools"].items();
    if (!more.empty() && (message["role"].string() != "system" || message["content"].value().is_truthy()))
      message["tools"].refuse("is allowed only on a system message without content");
    tools.insert(tools.end(), more.begin(), more.end());
  }
  return tools;
}

std::optional<GrammarRule> read_input_grammar(const Field& custom) {
  const Field format = custom["format"];
  if (format.is_absent() || format["type"].string() == "text") return std::nullopt;
  const Field syntax = format["grammar"]["syntax"];
  if (syntax.string() != "lark" && syntax.string() != "regex") syntax.refuse("must be lark or regex");
  return GrammarRule{std::string(format["grammar"]["definition"].string()),
                     syntax.string() == "lark" ? grammar::Notation::kLark : grammar::Notation::kRegex,
                     fmt::format("the grammar of the tool '{}'", custom["name"].string())};
}

std::vector<Tool> read_tools(const Field& body, CallSyntax syntax) {
  std::vector<Tool> tools;
  std::set<std::string> names;
  for (const Field& given : declared_tools(body)) {
    const Field function = Field(as_function_tool(given), given.path())["function"];
    if (given["type"].string() != "function" && !is_custom(given))
      given["type"].refuse("must be function or custom");
    check_name(function["name"], syntax);
    const std::string name(function["name"].string());
    if (!names.insert(name).second)
      function["name"].refuse(fmt::format("is '{}', as is another tool's", name));
    const Field parameters = function["parameters"];
    tools.push_back({name,
                     {parameters.is_absent() ? object_value({{"properties", object_value({})}})
                                             : jinja::Value::mapping(parameters.object()),
                      function["strict"].boolean_or(false), fmt::format("the schema of the tool '{}'", name)},
                     is_custom(given) ? read_input_grammar(given["custom"]) : std::nullopt});
  }
  return tools;
}

// Keeps only the `chosen` tools. Each entry names a function or a custom tool.
void keep_tools(const std::vector<Field>& chosen, ReplyRules& rules) {
  std::set<std::string, std::less<>> wanted;
  for (const Field& each : chosen) {
    if (each["type"].string() != "function" && !is_custom(each))
      each["type"].refuse("must be function or custom");
    wanted.emplace(each[is_custom(each) ? "custom" : "function"]["name"].string());
  }
  rules.is_choice_narrowed =
      std::erase_if(rules.tools, [&](const Tool& tool) { return !wanted.contains(tool.name); }) != 0;
  for (const Tool& tool : rules.tools) wanted.erase(tool.name);
  if (!wanted.empty()) fail("'tool_choice' names '{}', which is not among the tools", *wanted.begin());
}

void read_mode(const Field& given, ReplyRules& rules) {
  if (const std::string_view mode = given.is_absent() ? "auto" : given.string(); mode == "required") {
    if (rules.tools.empty()) given.refuse("requires a call, but there are no tools");
    rules.calls = Calls::kRequired;
  } else if (mode == "none") {
    if (!rules.tools.empty()) rules.calls = Calls::kForbidden;
    rules.tools.clear();
  } else if (mode != "auto") {
    given.refuse(fmt::format("is '{}', but must be auto, none, required or a function", mode));
  }
}

void read_choice(const Field& choice, ReplyRules& rules) {
  if (!choice.value().is_mapping()) return read_mode(choice, rules);
  if (choice["type"].string() == "allowed_tools") {
    keep_tools(choice["allowed_tools"]["tools"].items(), rules);
    return read_mode(choice["allowed_tools"]["mode"], rules);
  }
  keep_tools({choice}, rules);
  rules.calls = Calls::kRequired;
  rules.stops_after_first_call = true;
}

// Reduces a name to its letters and digits, in lower case.
std::string normalized_name(std::string_view name) {
  std::string skeleton = ascii_lower(name);
  std::erase_if(skeleton, [](unsigned char byte) { return byte < 0x80 && std::isalnum(byte) == 0; });
  return skeleton;
}

}  // namespace

bool ReplyRules::enforces_schemas() const {
  return calls != Calls::kAllowed || answer ||
         std::ranges::any_of(tools, [](const Tool& tool) { return tool.parameters.is_strict; });
}

const Tool* ReplyRules::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

const Tool* ReplyRules::find_tool_like(std::string_view written) const {
  if (const Tool* exact = find_tool(written)) return exact;
  const std::string skeleton = normalized_name(written);
  const auto fits = [&](const Tool& tool) {
    const std::string own = normalized_name(tool.name);
    return skeleton == own || skeleton == "functions" + own;
  };
  return !skeleton.empty() && std::ranges::count_if(tools, fits) == 1 ? &*std::ranges::find_if(tools, fits)
                                                                      : nullptr;
}

std::string ReplyRules::name_for(std::string_view written) const {
  const Tool* tool = find_tool_like(written);
  return tool != nullptr ? tool->name : std::string(written);
}

ReplyRules read_reply_rules(const jinja::Value& request, CallSyntax syntax) {
  const Field body(request, "");
  ReplyRules rules{.tools = read_tools(body, syntax),
                   .stops_after_first_call = !body["parallel_tool_calls"].boolean_or(true),
                   .answer = read_answer_rule(body)};
  read_choice(body["tool_choice"], rules);
  if (syntax == CallSyntax::kUnknown && !rules.tools.empty()) {
    fail(
        "the model's chat template writes calls of tools in a form that Sluice cannot read; give it another "
        "with --chat-template");
  }
  return rules;
}

}  // namespace sluice
