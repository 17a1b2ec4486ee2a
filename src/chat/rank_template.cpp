#include "chat/rank_template.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace sluice {
namespace {

constexpr std::string_view kUsualInstruction =
    "Given a web search query, retrieve relevant passages that answer the query";

}  // namespace

std::string_view qwen3_rank_template() {
  static const std::string source = fmt::format(
      "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the "
      "Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
      "<|im_start|>user\n<Instruct>: {}\n<Query>: {{query}}\n<Document>: {{document}}<|im_end|>\n"
      "<|im_start|>assistant\n<think>\n\n</think>\n\n",
      kUsualInstruction);
  return source;
}

TracedText fill_rank_template(std::string_view source, const RankedPair& pair) {
  if (!pair.instruction.empty() && source.find(kUsualInstruction) == std::string_view::npos)
    fail("the model's template has no place for an instruction");
  using Blank = std::pair<std::string_view, std::string_view>;
  const std::array blanks = {
      Blank{"{query}", pair.query}, Blank{"{document}", pair.document},
      Blank{kUsualInstruction, pair.instruction.empty() ? kUsualInstruction : pair.instruction}};
  TracedText text;
  while (!source.empty()) {
    const Blank& next =
        *std::ranges::min_element(blanks, {}, [&](const Blank& each) { return source.find(each.first); });
    const std::size_t at = source.find(next.first);
    text.append(source.substr(0, at), Origin::kTemplate);
    if (at == std::string_view::npos) break;
    text.append(next.second, Origin::kRequest);
    source.remove_prefix(at + next.first.size());
  }
  return text;
}

}  // namespace sluice
