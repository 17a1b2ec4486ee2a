#include "fuzz/formats.h"

#include <nlohmann/json.hpp>

#include "fuzz/targets.h"

namespace sluice::test::fuzz {
namespace {

std::string chat_ml(const std::string& call) {
  return "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.reasoning_content }}"
         "{{ m.content }}{% for c in m.tool_calls %}{% set f = c.function %}<tool_call>" +
         call +
         "</tool_call>{% endfor %}<|im_end|>{% endfor %}<|im_start|>assistant\n"
         "{{ '<think>' if enable_thinking }}";
}

// Without a template, the markers choose a built-in format.
session::ServedModel format_of(std::initializer_list<const char*> markers, const std::string& source = "") {
  Json tokenizer = json_file(data_path("models/kimi/tokenizer.json"));
  Json& added = tokenizer["added_tokens"];
  for (const char* marker : markers) added.push_back({{"id", 256 + added.size()}, {"content", marker}});
  for (const char* marker : {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"})
    added.push_back({{"id", 256 + added.size()}, {"content", marker}});
  Json config = {{"eos_token", "<|im_end|>"}};
  if (!source.empty()) config["chat_template"] = source;
  const TempDir folder;
  folder.write("tokenizer.json", tokenizer.dump());
  folder.write("tokenizer_config.json", config.dump());
  return {"toy", TextModel::from_folder(folder.path(), std::nullopt), {}, {}, 256 + added.size()};
}

}  // namespace

std::span<const session::ServedModel, kWireFormats> wire_formats() {
  static const std::array formats = {
      format_of({"<tool_call>", "</tool_call>"}, chat_ml("{{ f | tojson }}")),
      format_of(
          {"<think>", "</think>"},
          chat_ml("<function={{ f.name }}>{% for k, v in f.arguments | items %}<parameter={{ k }}>{{ v }}{% "
                  "endfor %}")),
      format_of({"<|im_system|>", "<|im_user|>", "<|im_assistant|>", "<|im_middle|>",
                 "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
                 "<|tool_call_argument_begin|>", "<|tool_call_end|>"}),
      format_of({"<|open|>", "<|close|>", "<|sep|>", "<|end_of_msg|>"}),
      format_of({"<think>", "</think>", "<tool_call>", "</tool_call>", "<arg_key>", "</arg_key>",
                 "<arg_value>", "</arg_value>"},
                read_text_file(data_path("text/glm.jinja"))),
      format_of({"<|message_model|>", "<|end_message|>", "<|content_thinking|>", "<|content_text|>",
                 "<|content_invoke_tool_json|>"},
                read_text_file(data_path("text/inkling.jinja")))};
  return formats;
}

}  // namespace sluice::test::fuzz
