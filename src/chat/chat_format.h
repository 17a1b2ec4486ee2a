#pragma once

#include "chat/conversation.h"
#include "chat/markers.h"
#include "chat/rank_template.h"
#include "jinja/template.h"
#include "tokenizer/load/template_source.h"
#include "tokenizer/tokenizer.h"

namespace sluice {

// Renders a conversation with a Jinja chat template, after adapting it to what that template expects.
class ChatFormat {
 public:
  // Throws if the template is malformed.
  ChatFormat(const TemplateSource& source, NamedTokens named_tokens, const Tokenizer& tokenizer);

  CallSyntax call_syntax() const { return call_syntax_; }
  markers::Reasoning reasoning_tags() const {
    return reasoning_tags_ != nullptr ? *reasoning_tags_ : markers::kReasoningTags[0];
  }
  Prompt encode(Conversation conversation, const Tokenizer& tokenizer) const;
  bool reasons() const { return reasoning_tags_ != nullptr; }
  // Whether the template is a reranker's, with the roles "query" and "document".
  bool ranks() const { return knows_document_role_; }
  TracedText render_pair(const RankedPair& pair) const;

 private:
  void adapt(Conversation& conversation) const;
  void refuse_dropped_roles(const Conversation& conversation) const;
  void pass_effort(Conversation& conversation) const;
  TracedText render_unchanged(Conversation conversation, std::size_t steps) const;
  // Renders a sample conversation. Returns an empty string if the template rejects it.
  std::string try_render(Conversation sample) const;
  // Renders a sample conversation with one tool call. Returns an empty string if the template rejects it.
  std::string render_sample_call(const jinja::Value& arguments) const;
  // The prompt for a conversation with one tool, in which a template shows the model how to call it.
  std::string render_sample_tool() const;
  bool takes_arguments_as_text() const;
  bool keeps_system_message() const;
  bool keeps_late_system_messages() const;
  bool insists_on_user_message() const;
  bool accepts_effort(std::string_view level) const;
  std::vector<std::string_view> find_efforts(std::string_view source) const;

  jinja::Template template_;
  NamedTokens named_tokens_;
  bool is_kimi_linear_;
  bool knows_developer_role_;
  bool knows_document_role_;
  const markers::Reasoning* reasoning_tags_ = nullptr;  // null if the model does not reason
  bool has_reasoning_switch_;
  bool knows_tools_;
  // The default is Hermes, which Sluice explains to a model whose template does not support tools.
  CallSyntax call_syntax_ = CallSyntax::kHermes;
  bool parses_arguments_ = false;
  bool knows_system_role_ = true;
  bool folds_system_messages_ = false;
  bool needs_user_message_ = false;
  std::vector<std::string_view> efforts_;  // the `reasoning_effort` values that the template accepts
  // The `reasoning_effort` that stands for thinking off, if the template has levels but no switch.
  std::string_view least_effort_;
};

}  // namespace sluice
