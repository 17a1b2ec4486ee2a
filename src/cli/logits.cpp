#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "loading/ranks.h"

namespace sluice::cli {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

std::vector<Token> read_tokens(const std::string& path, std::size_t vocabulary) {
  const Json list = parse_json(read_input(path), path);
  if (!list.is_array() || list.empty()) fail("{}: expected a JSON list of one or more token ids", path);
  std::vector<Token> tokens;
  for (const Json& id : list) {
    if (!id.is_number_integer()) fail("{}: entry {} is not an integer", path, tokens.size());
    if (!id.is_number_unsigned() || id.get<std::uint64_t>() >= vocabulary) {
      fail("{}: token {} at position {} is outside the model's vocabulary of {}", path, id.dump(),
           tokens.size(), vocabulary);
    }
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

// Builds a version 1.0 .npy header: a magic string, the version, the length of the rest, and a dictionary
// padded to 64 bytes.
std::string npy_header(std::size_t rows, std::size_t cols) {
  constexpr std::size_t kPreamble = kNpyMagic.size() + 4;
  std::string fields =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, cols);
  fields.resize(round_up(kPreamble + fields.size() + 1, 64) - kPreamble - 1, ' ');
  fields += '\n';
  return std::string(kNpyMagic) + '\1' + '\0' + static_cast<char>(fields.size() % 256) +
         static_cast<char>(fields.size() / 256) + fields;
}

}  // namespace

void logits(const LogitsOptions& options) {
  if (work_for_leader(options.model)) return;
  OpenModel open(options.model);
  open.model->pooling.require_lm_head();
  const std::vector<Token> tokens = read_tokens(options.tokens, open.model->vocabulary());
  const std::size_t rows = std::min(options.last.value_or(tokens.size()), tokens.size());
  const Output output(
      options.output, {options.force, kNpyMagic}, open.checkpoint,
      {options.tokens == "-" ? "/dev/stdin" : options.tokens, options.model.chat_template.value_or("")});
  output.write([&](OutputFile& file) {
    file.write(npy_header(rows, open.model->vocabulary()));
    Runner runner = open.load();
    Sequence sequence = runner.new_sequence();
    ProgressLine line("Computing", ProgressLine::Unit::kTokens);
    runner.feed(
        {&sequence, tokens, rows, [&](std::span<const float> row) { file.write(std::as_bytes(row)); }},
        [&](std::uint64_t done, std::uint64_t total) { line.update(done, total); });
  });
}

}  // namespace sluice::cli
