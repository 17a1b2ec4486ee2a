// How an embedding model or a reranker turns a text into a vector or a score.
#pragma once

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf_writer.h"

namespace sluice {

struct Pooling {
  // The values are GGUF's.
  enum class Mode { kNone = 0, kMean = 1, kLastToken = 3, kRank = 4 };
  // A reranker's score is the sigmoid of the first of these logits less the second, if there is a second.
  struct Labels {
    std::size_t relevant = 0;
    std::optional<std::size_t> irrelevant = {};
  };

  Mode mode = Mode::kNone;
  std::size_t classifier_rows = 0;    // 0 if a reranker scores with its LM head
  std::optional<Labels> labels = {};  // absent if they are the tokens "yes" and "no"
  // The default prompt of sentence-transformers: it starts an embedder's texts, and instructs a reranker.
  std::string prompt = {};
  bool embeds_messages = false;  // whether an embedder's texts go through its chat template
  std::size_t dimensions = 0;    // the default of an embedding, or 0 for all
  // The token that must end an embedder's texts, even if its tokenizer adds none.
  std::string last_token = {};

  bool embeds() const { return mode == Mode::kMean || mode == Mode::kLastToken; }
  bool ranks() const { return mode == Mode::kRank; }
  bool keeps_lm_head() const { return !embeds() && classifier_rows == 0; }
  // Throws unless the model is one that generates text. A reranker is not, even if it has an LM head.
  void require_lm_head() const;
};

// Reads what the files declare, unless a mode is `chosen`. Some uploads of Qwen3-Embedding and Qwen3-Reranker
// declare nothing, and are known by their names.
Pooling read_pooling(const Checkpoint& checkpoint, std::optional<Pooling::Mode> chosen = {});

// Adds the pooling to a model that was composed from a folder. A reranker must have its labels.
void export_pooling(const Pooling& pooling, GgufContents& contents);

}  // namespace sluice
