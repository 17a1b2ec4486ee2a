#include "chat/content.h"

#include <algorithm>
#include <optional>

#include "jinja/json_value.h"

namespace sluice {
namespace {

using jinja::List;
using jinja::Value;

// Removes the billing line from Claude Code's system prompt, or returns nullopt if there is none. The line
// differs in every request, which would defeat prefix caching. Routers forward it in any API format, and may
// join the next text to it.
std::optional<std::string> without_billing_line(std::string_view text) {
  constexpr std::string_view kLabel = "x-anthropic-billing-header:";
  const std::size_t start = text.find(kLabel);
  if (start == std::string_view::npos || (start > 0 && text[start - 1] != '\n')) return std::nullopt;
  std::string_view rest = text.substr(start + kLabel.size());
  const auto skip = [&](std::string_view bytes) {
    rest.remove_prefix(std::min(rest.find_first_not_of(bytes), rest.size()));
  };
  // The line is a list of "key=value;".
  while (true) {
    skip(" ;");
    const std::string_view word = rest.substr(0, rest.find_first_of(" ;\r\n"));
    if (word.find('=') == std::string_view::npos) break;
    rest.remove_prefix(word.size());
  }
  skip("\r\n");
  return std::string(text.substr(0, start)).append(rest);
}

// Returns the text of a thinking part. Mistral's clients nest text parts inside it.
std::string reasoning_in(const Field& part) {
  for (const char* key : {"thinking", "reasoning", "text"}) {
    const Field given = part[key];
    if (given.value().is_list()) return std::string(joined_text(read_content(given, {}).given).as_string());
    if (!given.is_absent()) return std::string(given.string());
  }
  return "";
}

void remove_billing_line(List& parts) {
  for (auto part = parts.begin(); part != parts.end(); ++part) {
    const std::optional<std::string> rest = without_billing_line(part->member("text").as_string());
    if (!rest) continue;
    *part = text_part(*rest, part->member("cache_control"));
    // A blank line between the billing line and the next part is removed too.
    const bool has_separator = part + 1 != parts.end() && part[1].member("text").as_string() == "\n\n";
    if (rest->empty()) parts.erase(part, part + (has_separator ? 2 : 1));
    return;
  }
}

}  // namespace

Content read_content(const Field& content, const ContentRules& rules) {
  if (content.is_absent()) return {};
  if (content.value().is_string()) {
    const std::optional<std::string> rest =
        rules.is_system ? without_billing_line(content.string()) : std::nullopt;
    return {rest ? text_value(*rest) : content.value(), ""};
  }
  content.require(content.value().is_list(), "a string or a list of parts");
  List parts;
  std::string reasoning;
  for (const Field& part : content.items()) {
    const std::string type(part["type"].string());
    if (type == "text") {
      part["text"].string();
      parts.push_back(part.value());
    } else if (type == "refusal") {
      parts.push_back(text_part(part["refusal"].string()));
    } else if (type == "thinking" || type == "reasoning") {
      reasoning += reasoning_in(part);
    } else if (type == "image_url") {
      parts.push_back(rules.images != nullptr ? rules.images->read(part) : placeholder_part("image"));
    } else if (type != "redacted_thinking") {
      if (rules.refuses_media)
        part["type"].refuse(fmt::format("is '{}', but only text and 'image_url' are supported", type));
      parts.push_back(placeholder_part(type));
    }
  }
  if (rules.is_system) remove_billing_line(parts);
  return {Value::list(std::move(parts)), std::move(reasoning)};
}

Value joined_text(const Value& given) {
  if (given.is_string()) return given;
  TracedText text;
  if (given.is_list()) {
    for (const Value& part : given.as_list()) text.append(part.member("text").as_text());
  }
  return Value::string(std::move(text));
}

Value text_part(std::string_view text, const Value& cache_control) {
  return object_value(
      {{"type", text_value("text")}, {"text", text_value(text)}, {"cache_control", cache_control}});
}

Value placeholder_part(std::string_view kind) {
  return text_part(fmt::format("[{} left out: this model {}]", kind,
                               kind == "image" ? "reads only text" : "cannot read it"));
}

}  // namespace sluice
