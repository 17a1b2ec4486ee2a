#include "models/vision_tower.h"

namespace sluice {
namespace {

const Tensor* add_bias(WeightStore& store, const std::optional<StoredMatrix>& bias) {
  return bias ? store.add_floats(*bias) : nullptr;
}

Linear add_linear(WeightStore& store, const StoredTower::Module& module) {
  return {store.add_matrix(module.weight), add_bias(store, module.bias)};
}

VisionTower::Normalization add_norm(WeightStore& store, const StoredTower::Module& module, float epsilon) {
  return {store.add_floats(module.weight), add_bias(store, module.bias), epsilon};
}

// Returns the queries', keys' or values' part of the fused projection.
StoredTower::Module third_of(const StoredTower::Module& qkv, std::size_t index) {
  StoredTower::Module third{qkv.weight.part(index, 3)};
  if (!qkv.bias) return third;
  const std::size_t width = third.weight.rows;
  third.bias = computed_floats(1, width, [bias = *qkv.bias, index, width] {
    const std::vector<float> all = bias.read_floats();
    return std::vector<float>(all.data() + index * width, all.data() + (index + 1) * width);
  });
  return third;
}

}  // namespace

void VisionTower::Normalization::apply(Backend& backend, Tensor in, Tensor out) const {
  if (bias == nullptr) return backend.rms_norm(in, *weight, epsilon, out);
  if (in != out) backend.assign(in, out);
  backend.layer_norm(*weight, *bias, epsilon, out);
}

void VisionTower::Part::load(Backend& backend) {
  if (is_loaded) return;
  weights.load(backend, {});
  is_loaded = true;
}

VisionTower::VisionTower(const StoredTower& stored)
    : preprocessing(stored.preprocessing),
      position_table(stored.position_table),
      position_grid(stored.position_grid),
      aligns_corners(stored.aligns_corners),
      patch_embed(add_linear(stem.weights, stored.patch_embed)),
      rope{stem.weights.add_floats(stored.rope.inv_freq), stored.rope.is_interleaved},
      final_norm(add_norm(projector.weights, stored.final_norm, stored.epsilon)),
      projector_fc1(add_linear(projector.weights, stored.projector_fc1)),
      projector_fc2(add_linear(projector.weights, stored.projector_fc2)) {
  const std::size_t head_dim = 2 * stored.rope.inv_freq.cols;
  attention = {stored.heads, stored.heads, head_dim, head_dim};
  for (const StoredTower::Block& from : stored.blocks) {
    Block& block = blocks.emplace_back();
    block.norm1 = add_norm(block.weights, from.norm1, stored.epsilon);
    block.q_proj = add_linear(block.weights, third_of(from.qkv, 0));
    block.k_proj = add_linear(block.weights, third_of(from.qkv, 1));
    block.v_proj = add_linear(block.weights, third_of(from.qkv, 2));
    block.o_proj = add_linear(block.weights, from.proj);
    block.norm2 = add_norm(block.weights, from.norm2, stored.epsilon);
    block.fc1 = add_linear(block.weights, from.fc1);
    block.fc2 = add_linear(block.weights, from.fc2);
  }
  if (stored.post_norm) post_norm = add_norm(projector.weights, *stored.post_norm, stored.post_norm_epsilon);
}

std::uint64_t VisionTower::loaded_bytes(const Backend& backend) const {
  std::uint64_t bytes = stem.weights.loaded_bytes(backend) + projector.weights.loaded_bytes(backend);
  for (const Block& block : blocks) bytes += block.weights.loaded_bytes(backend);
  return bytes;
}

}  // namespace sluice
