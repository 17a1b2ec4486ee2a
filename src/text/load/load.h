#pragma once

#include "checkpoint/config.h"
#include "text/bpe/spec.h"

namespace sluice {

enum GgufTokenType : std::int64_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

Config read_tokenizer_config(const Path& folder);
// From whichever of the next two files the folder has.
TokenizerSpec load_folder_tokenizer(const Path& folder, const Config& config);

// `config` is the folder's tokenizer_config.json, which names control tokens.
TokenizerSpec load_tiktoken(const Path& path, const Config& config);
TokenizerSpec load_tokenizer_json(const Path& path, const Config& config);
TokenizerSpec load_gguf_tokenizer(const Config& metadata);

// Sets the rules of splitting that a GGUF calls `pre`. False if the name is unknown.
bool apply_named_rules(std::string_view pre, TokenizerSpec& spec);
// The patterns of all those rules, which are known to take linear time.
std::vector<std::string> named_patterns();

}  // namespace sluice
