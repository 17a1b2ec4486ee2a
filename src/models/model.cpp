#include "models/model.h"

#include <algorithm>

namespace sluice {
namespace {

Widths<5> widths_of(const Model& model) {
  std::size_t widest =
      std::max(model.mtp_head ? model.mtp_head->scratch_width() : 0, model.output.widths().total());
  for (const SublayerBlock& block : model.blocks)
    widest = std::max({widest, block.sublayer->scratch_width(), block.input.widths().total()});
  return {{model.residual_width(), model.hidden_size(), model.hidden_size(), widest, model.streams}};
}

// Runs a model's blocks over a batch, from a given block on.
class LayerLoop {
 public:
  LayerLoop(const Model& model, const Batch& batch, std::size_t block)
      : LayerLoop(model, batch, block, widths_of(model).carve(batch.scratch)) {}

  void run_until(std::size_t end) {
    for (std::size_t i = next_; i < end; ++i) model_.blocks[i].sublayer->prefetch(layer_batch);
    for (; next_ < end; ++next_) {
      const SublayerBlock& block = model_.blocks[next_];
      model_.weights.enter(Model::group_of(next_));
      if (block.input.norm.weight == nullptr) {
        block.sublayer->forward(layer_batch, stream.sum(), stream.sum());
        continue;
      }
      stream.read(layer_batch, block.input, normed);
      block.sublayer->forward(layer_batch, normed, update_);
      block.output_norm.apply(layer_batch.backend, update_);
      if (block.starts_residual_block) {
        stream.start_block(update_);
      } else {
        stream.add(block.input, update_);
      }
    }
  }

  // From here on there are only these rows, and no spans.
  void keep(std::span<const std::size_t> rows) {
    stream.keep(rows);
    layer_batch.spans = {};
    layer_batch.tokens = {};
    layer_batch.positions = {};
    for (Tensor* tensor : {&normed, &update_, &layer_batch.scratch}) *tensor = tensor->slice(0, rows.size());
  }

  ResidualStream stream;
  Tensor normed;
  Batch layer_batch;

 private:
  LayerLoop(const Model& model, const Batch& batch, std::size_t block, const std::array<Tensor, 5>& parts)
      : stream(batch.backend, parts[0], model.streams * model.hidden_size(),
               std::ranges::count_if(std::span(model.blocks).first(block),
                                     &SublayerBlock::starts_residual_block),
               parts[4]),
        normed(parts[1]),
        layer_batch(batch.with_scratch(parts[3])),
        model_(model),
        update_(parts[2]),
        next_(block) {}

  const Model& model_;
  Tensor update_;
  std::size_t next_;
};

}  // namespace

void Model::add(SublayerBlock block) {
  block.state_so_far = state;
  blocks.push_back(std::move(block));
  weights.end_group(true);
}

void Model::check_supported(const Backend& backend) const {
  for (const SublayerBlock& block : blocks) block.sublayer->check_supported(backend);
}

std::size_t Model::residual_width() const {
  return (1 + std::ranges::count_if(blocks, &SublayerBlock::starts_residual_block)) * streams * hidden_size();
}

std::size_t Model::scratch_width() const { return widths_of(*this).total(); }

std::size_t Model::work_width() const {
  std::size_t widest = mtp_head ? mtp_head->work_width() : 0;
  for (const SublayerBlock& block : blocks) widest = std::max(widest, block.sublayer->work_width());
  return widest + 2 * streams * hidden_size();
}

std::size_t Model::intermediate_width() const {
  std::size_t widest = mtp_head ? mtp_head->intermediate_width() : 0;
  for (const SublayerBlock& block : blocks) widest = std::max(widest, block.sublayer->intermediate_width());
  return widest;
}

// An MTP head's state comes after all blocks.
std::size_t Model::stateful_end() const {
  std::size_t first = blocks.size();
  while (!mtp_head && first > 0 && !blocks[first - 1].sublayer->has_state()) --first;
  return first;
}

void Model::embed(const Batch& batch) const {
  const Tensor all = residuals(batch, 0);
  batch.backend.embed(*embedding, batch.tokens, embedding_scale, all.part(0, streams));
  for (std::size_t i = 1; i < streams; ++i) batch.backend.assign(all.part(0, streams), all.part(i, streams));
}

void Model::run(const Batch& batch, BlockRange range) const {
  LayerLoop(*this, batch, range.first).run_until(range.end);
}

Tensor Model::residuals(const Batch& batch, std::size_t block) const {
  return LayerLoop(*this, batch, block).stream.live_entries();
}

Tensor Model::final_hidden_states(const Batch& batch, std::span<const std::size_t> wanted,
                                  std::vector<std::size_t>& non_finite_rows) const {
  LayerLoop at(*this, batch, stateful_end());
  batch.backend.find_non_finite(at.stream.sum(), non_finite_rows);
  if (mtp_head) {
    if (streams == 1) at.stream.read(at.layer_batch, output, at.normed);
    mtp_head->extend(at.layer_batch, streams == 1 ? at.normed : at.stream.sum());
  }
  at.keep(wanted);
  if (wanted.empty()) return at.normed;
  at.run_until(blocks.size());
  at.stream.read(at.layer_batch, output, at.normed);
  return at.normed;
}

void Model::replay(const Batch& batch, BlockRange range) const {
  for (std::size_t i = range.first; i < range.end; ++i) blocks[i].sublayer->replay(batch);
}

}  // namespace sluice
