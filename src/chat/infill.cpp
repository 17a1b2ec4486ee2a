#include "chat/infill.h"

#include <array>

namespace sluice {
namespace {

using InfillSpellings = std::array<std::string_view, 3>;

// The tokens before the prefix, the suffix and the middle: Qwen's, StarCoder's, GLM's and DeepSeek's.
constexpr std::array kInfillSpellings = {
    InfillSpellings{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},
    InfillSpellings{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},
    InfillSpellings{"<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"},
    InfillSpellings{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"}};

std::optional<std::array<Token, 3>> find_infill_tokens(const Tokenizer& tokenizer) {
  for (const auto& [prefix, suffix, middle] : kInfillSpellings) {
    const std::array found = {tokenizer.find_special(prefix), tokenizer.find_special(suffix),
                              tokenizer.find_special(middle)};
    if (found[0] && found[1] && found[2]) return std::array{*found[0], *found[1], *found[2]};
  }
  return std::nullopt;
}

// Qwen writes bars around a token's name, and StarCoder does not.
std::optional<Token> find_by_name(const Tokenizer& tokenizer, std::string_view name) {
  const std::optional<Token> barred = tokenizer.find_special(fmt::format("<|{}|>", name));
  return barred ? barred : tokenizer.find_special(fmt::format("<{}>", name));
}

void append_text(std::string_view text, const Tokenizer& tokenizer, std::vector<Token>& ids) {
  const std::vector<Token> more = tokenizer.encode(text, SpecialStrings::kPlainText);
  ids.insert(ids.end(), more.begin(), more.end());
}

// The files stand as in the repository-level training of Qwen2.5-Coder and StarCoder2. No client names the
// repository or the file that is being edited.
void append_files(std::span<const Infill::File> files, const Tokenizer& tokenizer, InfillPrompt& prompt) {
  if (files.empty()) return;
  const std::optional<Token> separator = find_by_name(tokenizer, "file_sep");
  const auto add_line = [&](std::optional<Token> marker, const std::string& line) {
    if (marker) prompt.ids.push_back(*marker);
    append_text(line + "\n", tokenizer, prompt.ids);
  };
  if (const std::optional<Token> repository = find_by_name(tokenizer, "repo_name"))
    add_line(repository, "project");
  for (const Infill::File& file : files) {
    add_line(separator, (separator ? "" : "\n") + file.name);
    append_text(file.text, tokenizer, prompt.ids);
    prompt.boundaries.message_ends.push_back(prompt.ids.size());
  }
  add_line(separator, separator ? "current" : "\n");
  prompt.boundaries.volatile_text.push_back(prompt.ids.size());
}

}  // namespace

std::size_t Infill::text_bytes() const {
  std::size_t bytes = prefix.size() + suffix.size();
  for (const File& file : other_files) bytes += file.name.size() + file.text.size();
  return bytes;
}

bool can_infill(const Tokenizer& tokenizer) { return find_infill_tokens(tokenizer).has_value(); }

InfillPrompt infill_prompt(const Infill& infill, const TextModel& text) {
  const Tokenizer& tokenizer = text.tokenizer();
  const std::optional<std::array<Token, 3>> markers = find_infill_tokens(tokenizer);
  if (!markers) fail("the model has no fill-in-the-middle tokens, which /infill and 'suffix' need");
  InfillPrompt prompt{text.raw_prompt(""), {}, {markers->begin(), markers->end()}};
  for (const char* name : {"fim_pad", "repo_name", "file_sep"}) {
    if (const std::optional<Token> token = find_by_name(tokenizer, name))
      prompt.stop_tokens.push_back(*token);
  }
  std::vector<Token>& ids = prompt.ids;
  append_files(infill.other_files, tokenizer, prompt);
  ids.push_back((*markers)[0]);
  const std::size_t prefix_start = ids.size();
  append_text(infill.prefix, tokenizer, ids);
  // The token with a line's end may change with the start of the next line, so a boundary lies before it.
  for (std::size_t i = prefix_start; i < ids.size(); ++i) {
    if (tokenizer.bytes(ids[i]).find('\n') != std::string_view::npos)
      prompt.boundaries.message_ends.push_back(prompt.boundaries.history = i);
  }
  ids.push_back((*markers)[1]);
  append_text(infill.suffix, tokenizer, ids);
  ids.push_back((*markers)[2]);
  return prompt;
}

}  // namespace sluice
