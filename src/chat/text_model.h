#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "chat/conversation.h"
#include "chat/markers.h"
#include "chat/message.h"
#include "chat/rank_template.h"
#include "checkpoint/config.h"
#include "tokenizer/tokenizer.h"

namespace sluice {

class ChatFormat;
struct TextSettings;

// A checkpoint's text side: tokenizer, chat format and stop tokens. Immutable and cheap to copy.
// In both factories `chat_template` names a Jinja file that replaces the checkpoint's own.
class TextModel {
 public:
  // Needs only the tokenizer's files; reads config.json and generation_config.json if present.
  static TextModel from_folder(const Path& folder, const std::optional<Path>& chat_template);
  // `metadata` holds the GGUF's keys flat, such as "tokenizer.ggml.tokens".
  static TextModel from_gguf(const Config& metadata, const std::optional<Path>& chat_template);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  TextModel with_limits(EncodeLimits limits) const;
  // Returns a copy whose embedding_prompt() ends with this special token, unless it ends with one already.
  TextModel with_trailing_token(std::string_view spelling) const;

  // Whether there is a chat template. A broken one counts, so that chat_prompt() can report what is wrong.
  bool has_chat_template() const { return has_chat_template_; }
  // The reason why chat_prompt() rejects every conversation, or an empty string if chat works.
  const std::string& chat_error() const { return chat_error_; }

  CallSyntax call_syntax() const;
  markers::Reasoning reasoning_tags() const;
  bool reasons() const;

  // Renders and tokenizes a conversation. Special tokens spelled in its messages stay plain text.
  Prompt chat_prompt(Conversation conversation) const;

  // Finds the prefix caching boundaries in `ids`, which must come from chat_prompt(). A boundary that cannot
  // be found with this template is 0.
  Boundaries boundaries(Conversation conversation, std::span<const Token> ids) const;

  // Returns the ids and images that the next turn's prompt will start with, up to the end of the reply that
  // `conversation` ends with. A template may render a reply differently once it is history. The result is
  // empty if the template rejects the conversation.
  Prompt next_turn_start(Conversation conversation) const;

  // Tokenizes a prompt, recognizing special tokens, and starts it with one BOS if the model expects it.
  std::vector<Token> raw_prompt(std::string_view text) const;

  // Tokenizes a text, recognizing special tokens, between the tokens that the tokenizer puts around it. Only
  // its first tokens are kept, if there would be more than `most` in all.
  std::vector<Token> embedding_prompt(std::string_view text, std::size_t most = SIZE_MAX) const;
  // Tokenizes a text as a user's message that awaits no reply, recognizing special tokens in it.
  std::vector<Token> embedding_message(std::string_view system, std::string_view text) const;
  // Renders a reranker's prompt with the model's template for that, or else with Qwen3-Reranker's.
  TracedText rank_text(const RankedPair& pair) const;

  // The ids that end a reply, in ascending order.
  const std::vector<Token>& stop_tokens() const { return stop_tokens_; }

 private:
  TextModel(TokenizerSpec spec, const TextSettings& settings, const std::optional<Path>& chat_template);
  // Returns an empty prompt if the template rejects the conversation.
  Prompt try_encode(Conversation conversation) const;

  std::optional<Token> leading_token_;
  std::optional<Token> trailing_token_;
  std::string rerank_template_;
  Tokenizer tokenizer_;
  std::vector<Token> stop_tokens_;
  bool has_chat_template_ = false;
  bool is_template_chosen_ = false;  // whether the user gave it
  bool writes_xtml_ = false;         // whether Kimi K3's format is used instead of a template
  std::shared_ptr<const ChatFormat> chat_format_;
  std::string chat_error_;  // why `chat_format_` is null
};

}  // namespace sluice
