#pragma once

#include <mutex>

#include "chat/text_model.h"
#include "engine/sampling.h"
#include "formats/pooling.h"
#include "grammar/constraint.h"
#include "session/request_memory.h"

namespace sluice {
class Serving;
}

namespace sluice::session {

// What is needed of a model to turn requests into prompts, and tokens into replies. This struct is
// thread-safe.
struct ServedModel {
  std::string name;
  TextModel text;
  // Sampling parameters from the command line. They override `default_sampling`, and a request overrides
  // them.
  SamplingOptions sampling_flags;
  Sampling default_sampling;
  std::size_t vocabulary = 0;
  bool hides_template_errors = false;  // template errors may name the server's files
  ImageProcessor* images = nullptr;    // null without a vision tower
  Pooling pooling = {};                // a reranker's has its labels
  std::size_t hidden_size = 0;

  // The vocabulary as grammars need it. It is built on first use.
  struct LazyTokenIndex {
    std::once_flag built;
    std::optional<grammar::TokenTrie> index;
  };
  std::shared_ptr<LazyTokenIndex> lazy_token_index = std::make_shared<LazyTokenIndex>();
  const grammar::TokenTrie& token_index() const;

  // Reads a chat-completions body, and the headers of its images.
  Conversation read_chat(const jinja::Value& body, const std::string& cache_salt = {}) const;
  // Renders and tokenizes a conversation, and charges the work to the lease. Throws if the model cannot chat.
  Prompt chat_prompt(const Conversation& conversation, RequestMemory::Lease& lease,
                     std::size_t max_tokens = SIZE_MAX) const;
  // Returns a text model that charges its tokenizer's scratch to the lease, and rejects early a text that has
  // far more than `max_tokens` tokens.
  TextModel text_for(RequestMemory::Lease& lease, std::size_t max_tokens = SIZE_MAX) const;
};

// An upper bound on the memory for each byte of a prompt's text, while its chat template is rendered and it
// is tokenized.
inline constexpr std::size_t kMemoryPerTextByte = 20;

// Reads the model's text side, and opens its vision tower. Call it before Serving::start().
ServedModel open_served_model(Serving& serving, std::string name, const SamplingOptions& sampling_flags = {});

}  // namespace sluice::session
