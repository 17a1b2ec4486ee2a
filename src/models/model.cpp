#include "models/model.h"

#include <algorithm>

namespace sluice {
namespace {

Widths<4> widths_of(const Model& model) {
  std::size_t widest = model.draft_head ? model.draft_head->scratch_width() : 0;
  for (const Block& block : model.blocks) widest = std::max(widest, block.sublayer->scratch_width());
  return {{model.stream_width(), model.hidden_size(), model.hidden_size(), widest}};
}

// A pass's scratch, as it is before one block.
class Progression {
 public:
  Progression(const Model& model, const Pass& pass, std::size_t block)
      : Progression(model, pass, block, widths_of(model).carve(pass.scratch)) {}

  void run_until(std::size_t end) {
    for (; next_ < end; ++next_) {
      const Block& block = model_.blocks[next_];
      model_.weights.enter(Model::group_of(next_));
      stream.read(block.input, normed);
      block.sublayer->forward(inner, normed, update_);
      block.output_norm.apply(inner.backend, update_);
      if (block.banks) {
        stream.bank_and_start(update_);
      } else {
        stream.add(update_);
      }
    }
  }

  // From here on there are only these rows, and no spans.
  void keep(std::span<const std::size_t> rows) {
    stream.keep(rows);
    inner.spans = {};
    for (Tensor* tensor : {&normed, &update_, &inner.scratch}) *tensor = tensor->slice(0, rows.size());
  }

  ResidualStream stream;
  Tensor normed;
  Pass inner;

 private:
  Progression(const Model& model, const Pass& pass, std::size_t block, const std::array<Tensor, 4>& parts)
      : stream(pass.backend, parts[0], model.hidden_size(),
               std::ranges::count_if(std::span(model.blocks).first(block), &Block::banks)),
        normed(parts[1]),
        inner{pass.backend, pass.spans, parts[3]},
        model_(model),
        update_(parts[2]),
        next_(block) {}

  const Model& model_;
  Tensor update_;
  std::size_t next_;
};

}  // namespace

void Model::add(Block block) {
  block.state_so_far = state;
  blocks.push_back(std::move(block));
  weights.end_group(true);
}

std::size_t Model::stream_width() const {
  return (1 + std::ranges::count_if(blocks, &Block::banks)) * hidden_size();
}

std::size_t Model::scratch_width() const { return widths_of(*this).total(); }

std::size_t Model::work_width() const {
  std::size_t widest = draft_head ? draft_head->work_width() : 0;
  for (const Block& block : blocks) widest = std::max(widest, block.sublayer->work_width());
  return widest + 2 * hidden_size();
}

// A draft head's state comes after all blocks.
std::size_t Model::tail() const {
  std::size_t first = blocks.size();
  while (!draft_head && first > 0 && !blocks[first - 1].sublayer->has_state()) --first;
  return first;
}

void Model::embed(const Pass& pass, std::span<const Token> tokens) const {
  pass.backend.embed(*embedding, tokens, embedding_scale, carried(pass, 0));
}

void Model::run(const Pass& pass, BlockRange range) const {
  Progression(*this, pass, range.first).run_until(range.end);
}

Tensor Model::carried(const Pass& pass, std::size_t block) const {
  return Progression(*this, pass, block).stream.carried();
}

Tensor Model::conclude(const Pass& pass, std::span<const Token> tokens, std::span<const std::size_t> wanted,
                       std::vector<std::size_t>& spoilt) const {
  Progression at(*this, pass, tail());
  pass.backend.find_non_finite(at.stream.sum(), spoilt);
  if (draft_head) {
    at.stream.read(output, at.normed);
    draft_head->follow(at.inner, tokens, at.normed);
  }
  at.keep(wanted);
  if (wanted.empty()) return at.normed;
  at.run_until(blocks.size());
  at.stream.read(output, at.normed);
  return at.normed;
}

void Model::replay(const Pass& pass, BlockRange range) const {
  for (std::size_t i = range.first; i < range.end; ++i) blocks[i].sublayer->replay(pass);
}

}  // namespace sluice
