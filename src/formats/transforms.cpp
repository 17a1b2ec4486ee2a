#include "formats/transforms.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/model_config.h"
#include "formats/tensor_scope.h"

#include <nlohmann/json.hpp>

namespace sluice {
namespace {

template <class Convert>
FloatTensor converted_vector(const TensorScope& scope, const TensorRequest& request, Convert convert) {
  const StoredMatrix source = scope.checkpoint().tensor(request.name, request.shape);
  const auto read = [source, convert] {
    std::vector<float> values = source.read_floats();
    std::ranges::transform(values, values.begin(), convert);
    return values;
  };
  return {computed_floats(source.rows, source.cols, read), {source}};
}

}  // namespace

FloatTensor as_stored(const TensorScope& scope, const TensorRequest& request) {
  return converted_vector(scope, request, [](float value) { return value; });
}

FloatTensor plus_one(const TensorScope& scope, const TensorRequest& request) {
  return converted_vector(scope, request, [](float value) { return 1 + value; });
}

FloatTensor negated_exp(const TensorScope& scope, const TensorRequest& request) {
  Checkpoint& checkpoint = scope.checkpoint();
  const std::uint64_t heads = request.shape.back();
  const StoredMatrix logs =
      checkpoint.tensor(request.name, {std::max(heads, std::ranges::max(checkpoint.shape_of(request.name)))});
  const auto read = [logs, heads, file = checkpoint.location().path.string(), name = request.name] {
    std::vector<float> values = logs.read_floats();
    if (std::ranges::any_of(std::span(values).subspan(heads), [](float value) { return value != 0; }))
      fail("{}: tensor '{}' has values past its {} heads that are not zero padding", file, name, heads);
    values.resize(heads);
    for (float& value : values) value = -std::exp(value);
    return values;
  };
  return {computed_floats(1, heads, read), {logs}};
}

std::vector<MatrixStack> split_rows(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                    const ModelConfig& /*config*/) {
  std::vector<MatrixStack> stacks;
  std::size_t first = 0;
  for (const TensorRequest& part : parts) {
    stacks.push_back({fused.slice(first, part.shape.front())});
    first += part.shape.front();
  }
  return stacks;
}

std::vector<MatrixStack> split_kv_b_proj(const StoredMatrix& fused, std::span<const TensorRequest> parts,
                                         const ModelConfig& /*config*/) {
  const std::size_t key_dim = parts[0].shape.back();
  std::vector<MatrixStack> stacks(2);
  for (const StoredMatrix& head : unstack(fused, parts[0].shape.front())) {
    stacks[0].push_back(transposed(head.slice(0, key_dim)));
    stacks[1].push_back(head.slice(key_dim, head.rows - key_dim));
  }
  return stacks;
}

std::size_t derive_layers_without_mtp(ModelConfig& config) {
  const std::size_t blocks = config.count("num_hidden_layers");
  const std::size_t mtp_layers = config.file().size("nextn_predict_layers", 0);
  if (mtp_layers >= blocks) config.file().refuse("nextn_predict_layers", "must be less than 'block_count'");
  config.derive("num_hidden_layers", blocks - mtp_layers, "block_count");
  return blocks - mtp_layers;
}

void imply_normalized_routing(ModelConfig& config) {
  if (!config.has("norm_topk_prob")) config.derive("norm_topk_prob", true);
}

void require_normalized_sparse_layers(const ModelConfig& config, GgufKeys& /*keys*/) {
  if (!config.was_read("norm_topk_prob")) return;
  const auto is_sparse = config.as_read<std::vector<bool>>("mlp_layer_types");
  config.check_exportable(std::count(is_sparse.begin(), is_sparse.end(), false) == 0, "mlp_only_layers");
  config.check_exportable(config.as_read<bool>("norm_topk_prob"), "norm_topk_prob");
}

}  // namespace sluice
