#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "tokenizer/bpe/vocabulary.h"
#include "tokenizer/load/template_source.h"

namespace sluice {

// A checkpoint's text settings, apart from the tokenizer itself.
struct TextSettings {
  std::string source;  // the folder or GGUF, for messages
  NamedTokens named_tokens;
  bool add_bos_token = false;
  std::vector<std::int64_t> stop_ids;
  // Reads the chat template, or returns nullopt if there is none. Reading is deferred so that an unreadable
  // template breaks only chat.
  std::function<std::optional<TemplateSource>()> find_template;
  std::string rerank_template;  // a GGUF's, with {query} and {document}
};

// `config` is the folder's tokenizer_config.json.
TextSettings read_folder_settings(const Path& folder, const Config& config);
TextSettings read_gguf_settings(const Config& metadata, const Vocabulary& vocabulary);

}  // namespace sluice
