#pragma once

#include "checkpoint/gguf_writer.h"

namespace sluice {

// Converts the tokenizer, special tokens and chat template of a model folder to GGUF keys. The token list is
// padded to the model's `vocabulary` size. Throws if GGUF has no name for the tokenizer. Only a model
// that `embeds` keeps the token that ends its texts, which is `last_token` if the tokenizer adds none.
GgufKeys export_tokenizer(const Path& folder, std::size_t vocabulary, bool embeds = false,
                          std::string_view last_token = {});

}  // namespace sluice
