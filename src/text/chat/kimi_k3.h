#pragma once

#include "text/chat/conversation.h"
#include "text/tokenizer.h"

// Kimi K3's chat format, XTML. It has no template: each piece of text is tokenized on its own, and a
// flat string could not carry those boundaries.
namespace sluice::kimi_k3 {

std::string escaped_attribute(std::string_view value);

bool has_chat_markers(const Tokenizer& tokenizer);

Prompt encode(const Conversation& conversation, const Tokenizer& tokenizer);

}  // namespace sluice::kimi_k3
