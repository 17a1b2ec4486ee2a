#pragma once

#include "text/traced_text.h"

namespace sluice {

// What a reranker judges.
struct RankedPair {
  std::string_view query;
  std::string_view document;
  std::string_view instruction = {};  // empty for the template's own
};

// The prompt that Qwen3-Reranker was trained with, in the form that GGUF files have.
std::string_view qwen3_rank_template();

// Fills in the template's {query} and {document}. An instruction replaces Qwen3-Reranker's own, and is
// refused for a template without that.
TracedText fill_rank_template(std::string_view source, const RankedPair& pair);

}  // namespace sluice
