#include "chat/text_model.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "chat/chat_format.h"
#include "chat/kimi_k3.h"
#include "chat/kimi_linear.h"
#include "tokenizer/kimi.h"
#include "tokenizer/load/load.h"
#include "tokenizer/load/settings.h"

namespace sluice {
namespace {

// Special tokens that always end a reply. Configs often list only the end-of-document token, and a GGUF has
// room for only one EOS.
constexpr std::array kStopNames = {"<|im_end|>", "<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",
                                   "<|eom_id|>", "<end_of_turn>", "<|content_model_end_sampling|>",
                                   // These start another role's message. GLM has no other end of a turn.
                                   "<|user|>", "<|observation|>", "<|message_user|>", "<|message_tool|>",
                                   "<|message_system|>"};

std::optional<Token> find_named(const Tokenizer& tokenizer, const TextSettings& settings, const char* key) {
  const auto found = settings.named_tokens.find(key);
  return found == settings.named_tokens.end() ? std::nullopt : tokenizer.find_special(found->second);
}

std::vector<Token> gather_stop_tokens(const Tokenizer& tokenizer, const TextSettings& settings) {
  std::vector<Token> tokens;
  for (const std::int64_t id : settings.stop_ids) {
    // Some files write -1, signed or not, for "none".
    if (id >= 0 && id < Vocabulary::kMaxTokens) tokens.push_back(static_cast<Token>(id));
  }
  if (const auto token = find_named(tokenizer, settings, "eos_token")) tokens.push_back(*token);
  for (const char* name : kStopNames) {
    if (const auto token = tokenizer.find_special(name)) tokens.push_back(*token);
  }
  for (const Token token : kimi::stop_tokens(tokenizer)) tokens.push_back(token);
  std::sort(tokens.begin(), tokens.end());
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
  return tokens;
}

std::optional<TemplateSource> own_template(const Tokenizer& tokenizer, const TextSettings& settings) {
  if (auto source = settings.find_template()) return source;
  if (!kimi_linear::has_chat_markers(tokenizer)) return std::nullopt;
  return TemplateSource{std::string(kimi_linear::builtin_template()), "the built-in Kimi Linear template"};
}

}  // namespace

TextModel TextModel::from_folder(const Path& folder, const std::optional<Path>& chat_template) {
  const Config config = read_tokenizer_config(folder);
  return {load_folder_tokenizer(folder, config), read_folder_settings(folder, config), chat_template};
}

TextModel TextModel::from_gguf(const Config& metadata, const std::optional<Path>& chat_template) {
  TokenizerSpec spec = load_gguf_tokenizer(metadata);
  const TextSettings settings = read_gguf_settings(metadata, spec.vocabulary);
  return {std::move(spec), settings, chat_template};
}

TextModel::TextModel(TokenizerSpec spec, const TextSettings& settings,
                     const std::optional<Path>& chat_template)
    : leading_token_(spec.leading_token),
      trailing_token_(spec.trailing_token),
      rerank_template_(chat_template ? "" : settings.rerank_template),
      tokenizer_(std::move(spec)),
      stop_tokens_(gather_stop_tokens(tokenizer_, settings)),
      is_template_chosen_(chat_template.has_value()) {
  if (!leading_token_ && settings.add_bos_token)
    leading_token_ = find_named(tokenizer_, settings, "bos_token");

  // Some uploads of K3 carry a template, which can only approximate its format.
  has_chat_template_ = writes_xtml_ = !chat_template && kimi_k3::has_chat_markers(tokenizer_);
  if (writes_xtml_) return;

  std::optional<TemplateSource> source;
  if (chat_template) source = {read_text_file(*chat_template), chat_template->filename()};
  try {
    if (!source) source = own_template(tokenizer_, settings);
    has_chat_template_ = source.has_value();
    if (source) {
      chat_format_ = std::make_shared<const ChatFormat>(*source, settings.named_tokens, tokenizer_);
    } else {
      chat_error_ = fmt::format("{}: has no chat template; give one with --chat-template", settings.source);
    }
  } catch (const Error& error) {
    has_chat_template_ = true;
    chat_error_ = error.what();
  }
}

TextModel TextModel::with_limits(EncodeLimits limits) const {
  TextModel limited = *this;
  limited.tokenizer_ = tokenizer_.with_limits(std::move(limits));
  return limited;
}

TextModel TextModel::with_trailing_token(std::string_view spelling) const {
  TextModel ended = *this;
  if (!trailing_token_) ended.trailing_token_ = tokenizer_.find_special(spelling);
  return ended;
}

markers::Reasoning TextModel::reasoning_tags() const {
  return chat_format_ ? chat_format_->reasoning_tags() : markers::kReasoningTags[0];
}

bool TextModel::reasons() const { return writes_xtml_ || (chat_format_ && chat_format_->reasons()); }

CallSyntax TextModel::call_syntax() const {
  if (writes_xtml_) return CallSyntax::kKimiElements;
  return chat_format_ ? chat_format_->call_syntax() : CallSyntax::kUnknown;
}

Prompt TextModel::chat_prompt(Conversation conversation) const {
  if (!writes_xtml_ && !chat_format_) throw Error(chat_error_);
  Prompt prompt = writes_xtml_ ? kimi_k3::encode(conversation, tokenizer_)
                               : chat_format_->encode(std::move(conversation), tokenizer_);
  expand_images(prompt, tokenizer_);
  return prompt;
}

std::vector<Token> TextModel::raw_prompt(std::string_view text) const {
  std::vector<Token> ids = tokenizer_.encode(text, SpecialStrings::kRecognized);
  if (leading_token_ && (ids.empty() || ids.front() != *leading_token_))
    ids.insert(ids.begin(), *leading_token_);
  return ids;
}

std::vector<Token> TextModel::embedding_prompt(std::string_view text, std::size_t most) const {
  std::vector<Token> ids = tokenizer_.encode(text, SpecialStrings::kRecognized);
  if (leading_token_) ids.insert(ids.begin(), *leading_token_);
  ids.resize(std::min(ids.size(), most - (trailing_token_ ? 1 : 0)));
  if (trailing_token_) ids.push_back(*trailing_token_);
  return ids;
}

std::vector<Token> TextModel::embedding_message(std::string_view system, std::string_view text) const {
  Conversation conversation;
  conversation.add_generation_prompt = false;
  if (!system.empty()) append_message(conversation, "system", system);
  append_message(conversation, "user", text);
  return tokenizer_.encode(chat_prompt(std::move(conversation)).text, SpecialStrings::kRecognized);
}

TracedText TextModel::rank_text(const RankedPair& pair) const {
  if (!rerank_template_.empty()) return fill_rank_template(rerank_template_, pair);
  if (chat_format_ && chat_format_->ranks()) return chat_format_->render_pair(pair);
  if (has_chat_template_ && !chat_error_.empty()) fail("the model's chat template is faulty");
  if (is_template_chosen_ || !tokenizer_.find_special("<|im_start|>"))
    fail("the model has no template with the roles 'query' and 'document'; see --chat-template");
  return fill_rank_template(qwen3_rank_template(), pair);
}

}  // namespace sluice
