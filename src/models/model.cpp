#include "models/model.h"

#include <algorithm>

namespace sluice {
namespace {

Widths<4> widths_of(const Model& model) {
  std::size_t widest = model.draft_head ? model.draft_head->scratch_width() : 0;
  std::size_t entries = 1;
  for (const Block& block : model.blocks) {
    widest = std::max(widest, block.sublayer->scratch_width());
    if (block.banks) ++entries;
  }
  return {{entries * model.hidden_size(), model.hidden_size(), model.hidden_size(), widest}};
}

void run(std::span<const Block> blocks, const Pass& pass, ResidualStream& stream, Tensor normed,
         Tensor update) {
  for (const Block& block : blocks) {
    stream.read(block.input, normed);
    block.sublayer->forward(pass, normed, update);
    block.output_norm.apply(pass.backend, update);
    if (block.banks) {
      stream.bank_and_start(update);
    } else {
      stream.add(update);
    }
  }
}

}  // namespace

std::size_t Model::scratch_width() const { return widths_of(*this).total(); }

std::size_t Model::work_width() const {
  std::size_t widest = 0;
  for (const Block& block : blocks) widest = std::max(widest, block.sublayer->work_width());
  return widest + 2 * hidden_size();
}

Tensor Model::forward(const Pass& pass, std::span<const Token> tokens, std::span<const std::size_t> wanted,
                      std::vector<std::size_t>& spoilt) const {
  const auto [entries, normed, update, rest] = widths_of(*this).carve(pass.scratch);
  ResidualStream stream(pass.backend, entries, hidden_size());
  pass.backend.embed(*embedding, tokens, embedding_scale, stream.sum());

  // After the last state has been updated, only the wanted tokens need to go on. A draft head's state is
  // last.
  auto stateless = blocks.end();
  while (!draft_head && stateless != blocks.begin() && !std::prev(stateless)->sublayer->has_state())
    --stateless;
  const Pass inner{pass.backend, pass.spans, rest};
  run({blocks.begin(), stateless}, inner, stream, normed, update);
  pass.backend.find_non_finite(stream.sum(), spoilt);
  if (draft_head) {
    stream.read(output, normed);
    draft_head->follow(inner, tokens, normed);
  }
  const Tensor result = normed.slice(0, wanted.size());
  if (wanted.empty()) return result;
  stream.keep(wanted);
  run({stateless, blocks.end()}, {pass.backend, {}, rest.slice(0, wanted.size())}, stream, result,
      update.slice(0, wanted.size()));
  stream.read(output, result);
  return result;
}

void Model::replay(const Pass& pass) const {
  for (const Block& block : blocks) block.sublayer->replay(pass);
  if (draft_head) draft_head->replay(pass);
}

}  // namespace sluice
