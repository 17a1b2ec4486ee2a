#include "models/tower_pass.h"

namespace sluice {
namespace {

// At the published shapes, a slice takes two cores a fraction of a second, and fills a GPU.
std::size_t slice_rows(const VisionTower& tower, const Backend& backend, std::size_t patches) {
  return std::min(patches, (backend.gpu() != nullptr ? 576 : 144) * tower.patches_per_token());
}

// The scratch has the normalized stream, an update for it, and the two values between those.
Widths<4> scratch_widths(const VisionTower& tower) {
  const std::size_t attended = tower.attention.heads * tower.attention.key_dim;
  const std::size_t widest =
      std::max({attended, tower.patch_embed.weight->cols, tower.blocks.front().fc1.weight->rows,
                tower.projector_fc1.weight->rows, tower.output_size()});
  return {{tower.hidden_size(), tower.hidden_size(), widest, std::max(attended, tower.output_size())}};
}

std::size_t aligned_page_bytes(const VisionTower& tower, const Backend& backend) {
  return round_up(backend.page_bytes(tower.attention), 256);
}

std::size_t buffer_bytes(const VisionTower& tower, const Backend& backend, std::size_t patches) {
  return ceil_div(patches, kPageTokens) * aligned_page_bytes(tower, backend) +
         (slice_rows(tower, backend, patches) * spread_stride(scratch_widths(tower).total()) +
          patches * tower.hidden_size()) *
             sizeof(float);
}

MatmulArgs product(Tensor in, const Linear& module, Tensor out) {
  return {.in = in, .matrix = module.weight, .out = out, .may_round_floats = true};
}

}  // namespace

TowerPass::Memory TowerPass::memory(const VisionTower& tower, const Backend& backend, std::size_t tokens) {
  const std::size_t patches = tokens * tower.patches_per_token();
  const std::size_t slice_floats = slice_rows(tower, backend, patches) * scratch_widths(tower).each[2];
  const std::size_t work =
      backend.work_bytes(backend.gpu() != nullptr ? 0 : slice_floats, tower.attention, patches);
  return {buffer_bytes(tower, backend, patches) + work,
          (tower.position_grid.area() * tower.hidden_size() + slice_floats) * sizeof(float) +
              patches * sizeof(Position)};
}

TowerPass::TowerPass(VisionTower& tower, Backend& backend, std::shared_ptr<const Bitmap> pixels)
    : tower_(tower), backend_(backend), patches_(tower, std::move(pixels)) {
  const std::size_t patches = patches_.positions().size();
  memory_ = backend.allocate(buffer_bytes(tower, backend, patches));
  Address next = memory_.address();
  while (pages_.size() * kPageTokens < patches)
    pages_.push_back(std::exchange(next, next + aligned_page_bytes(tower, backend)));
  page_table_ = pages_;
  scratch_ = take_spread(next, slice_rows(tower, backend, patches), scratch_widths(tower).total());
  stream_ = {next, patches, tower.hidden_size(), tower.hidden_size()};
}

void TowerPass::step() {
  const std::size_t rows = std::min(scratch_.rows, stream_.rows - next_patch_);
  const Slice slice{next_patch_, stream_.slice(next_patch_, rows), scratch_.slice(0, rows),
                    patches_.positions().subspan(next_patch_, rows)};
  if (stage_ == 0) {
    tower_.stem.load(backend_);
    embed(slice);
  } else if (stage_ > 2 * tower_.blocks.size()) {
    tower_.projector.load(backend_);
    project(slice);
  } else {
    VisionTower::Block& block = tower_.blocks[(stage_ - 1) / 2];
    block.load(backend_);
    stage_ % 2 == 1 ? append_kv(block, slice) : attend(block, slice);
  }
  backend_.wait();
  next_patch_ = (next_patch_ + rows) % stream_.rows;
  if (next_patch_ == 0) ++stage_;
}

void TowerPass::linear(const Linear& module, Tensor in, Tensor out) const {
  backend_.matmul(std::array{product(in, module, out)});
  module.add_bias(backend_, out);
}

std::array<SpanState, 1> TowerPass::span_of(const Slice& slice) const {
  return {SpanState{0, slice.stream.rows, slice.first, {}, {&page_table_, 1}}};
}

void TowerPass::embed(const Slice& slice) {
  const auto [normed, update, wide, narrow] = scratch_widths(tower_).carve(slice.scratch);
  const Tensor pixels = wide.columns(0, tower_.patch_embed.weight->cols);
  backend_.upload(patches_.normalized_pixels(slice.first, pixels.rows), pixels);
  backend_.upload(patches_.position_embeddings(slice.first, update.rows), update);
  linear(tower_.patch_embed, pixels, slice.stream);
  backend_.add(update, slice.stream);
}

void TowerPass::append_kv(const VisionTower::Block& block, const Slice& slice) {
  const auto [normed, update, wide, narrow] = scratch_widths(tower_).carve(slice.scratch);
  const Tensor keys = wide.columns(0, block.k_proj.weight->rows);
  const Tensor values = narrow.columns(0, keys.cols);
  block.norm1.apply(backend_, slice.stream, normed);
  backend_.matmul(std::array{product(normed, block.k_proj, keys), product(normed, block.v_proj, values)});
  block.k_proj.add_bias(backend_, keys);
  block.v_proj.add_bias(backend_, values);
  tower_.rope.apply(backend_, slice.positions, tower_.attention.key_dim, keys);
  backend_.append_kv({{tower_.attention}, keys, values}, span_of(slice));
}

void TowerPass::attend(const VisionTower::Block& block, const Slice& slice) {
  const auto [normed, update, wide, narrow] = scratch_widths(tower_).carve(slice.scratch);
  const Tensor queries = wide.columns(0, block.q_proj.weight->rows);
  const Tensor attended = narrow.columns(0, queries.cols);
  block.norm1.apply(backend_, slice.stream, normed);
  linear(block.q_proj, normed, queries);
  tower_.rope.apply(backend_, slice.positions, tower_.attention.key_dim, queries);
  AttentionArgs attention{
      {tower_.attention}, 1 / std::sqrt(static_cast<float>(tower_.attention.key_dim)), queries, attended};
  attention.bidirectional_length = stream_.rows;
  backend_.attention(attention, span_of(slice));
  linear(block.o_proj, attended, update);
  backend_.add(update, slice.stream);

  const Tensor middle = wide.columns(0, block.fc1.weight->rows);
  block.norm2.apply(backend_, slice.stream, normed);
  linear(block.fc1, normed, middle);
  backend_.gelu(Gelu::kTanh, middle);
  linear(block.fc2, middle, update);
  backend_.add(update, slice.stream);
}

void TowerPass::project(const Slice& slice) {
  const std::size_t tokens = slice.stream.rows / tower_.patches_per_token();
  const std::size_t merged = tower_.projector_fc1.weight->cols;
  const auto [normed, update, wide, narrow] = scratch_widths(tower_).carve(slice.scratch.slice(0, tokens));
  const Tensor middle = wide.columns(0, merged);
  const Tensor out = narrow.columns(0, tower_.output_size());
  tower_.final_norm.apply(backend_, slice.stream, slice.stream);
  linear(tower_.projector_fc1, {slice.stream.data, tokens, merged, merged}, middle);
  backend_.gelu(Gelu::kErf, middle);
  linear(tower_.projector_fc2, middle, out);
  if (tower_.post_norm) tower_.post_norm->apply(backend_, out, out);
  embeddings_.resize(stream_.rows / tower_.patches_per_token() * out.cols);
  backend_.download(
      out,
      std::span(embeddings_).subspan(slice.first / tower_.patches_per_token() * out.cols, tokens * out.cols));
}

}  // namespace sluice
