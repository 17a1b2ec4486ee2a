// Parses requests of Ollama's API.
#include "session/dialects/ollama.h"

#include "base/unicode.h"
#include "session/dialects/chat_builder.h"
#include "session/dialects/settings.h"

namespace sluice::session {
namespace {

using jinja::List;
using jinja::Value;

List parts_of(const Field& text, const Field& images) {
  List parts;
  for (const Field& image : images.items()) {
    image.string();
    parts.push_back(image_url_part(image.value(), image.path()));
  }
  parts.push_back(text_part(text.string_or_empty()));
  return parts;
}

// Returns the constraint as OpenAI's `response_format`.
Value read_format(const Field& format) {
  if (format.value().is_mapping()) {
    return object_value(
        {{"type", text_value("json_schema")},
         {"json_schema", object_value({{"name", text_value("response")}, {"schema", format.value()}})}});
  }
  if (format.is_absent()) return {};
  format.require(format.value().is_string() && (format.string().empty() || format.string() == "json"),
                 "\"json\" or a JSON schema");
  return format.string().empty() ? Value() : object_value({{"type", text_value("json_object")}});
}

GenerationParams read_common(const Body& body, const ServedModel& model) {
  GenerationParams params = read_ollama_options(body, model);
  params.stream = body["stream"].boolean_or(true);
  params.logprobs = read_logprobs(body);
  params.sends_arguments_as_object = true;
  // A prompt that is too long is refused, and never cut.
  for (const char* key : {"truncate", "shift"}) body[key].boolean_or(false);
  return params;
}

void add_system(const Body& body, ChatBuilder& chat) {
  if (const std::string_view system = body["system"].string_or_empty(); !system.empty())
    chat.add_message("system", {text_part(system)});
}

Value finish_chat(const Body& body, ChatBuilder& chat) {
  // Open WebUI sends its level among the options.
  const Field think = body["think"].is_absent() ? body["options"].find("reasoning_effort") : body["think"];
  if (think.value().is_string()) chat.set("reasoning_effort", think.value());
  if (!think.is_absent()) {
    const bool thinks = think.value().is_string() || think.boolean();
    chat.set("thinking", object_value({{"type", text_value(thinks ? "enabled" : "disabled")}}));
  }
  chat.set("response_format", read_format(body["format"]));
  return chat.finish();
}

// Matches tool results to their calls. Most clients give no ids, and name at most the tool.
class OpenCalls {
 public:
  // Returns the call's id, which depends only on the messages so far.
  std::string add(const Field& call) {
    const std::string_view given = call["id"].string_or_empty();
    open_.push_back({given.empty() ? fmt::format("call_{}", count_) : std::string(given),
                     std::string(call["function"]["name"].string())});
    ++count_;
    return open_.back().id;
  }

  // Returns the id of the call that a result answers, or an empty one.
  std::string answer(const Field& result) {
    auto found = std::ranges::find(open_, result["tool_call_id"].string_or_empty(), &Call::id);
    if (found == open_.end())
      found = std::ranges::find(open_, result["tool_name"].string_or_empty(), &Call::name);
    if (found == open_.end()) found = open_.begin();
    if (found == open_.end()) return "";
    std::string id = std::move(found->id);
    open_.erase(found);
    return id;
  }

  void forget() { open_.clear(); }

 private:
  struct Call {
    std::string id;
    std::string name;
  };

  std::vector<Call> open_;
  std::size_t count_ = 0;
};

void read_assistant(const Field& message, OpenCalls& calls, ChatBuilder& chat) {
  if (message["images"].value().is_truthy()) message["images"].refuse("is not supported in a reply");
  calls.forget();
  chat.add_reasoning(message["thinking"].string_or_empty());
  chat.add_reply(message["content"].string_or_empty());
  for (const Field& call : message["tool_calls"].items()) {
    const Field arguments = call["function"]["arguments"];
    chat.add_call(calls.add(call), call["function"]["name"].string(),
                  arguments.is_absent() ? object_value({}) : Value::mapping(arguments.object()));
  }
}

}  // namespace

GenerationParams read_ollama_options(const Body& body, const ServedModel& model) {
  const Field given = body["options"];
  jinja::Mapping settings = given.is_absent() ? jinja::Mapping() : given.object();
  // -2 fills the context, as no limit does here, and 0 is no limit in Ollama.
  if (const Field limit = given.find("num_predict"); !limit.is_absent() && limit.whole_number(-2) <= 0)
    settings.set("num_predict", Value::none());
  const Body options = body.nested({Value::mapping(std::move(settings)), "options"});
  GenerationParams params = read_settings(options, "num_predict", model);
  // These say how to load a model, which only the server's own settings do here.
  options.first_of({"num_ctx", "num_keep", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap",
                    "use_mlock", "low_vram", "numa", "f16_kv", "draft_num_predict"});
  options["reasoning_effort"];  // which a chat reads
  options.check_unread();
  return params;
}

ParsedRequest read_ollama_chat(const Body& body, const ServedModel& model) {
  GenerationParams params = read_common(body, model);
  ChatBuilder chat(body);
  for (const Field& tool : body["tools"].items()) {
    const Field function = tool["function"];
    chat.add_tool(
        ChatBuilder::function_tool(function["name"].string(), function, function["parameters"].value()),
        false);
  }
  add_system(body, chat);
  OpenCalls calls;
  for (const Field& message : body["messages"].items()) {
    const std::string role = ascii_lower(message["role"].string());
    if (role == "assistant") {
      read_assistant(message, calls, chat);
    } else if (role == "tool") {
      chat.add_result(calls.answer(message), parts_of(message["content"], message["images"]));
    } else if (role == "user" || role == "system") {
      chat.add_message(role, parts_of(message["content"], message["images"]));
    } else {
      message["role"].refuse("must be system, user, assistant or tool");
    }
  }
  params.chat = finish_chat(body, chat);
  return {std::move(params), make_ollama_writer(model, true)};
}

ParsedRequest read_ollama_generate(const Body& body, const ServedModel& model) {
  GenerationParams params = read_common(body, model);
  const std::string_view suffix = body["suffix"].string_or_empty();
  const Field prompt = body["prompt"];
  // Editors turn the template off with one that is only the prompt.
  const std::string_view own_template = body["template"].string_or_empty();
  const bool is_bare = own_template == "{{ .Prompt }}" || own_template == "{{.Prompt}}";
  if (!own_template.empty() && !is_bare)
    body["template"].refuse("is not supported; set 'raw', or see --chat-template");
  if (!body["raw"].boolean_or(false) && !is_bare && suffix.empty() && model.text.has_chat_template()) {
    ChatBuilder chat(body);
    add_system(body, chat);
    chat.add_message("user", parts_of(prompt, body["images"]));
    params.chat = finish_chat(body, chat);
    return {std::move(params), make_ollama_writer(model, false)};
  }
  if (body["think"].value().is_truthy()) body["think"].refuse("needs the chat template");
  params.answer = read_answer_rule({object_value({{"response_format", read_format(body["format"])}}), ""});
  if (suffix.empty()) {
    params.prompts.emplace_back(text_value(prompt.string()));
  } else {
    params.infill = {std::string(prompt.string_or_empty()), std::string(suffix)};
  }
  return {std::move(params), make_ollama_writer(model, false)};
}

bool only_loads(const Field& body) {
  return std::ranges::none_of(std::array{"messages", "prompt", "suffix", "images"},
                              [&](const char* key) { return body[key].value().is_truthy(); });
}

std::optional<double> parse_keep_alive(const std::string& text) {
  constexpr std::array<std::pair<std::string_view, double>, 6> kUnits = {
      {{"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}}};
  double seconds = 0;
  for (const char* rest = text.c_str(); *rest != '\0';) {
    char* end = nullptr;
    const double count = std::strtod(rest, &end);
    const auto unit = std::ranges::find_if(
        kUnits, [&](const auto& each) { return std::string_view(end).starts_with(each.first); });
    const bool is_bare_number = rest == text.c_str() && *end == '\0';
    if (end == rest || std::isnan(count) || (unit == kUnits.end() && !is_bare_number)) return std::nullopt;
    if (count < 0) return HUGE_VAL;
    if (is_bare_number) return count;
    seconds += count * unit->second;
    rest = end + unit->first.size();
  }
  return text.empty() ? std::nullopt : std::optional(seconds);
}

std::optional<double> read_keep_alive(const Field& duration) {
  if (duration.is_absent()) return std::nullopt;
  const std::string text =
      duration.value().is_string() ? std::string(duration.string()) : compact_json(duration.value());
  const std::optional<double> seconds = parse_keep_alive(text);
  if (!seconds && !text.empty()) duration.refuse("must be seconds, or a duration such as \"5m\"");
  return seconds;
}

}  // namespace sluice::session
