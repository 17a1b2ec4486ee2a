#pragma once

#include <string>
#include <vector>

#include "base/token.h"

namespace sluice {

struct Message {
  std::string role;
  std::string content;
};

struct Prompt {
  std::string text;
  std::vector<Token> ids;
};

// Positions in a prompt's ids at which later prompts may part from it.
struct Boundaries {
  std::size_t preamble = 0;  // the end of the system and tool text
  std::size_t history = 0;   // the start of the generation prompt
  std::vector<std::size_t> message_ends;
};

}  // namespace sluice
