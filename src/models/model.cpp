#include "models/model.h"

#include <algorithm>

namespace sluice {
namespace {

// The number of closed sums in the residual stream, once these blocks have run, and the most on the way.
struct ClosedSums {
  std::size_t last = 0;
  std::size_t most = 0;
};

ClosedSums count_closed_sums(const Model& model, std::size_t blocks) {
  ClosedSums sums;
  for (const SublayerBlock& block : std::span(model.blocks).first(blocks)) {
    sums.last += block.starts_residual_block ? 1 : 0;
    sums.last -= block.starts_pass ? model.looped_sums : 0;
    sums.most = std::max(sums.most, sums.last);
  }
  return sums;
}

// The shared selection lies before the residual stream's entries.
std::size_t entries_start(const Model& model) { return Widths<1>{model.shared_selection}.total(); }

Widths<6> widths_of(const Model& model) {
  std::size_t widest =
      std::max(model.mtp_head ? model.mtp_head->scratch_width() : 0, model.output->scratch_width());
  std::size_t inputs = 1;
  std::size_t mixing = 0;
  for (const SublayerBlock& block : model.blocks) {
    widest = std::max(widest, block.sublayer->scratch_width());
    if (!block.connection) continue;
    widest = std::max(widest, block.connection->scratch_width());
    inputs = std::max(inputs, block.connection->inputs());
    mixing = std::max(mixing, block.connection->mixing_width());
  }
  const std::size_t hidden = model.hidden_size();
  return {{model.residual_width(), inputs * hidden, hidden, widest, mixing, model.looped_sums * hidden}};
}

// Runs a model's blocks over a batch, from a given block on.
class LayerLoop {
 public:
  LayerLoop(const Model& model, const Batch& batch, std::size_t block)
      : layer_batch(batch), model_(model), next_(block) {
    const auto [carried, inputs, update, rest, mixing, messages] = widths_of(model).carve(batch.scratch);
    const std::size_t start = entries_start(model);
    stream = {carried.columns(start, carried.cols - start), model.streams * model.hidden_size(),
              count_closed_sums(model, block).last, mixing, messages};
    layer_batch.scratch = rest;
    layer_batch.selection = carried.columns(0, model.shared_selection).holding<std::uint32_t>();
    inputs_ = inputs;
    update_ = update;
  }

  // The place of a sublayer's inputs, or of the LM head's.
  Tensor inputs(std::size_t count = 1) const { return inputs_.columns(0, count * model_.hidden_size()); }

  void run_until(std::size_t end) {
    Backend& backend = layer_batch.backend;
    for (std::size_t i = next_; i < end; ++i) model_.blocks[i].sublayer->prefetch(layer_batch);
    for (; next_ < end; ++next_) {
      const SublayerBlock& block = model_.blocks[next_];
      model_.weights.enter(block.group);
      if (!block.connection) {
        block.sublayer->forward(layer_batch, stream.sum(), stream.sum());
        continue;
      }
      if (block.starts_pass) stream.rewind(backend);
      const Tensor in = inputs(block.connection->inputs());
      block.connection->read(layer_batch, stream, in);
      block.sublayer->forward(layer_batch, in, update_);
      block.output_norm.apply(backend, update_);
      if (block.starts_residual_block) {
        stream.start_block(backend, update_);
      } else {
        block.connection->add(backend, stream, update_);
      }
    }
  }

  // From here on there are only these rows, and no spans.
  void keep(std::span<const std::size_t> rows) {
    stream.keep(layer_batch.backend, rows);
    layer_batch.spans = {};
    layer_batch.tokens = {};
    layer_batch.positions = layer_batch.group_positions = {};
    layer_batch.image_rows = {};
    for (Tensor* tensor : {&inputs_, &update_, &layer_batch.scratch}) *tensor = tensor->slice(0, rows.size());
  }

  ResidualStream stream;
  Batch layer_batch;

 private:
  const Model& model_;
  Tensor inputs_;
  Tensor update_;
  std::size_t next_;
};

}  // namespace

void Model::add(SublayerBlock block) {
  block.group = weights.groups().size() - 1;
  block.state_so_far = state;
  blocks.push_back(std::move(block));
  weights.end_group(true);
}

void Model::repeat(std::size_t earlier, SublayerBlock block) {
  block.group = blocks[earlier].group;
  block.state_so_far = state;
  weights.add_pass(block.group);
  blocks.push_back(std::move(block));
}

std::size_t Model::first_new_group(std::size_t block) const {
  std::size_t first = kFirstBlockGroup;
  for (const SublayerBlock& earlier : std::span(blocks).first(block))
    first = std::max(first, earlier.group + 1);
  return first;
}

std::span<const WeightGroup> Model::block_groups() const {
  return weights.groups().first(first_new_group(blocks.size())).subspan(kFirstBlockGroup);
}

void Model::check_supported(const Backend& backend) const {
  for (const SublayerBlock& block : blocks) block.sublayer->check_supported(backend);
}

std::size_t Model::residual_width() const {
  return entries_start(*this) + (1 + count_closed_sums(*this, blocks.size()).most) * streams * hidden_size();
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
  const Tensor all = LayerLoop(*this, batch, 0).stream.sum();
  batch.embed(*embedding, embedding_scale, all.part(0, streams));
  embedding_norm.apply(batch.backend, all.part(0, streams));
  for (std::size_t i = 1; i < streams; ++i) batch.backend.assign(all.part(0, streams), all.part(i, streams));
}

void Model::run(const Batch& batch, BlockRange range) const {
  LayerLoop(*this, batch, range.first).run_until(range.end);
}

Tensor Model::residuals(const Batch& batch, std::size_t block) const {
  return batch.scratch.columns(
      0, entries_start(*this) + LayerLoop(*this, batch, block).stream.live_entries().cols);
}

Tensor Model::final_hidden_states(const Batch& batch, std::span<const std::size_t> wanted,
                                  std::vector<std::size_t>& non_finite_rows) const {
  LayerLoop at(*this, batch, stateful_end());
  batch.backend.find_non_finite(at.stream.sum(), non_finite_rows);
  if (mtp_head) mtp_head->extend(at.layer_batch, at.stream, *output, at.inputs());
  at.keep(wanted);
  if (wanted.empty()) return at.inputs();
  at.run_until(blocks.size());
  output->read(at.layer_batch, at.stream, at.inputs());
  return at.inputs();
}

void Model::replay(const Batch& batch, BlockRange range) const {
  for (std::size_t i = range.first; i < range.end; ++i) blocks[i].sublayer->replay(batch);
}

}  // namespace sluice
