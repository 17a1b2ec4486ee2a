#include "text/output/reply_rules.h"

#include <algorithm>
#include <set>

#include "text/json/field.h"
#include "text/json/json_value.h"

namespace sluice {
namespace {

using Calls = ReplyRules::Calls;

// Formats write names without escapes.
void check_name(const Field& field, CallSyntax syntax) {
  const std::string_view name = field.string();
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || name.size() > Tool::kLongestName || !std::ranges::all_of(name, is_allowed))
    field.refuse(fmt::format("must be 1 to {} letters, digits, '_', '-' or '.'", Tool::kLongestName));
  if (syntax == CallSyntax::kKimiElements && std::isdigit(name[0]) != 0)
    field.refuse("must not start with a digit for Kimi K3");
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

std::vector<Tool> read_tools(const Field& body, CallSyntax syntax) {
  std::vector<Tool> tools;
  std::set<std::string> names;
  for (const Field& given : declared_tools(body)) {
    if (given["type"].string() != "function") given["type"].refuse("must be 'function'");
    const Field function = given["function"];
    check_name(function["name"], syntax);
    const std::string name(function["name"].string());
    if (!names.insert(name).second)
      function["name"].refuse(fmt::format("is '{}', as is another tool's", name));
    const Field parameters = function["parameters"];
    tools.push_back(
        {name,
         {parameters.is_absent() ? object_value({{"properties", object_value({})}})
                                 : jinja::Value::mapping(parameters.object()),
          function["strict"].boolean_or(false), fmt::format("the schema of the tool '{}'", name)}});
  }
  return tools;
}

void read_choice(const Field& choice, ReplyRules& rules) {
  if (choice.value().is_mapping()) {
    if (choice["type"].string() != "function") choice["type"].refuse("must be 'function'");
    const Field name = choice["function"]["name"];
    const std::string_view wanted = name.string();
    std::erase_if(rules.tools, [&](const Tool& tool) { return tool.name != wanted; });
    if (rules.tools.empty()) choice.refuse(fmt::format("names '{}', which is not among the tools", wanted));
    rules.calls = Calls::kRequired;
    rules.is_one_call_enough = true;
  } else if (const std::string_view mode = choice.is_absent() ? "auto" : choice.string();
             mode == "required") {
    if (rules.tools.empty()) choice.refuse("requires a call, but there are no tools");
    rules.calls = Calls::kRequired;
  } else if (mode == "none") {
    if (!rules.tools.empty()) rules.calls = Calls::kForbidden;
    rules.tools.clear();
  } else if (mode != "auto") {
    choice.refuse(fmt::format("is '{}', but must be auto, none, required or a function", mode));
  }
}

std::optional<SchemaRule> read_format(const Field& format) {
  if (format.is_absent() || format["type"].string() == "text") return std::nullopt;
  const char* field = "the schema of the response";
  if (format["type"].string() == "json_object")
    return {{object_value({{"type", text_value("object")}}), true, field}};
  if (format["type"].string() != "json_schema")
    format["type"].refuse("must be text, json_object or json_schema");
  const Field given = format["json_schema"];
  given["name"].string();
  return {{jinja::Value::mapping(given["schema"].object()), given["strict"].boolean_or(true), field}};
}

}  // namespace

const Tool* ReplyRules::find_tool(std::string_view name) const {
  const auto found = std::ranges::find(tools, name, &Tool::name);
  return found == tools.end() ? nullptr : &*found;
}

ReplyRules read_reply_rules(const jinja::Value& request, CallSyntax syntax) {
  const Field body(request, "");
  ReplyRules rules{.tools = read_tools(body, syntax),
                   .is_one_call_enough = !body["parallel_tool_calls"].boolean_or(true),
                   .answer = read_format(body["response_format"])};
  read_choice(body["tool_choice"], rules);
  if (syntax == CallSyntax::kUnknown && !rules.tools.empty()) {
    fail(
        "the model's chat template writes calls of tools in a form that Sluice cannot read; give it another "
        "with "
        "--chat-template");
  }
  return rules;
}

}  // namespace sluice
