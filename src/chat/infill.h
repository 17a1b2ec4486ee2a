// Fill-in-the-middle prompts, with which editors complete code.
#pragma once

#include "chat/text_model.h"

namespace sluice {

struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  std::string prefix;  // the text before the cursor
  std::string suffix;
  std::vector<File> other_files = {};

  std::size_t text_bytes() const;
};

struct InfillPrompt {
  std::vector<Token> ids;
  // The places that stay as they are while the user types: the ends of the files and of the prefix's lines.
  Boundaries boundaries;
  std::vector<Token> stop_tokens;  // in addition to the model's own
};

bool can_infill(const Tokenizer& tokenizer);
// Throws unless can_infill(). Special tokens that the texts spell stay plain text.
InfillPrompt infill_prompt(const Infill& infill, const TextModel& text);

}  // namespace sluice
