#include "chat/chat_format.h"

#include "base/error.h"
#include "base/unicode.h"
#include "chat/effort.h"
#include "chat/kimi_linear.h"
#include "chat/stand_ins.h"

namespace sluice {
namespace {

using jinja::List;
using jinja::Mapping;
using jinja::template_text;
using jinja::Value;

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

Value with_entry(const Value& mapping, std::string_view key, Value value) {
  Mapping changed = mapping.as_mapping();
  changed.set(key, std::move(value));
  return Value::mapping(std::move(changed));
}

void parse_call_arguments(Mapping& message) {
  const Value* given = message.find("tool_calls");
  if (given == nullptr) return;
  List calls = given->as_list();
  for (Value& call : calls) {
    const Value function = call.member("function");
    if (const Value arguments = function.member("arguments"); arguments.is_string())
      call = with_entry(call, "function",
                        with_entry(function, "arguments", parse_arguments(arguments.as_string())));
  }
  message.set("tool_calls", Value::list(std::move(calls)));
}

bool mentions(std::string_view source, std::string_view word) {
  return contains(source, fmt::format("'{}'", word)) || contains(source, fmt::format("\"{}\"", word));
}

// How a tool call starts in each format, without whitespace or escapes. The tag alone is not enough, since
// model families put different things inside <tool_call>.
constexpr auto kCallFormats = std::to_array<std::pair<std::string_view, CallSyntax>>({
    {"<|tool_calls_section_begin|>", CallSyntax::kKimiSections},
    {"<tool_call><function=", CallSyntax::kFunctionTags},
    {R"(<tool_call>{"name":)", CallSyntax::kHermes},
    {R"(<tool_call>{"arguments":)", CallSyntax::kHermes},
    {"<tool_call>sample<arg_key>sample_key</arg_key><arg_value>", CallSyntax::kKeyValueTags},
    {"<|message_model|>sample<|content_invoke_tool_json|>", CallSyntax::kChannels},
});

// Detects the tool call format. `evidence` is a template's source, and what it writes for a sample tool and
// for a sample call.
CallSyntax find_call_syntax(std::string_view evidence) {
  std::string sample;
  for (std::size_t i = 0; i < evidence.size(); ++i) {
    if (evidence.substr(i, 2) == "\\n") {
      ++i;
    } else if (std::string_view(" \t\n\\").find(evidence[i]) == std::string_view::npos) {
      sample += evidence[i];
    }
  }
  for (const auto& [start, syntax] : kCallFormats) {
    if (contains(sample, start)) return syntax;
  }
  return CallSyntax::kUnknown;
}

// Returns the reasoning tags that a template's source has, or null.
const markers::Reasoning* find_reasoning_tags(std::string_view source, CallSyntax syntax) {
  if (syntax == CallSyntax::kChannels) return &markers::kChannelReasoning;
  if (syntax == CallSyntax::kKeyValueTags && contains(source, markers::kGlmReasoning.end))
    return &markers::kGlmReasoning;
  for (const markers::Reasoning& tags : markers::kReasoningTags) {
    if (contains(source, tags.start) || contains(source, tags.end)) return &tags;
  }
  return nullptr;
}

bool ends_with_marker(const TracedText& text, std::string_view marker) {
  const std::string_view trimmed = trim_end(text.str(), is_python_space);
  return trimmed.ends_with(marker) && text.origin(trimmed.size() - 1) == Origin::kTemplate;
}

// The start of the reply that the request supplies (an assistant prefill).
struct ReplyPrefix {
  std::string reasoning;
  bool has_reasoning = false;
  bool is_reasoning_open = false;
  std::string answer;

  bool is_empty() const { return !has_reasoning && answer.empty(); }
};

// Splits an assistant prefill into reasoning and answer. Clients may also put the reasoning into the text,
// between `tags`, which is null for a model that does not reason.
ReplyPrefix split_reply_prefix(Conversation& conversation, const markers::Reasoning* tags) {
  const bool may_reason = tags != nullptr;
  ReplyPrefix begun{.reasoning = std::move(conversation.reasoning_prefix),
                    .answer = std::move(conversation.answer_prefix)};
  begun.has_reasoning = may_reason && !begun.reasoning.empty();
  begun.is_reasoning_open = begun.has_reasoning && begun.answer.empty();
  const std::string_view text = trim_start(begun.answer, is_python_space);
  if (!may_reason || begun.has_reasoning || !text.starts_with(tags->start)) return begun;
  const std::string_view rest = trim_start(text.substr(tags->start.size()), is_python_space);
  const std::size_t end = rest.find(tags->end);
  if (end == std::string_view::npos) return {std::string(rest), true, true, ""};
  return {std::string(trim_end(rest.substr(0, end), is_python_space)), true, false,
          std::string(trim_start(rest.substr(end + tags->end.size()), is_python_space))};
}

// Appends a prefill to the prompt, and returns where that leaves the model. `is_open` says whether the prompt
// ends in reasoning.
ReplyStart append_reply_prefix(TracedText& text, const ReplyPrefix& begun, const markers::Reasoning& tags,
                               bool is_open) {
  if (is_open || begun.has_reasoning) {
    if (!is_open) text.append(tags.opening(), Origin::kTemplate);
    text.append(begun.reasoning, Origin::kRequest);
    if (!begun.is_reasoning_open) text.append(tags.closing(), Origin::kTemplate);
  }
  text.append(begun.answer, Origin::kRequest);
  return begun.is_reasoning_open ? ReplyStart::kReasoning : ReplyStart::kAnswer;
}

// Appends the header of the message that a prefill starts, in Inkling's format. Only some of its templates
// write one as the generation prompt.
void append_message_header(TracedText& text, const ReplyPrefix& begun) {
  if (!ends_with_marker(text, markers::kMessage)) text.append(markers::kMessage, Origin::kTemplate);
  if (!begun.has_reasoning) text.append(markers::kTextChannel, Origin::kTemplate);
}

// A template keeps the order of the messages.
std::vector<PromptImage> images_in(const Conversation& conversation) {
  std::vector<PromptImage> images;
  for (const Value& content : conversation.given_contents) {
    if (!content.is_list()) continue;
    for (const Value& part : content.as_list()) {
      if (is_image(part)) images.push_back({0, conversation.images[image_index(part)]});
    }
  }
  return images;
}

bool turns_thinking_off(const Conversation& conversation) {
  const Value* asked = conversation.template_arguments.find("enable_thinking");
  return asked != nullptr && !asked->is_truthy();
}

}  // namespace

ChatFormat::ChatFormat(const TemplateSource& source, NamedTokens named_tokens, const Tokenizer& tokenizer)
    : template_(source.text, source.name),
      named_tokens_(std::move(named_tokens)),
      is_kimi_linear_(kimi_linear::has_chat_markers(tokenizer)),
      knows_developer_role_(mentions(source.text, "developer")),
      knows_document_role_(mentions(source.text, "document")),
      has_reasoning_switch_(contains(source.text, "enable_thinking")),
      knows_tools_(contains(source.text, "tools") || contains(source.text, "tool_calls")) {
  for (const auto& [name, spelling] : named_tokens_)
    require_utf8(spelling, fmt::format("the tokenizer's {}", name));
  parses_arguments_ = !takes_arguments_as_text();
  if (knows_tools_) {
    constexpr std::string_view kArguments = R"({"sample_key": 1})";
    call_syntax_ = find_call_syntax(
        source.text + render_sample_tool() +
        render_sample_call(parses_arguments_ ? parse_arguments(kArguments) : template_text(kArguments)));
  }
  reasoning_tags_ = find_reasoning_tags(source.text, call_syntax_);
  knows_system_role_ = keeps_system_message();
  folds_system_messages_ = !keeps_late_system_messages();
  needs_user_message_ = insists_on_user_message();
  efforts_ = find_efforts(source.text);
  if (!has_reasoning_switch_ && !efforts_.empty())
    least_effort_ = mentions(source.text, "none") && accepts_effort("none") ? "none" : efforts_.front();
}

Prompt ChatFormat::encode(Conversation conversation, const Tokenizer& tokenizer) const {
  const ReplyPrefix begun = split_reply_prefix(conversation, reasoning_tags_);
  if (begun.has_reasoning) conversation.template_arguments.set("enable_thinking", Value::boolean(true));
  std::vector<PromptImage> images = images_in(conversation);
  adapt(conversation);
  refuse_dropped_roles(conversation);
  const bool is_off = turns_thinking_off(conversation) && (has_reasoning_switch_ || !least_effort_.empty());
  TracedText text = render_unchanged(std::move(conversation), jinja::Budget::kMaxSteps);
  const markers::Reasoning tags = reasoning_tags();
  const bool is_open = ends_with_marker(text, tags.start);
  ReplyStart start = ReplyStart::kAnswer;
  // A template without a switch may open the reasoning even at its least effort. An empty prefill closes it.
  if (!begun.is_empty() || (is_open && is_off && !has_reasoning_switch_)) {
    if (call_syntax_ == CallSyntax::kChannels && !is_open) append_message_header(text, begun);
    start = append_reply_prefix(text, begun, tags, is_open);
  } else if (is_open) {
    start = ReplyStart::kReasoning;
  } else if (call_syntax_ == CallSyntax::kChannels) {
    start = is_off ? ReplyStart::kBeforeAnswer : ReplyStart::kEither;
  } else if (reasoning_tags_ != nullptr && !(is_off && has_reasoning_switch_) &&
             !ends_with_marker(text, tags.end)) {
    start = ReplyStart::kEither;
  }
  return {text.str(), tokenizer.encode(text), start, 0, std::move(images)};
}

void ChatFormat::adapt(Conversation& conversation) const {
  hoist_tools(conversation);
  if (!knows_tools_) spell_out_tools(conversation);
  if (is_kimi_linear_) kimi_linear::adapt(conversation);
  if (call_syntax_ == CallSyntax::kChannels) name_tool_results(conversation.messages);
  if (folds_system_messages_) fold_late_system_messages(conversation.messages);
  if (!knows_system_role_) fold_leading_system_message(conversation.messages);
  if (needs_user_message_) ensure_user_message(conversation.messages);
  for (Mapping& message : conversation.messages) {
    if (!knows_developer_role_ && is_system(message)) message.set("role", template_text("system"));
    if (parses_arguments_) parse_call_arguments(message);
  }
  pass_effort(conversation);
}

// Throws if the template would drop a message. Many templates have a branch for each role that they know, and
// silently skip other messages. So the first message of each unknown role gets a marker, which must appear in
// the template's output.
void ChatFormat::refuse_dropped_roles(const Conversation& conversation) const {
  constexpr std::size_t kMaxUnknownRoles = 256;
  std::map<std::string_view, std::size_t> first_of_role;
  for (std::size_t index = 0; index < conversation.messages.size(); ++index) {
    const Mapping& message = conversation.messages[index];
    const std::string_view role = message.find("role")->as_string();
    const bool is_known =
        role == "user" || role == "assistant" || is_system(message) || (role == "tool" && knows_tools_);
    if (!is_known && message.find("content")->is_truthy()) first_of_role.emplace(role, index);
  }
  if (first_of_role.empty()) return;
  if (first_of_role.size() > kMaxUnknownRoles)
    fail("'messages' have more than {} roles that are not standard", kMaxUnknownRoles);
  const auto mark = [](std::size_t index) { return fmt::format("sample_message_{}_", index); };
  Conversation marked = conversation;
  for (const auto& [role, index] : first_of_role)
    marked.messages[index].set("content", text_value(mark(index)));
  const TracedText text = render_unchanged(std::move(marked), jinja::Budget::kMaxSteps);
  for (const auto& [role, index] : first_of_role) {
    if (!contains(text.str(), mark(index)))
      fail("'messages' has the role '{}', which this model's chat template would leave out", role);
  }
}

// Passes the reasoning settings to the template. Template arguments that the request sets take precedence.
void ChatFormat::pass_effort(Conversation& conversation) const {
  const Field options(Value::mapping(conversation.options), "");
  const auto offer = [&](std::string_view key, Value value) {
    if (conversation.template_arguments.find(key) == nullptr)
      conversation.template_arguments.set(key, std::move(value));
  };
  const Field own = options["thinking"].find("effort");
  const Field effort = own.is_absent() ? options["reasoning_effort"] : own;
  const std::string type(options["thinking"].find("type").string_or_empty());
  const bool thinks = type != "disabled" && effort.string_or_empty() != "none";
  if (!type.empty() || !effort.is_absent()) offer("enable_thinking", Value::boolean(thinks));
  std::string_view level;
  if (thinks && !effort.is_absent() && !efforts_.empty()) level = nearest_effort(effort, efforts_);
  if (turns_thinking_off(conversation) && !least_effort_.empty()) level = least_effort_;
  if (!level.empty()) offer("reasoning_effort", template_text(level));
}

TracedText ChatFormat::render_unchanged(Conversation conversation, std::size_t steps) const {
  Mapping variables = std::move(conversation.template_arguments);
  if (variables.find("documents") == nullptr) variables.set("documents", Value::none());
  for (const auto& [name, spelling] : named_tokens_) variables.set(name, template_text(spelling));
  List messages;
  for (Mapping& message : conversation.messages) messages.push_back(Value::mapping(std::move(message)));
  variables.set("messages", Value::list(std::move(messages)));
  variables.set("tools",
                conversation.tools.empty() ? Value::none() : Value::list(std::move(conversation.tools)));
  variables.set("add_generation_prompt", Value::boolean(conversation.add_generation_prompt));
  return template_.render(variables, steps);
}

TracedText ChatFormat::render_pair(const RankedPair& pair) const {
  Conversation conversation;
  if (!pair.instruction.empty()) append_message(conversation, "system", pair.instruction);
  append_message(conversation, "query", pair.query);
  append_message(conversation, "document", pair.document);
  return render_unchanged(std::move(conversation), jinja::Budget::kMaxSteps);
}

std::string ChatFormat::try_render(Conversation sample) const {
  constexpr std::size_t kSampleSteps = 200'000;  // so that no template can hold up loading
  try {
    return render_unchanged(std::move(sample), kSampleSteps).str();
  } catch (const Error&) {
    return "";
  }
}

std::string ChatFormat::render_sample_call(const Value& arguments) const {
  // Mistral's templates insist on an id of nine characters.
  const Value call = call_value("123456789", "sample", arguments);
  Conversation sample;
  sample.messages = {mapping_of({{"role", template_text("user")}, {"content", template_text("Go.")}}),
                     mapping_of({{"role", template_text("assistant")},
                                 {"content", template_text("")},
                                 {"tool_calls", Value::list({call})}})};
  return try_render(std::move(sample));
}

std::string ChatFormat::render_sample_tool() const {
  Conversation sample;
  append_message(sample, "user", "Go.");
  sample.tools = {
      parse_value(R"({"type": "function", "function": {"name": "sample", "description": "A sample.",
      "parameters": {"type": "object", "properties": {}, "required": []}}})",
                  "the sample tool")};
  return try_render(std::move(sample));
}

// Clients send arguments as JSON text. Passing it on unchanged keeps the tokens that the model
// generated, but suits only a template that copies the text and has no other layout for a mapping.
bool ChatFormat::takes_arguments_as_text() const {
  constexpr std::string_view kJson = R"({"sample_key": 1})";
  if (!contains(render_sample_call(template_text(kJson)), kJson)) return false;
  const std::string from_mapping = render_sample_call(parse_arguments(kJson));
  return !contains(from_mapping, "sample_key") || contains(from_mapping, "{\"sample_key\"") ||
         contains(from_mapping, "{'sample_key'");
}

// Checks whether the template renders a system message. A template that cannot render the sample is assumed
// to do so.
bool ChatFormat::keeps_system_message() const {
  Conversation sample;
  append_message(sample, "user", "sample_user");
  if (!contains(try_render(sample), "sample_user")) return true;
  append_message(sample, "system", "sample_system");
  std::swap(sample.messages[0], sample.messages[1]);
  return contains(try_render(std::move(sample)), "sample_system");
}

bool ChatFormat::insists_on_user_message() const {
  Conversation sample;
  append_message(sample, "system", "Be brief.");
  append_message(sample, "assistant", "Yes.");
  return try_render(std::move(sample)).empty();
}

// Checks whether a system message that follows a user message stays in place. Some templates reject it, drop
// it, or move it to the front.
bool ChatFormat::keeps_late_system_messages() const {
  Conversation sample;
  append_message(sample, "user", "sample_early");
  append_message(sample, "system", "sample_late");
  const std::string text = try_render(std::move(sample));
  return contains(text, "sample_late") && text.find("sample_late") > text.find("sample_early");
}

bool ChatFormat::accepts_effort(std::string_view level) const {
  Conversation sample;
  append_message(sample, "user", "Go.");
  sample.template_arguments.set("reasoning_effort", template_text(level));
  return !try_render(std::move(sample)).empty();
}

std::vector<std::string_view> ChatFormat::find_efforts(std::string_view source) const {
  if (!contains(source, "reasoning_effort")) return {};
  const bool names_none =
      std::ranges::none_of(kEfforts, [&](std::string_view level) { return mentions(source, level); });
  std::vector<std::string_view> levels;
  for (const std::string_view level : kEfforts) {
    if ((names_none || mentions(source, level)) && accepts_effort(level)) levels.push_back(level);
  }
  return levels;
}

}  // namespace sluice
