#include "formats/tensor_scope.h"

#include <algorithm>
#include <stdexcept>

#include "base/error.h"
#include "formats/transforms.h"

namespace sluice {
namespace {

// Every fused matrix has the columns of its last part.
Shape fused_shape(std::span<const TensorRequest> parts) {
  std::uint64_t values = 0;
  for (const TensorRequest& part : parts) values += checked_product(part.shape, 1).value();
  return {values / parts.back().shape.back(), parts.back().shape.back()};
}

}  // namespace

MatrixStack unstack(const StoredMatrix& matrix, std::size_t count) {
  MatrixStack stack;
  for (std::size_t i = 0; i < count; ++i) stack.push_back(matrix.part(i, count));
  return stack;
}

TensorScope::TensorScope(const TensorContext& context, Checkpoint& checkpoint, const std::string& hf_prefix,
                         const std::string& gguf_prefix)
    : context_(&context),
      checkpoint_(&checkpoint),
      file_prefix_(checkpoint.is_gguf() ? gguf_prefix : hf_prefix),
      gguf_prefix_(gguf_prefix) {}

TensorScope TensorScope::within(std::string_view prefix) const {
  TensorScope nested = *this;
  nested.path_ += prefix;
  return nested;
}

const TensorRow* TensorScope::row_of(std::string_view name) const {
  return find_row(context_->layout, &FileLayout::tensors, path_ + std::string(name));
}

std::vector<std::string> TensorScope::paths(const Spellings& gguf, const Spellings& hf) const {
  std::vector<std::string> all;
  const std::vector<PrefixRow>& prefixes = context_->layout.prefixes;
  for (const std::string_view name : checkpoint_->is_gguf() ? gguf : hf) {
    const auto prefix =
        std::ranges::find_if(prefixes, [&](const PrefixRow& row) { return name.starts_with(row.name); });
    if (prefix == prefixes.end()) {
      all.push_back(file_prefix_ + std::string(name));
      continue;
    }
    for (const std::string_view spelling : prefix->hf)
      all.push_back(fmt::format("{}{}{}", file_prefix_, spelling, name.substr(prefix->name.size())));
  }
  return all;
}

std::vector<std::string> TensorScope::paths(std::string_view name) const {
  const std::string canonical = path_ + std::string(name);
  const TensorRow* row = row_of(name);
  if (row == nullptr) throw std::logic_error("no layout has a row for the tensor " + canonical);
  return paths(row->gguf, row->hf.empty() ? Spellings{canonical} : row->hf);
}

std::string TensorScope::path_of(std::string_view name, std::string_view suffix) const {
  const std::vector<std::string> all = paths(name);
  const auto found = std::ranges::find_if(
      all, [&](const std::string& path) { return checkpoint_->has(path + std::string(suffix)); });
  return found != all.end() ? *found : all.front();
}

std::string TensorScope::module_path(std::string_view name) const {
  const std::vector<std::string> all = paths(name);
  const auto found =
      std::ranges::find_if(all, [&](const std::string& path) { return checkpoint_->has_module(path); });
  return found != all.end() ? *found : all.front();
}

bool TensorScope::has_module(std::string_view name) const {
  return checkpoint_->has_module(module_path(name));
}

std::string TensorScope::gguf_name(std::string_view name, std::string_view suffix) const {
  return fmt::format("{}{}{}", gguf_prefix_, row_of(name)->gguf.front(), suffix);
}

void TensorScope::export_tensor(const TensorRequest& request, std::string_view suffix,
                                const StoredMatrix& values) const {
  if (context_->exported == nullptr) return;
  GgufTensor tensor{request.shape, values};
  if (const Transform::ToGguf to_gguf = row_of(request.name)->transform.to_gguf)
    tensor = to_gguf(std::move(tensor), config());
  context_->exported->tensors[gguf_name(request.name, suffix)] = std::move(tensor);
}

TensorScope::Found TensorScope::find(const std::vector<TensorRequest>& requests) const {
  const std::string first = path_ + requests.front().name;
  const bool has_parts = has_module(requests.front().name);
  for (const FileLayout* layout : {&context_->layout, &shared_layout()}) {
    for (const FusionRow& fusion : layout->fusions) {
      if (requests.size() == 1 || fusion.first_part != first) continue;
      for (const std::string& path : paths(fusion.gguf, fusion.hf)) {
        // Converters that split a published matrix may leave it in the file too.
        if (has_parts && fusion.is_published) checkpoint_->ignore(path + ".weight");
        const bool is_expected = fusion.is_exported || (fusion.is_published && !checkpoint_->is_gguf());
        if (has_parts || (!is_expected && !checkpoint_->has_module(path))) continue;
        const StoredMatrix fused = checkpoint_->matrix(path, fused_shape(requests));
        if (fusion.is_exported && context_->exported != nullptr) {
          context_->exported->tensors[fmt::format("{}{}.weight", gguf_prefix_, fusion.gguf.front())] = {
              fused_shape(requests), fused};
        }
        return {fusion.split(fused, requests, config()), fusion.is_exported};
      }
    }
  }
  Found found;
  for (const auto& [name, shape] : requests)
    found.stacks.push_back(
        unstack(checkpoint_->matrix(module_path(name), shape), shape.size() > 2 ? shape[0] : 1));
  return found;
}

MatrixStack TensorScope::quantized(std::string_view name, MatrixStack stack) const {
  if (context_->recipe == nullptr) return stack;
  const std::string role = gguf_name(name, ".weight");
  for (StoredMatrix& matrix : stack) matrix = context_->recipe->for_memory(role, matrix);
  return stack;
}

MatrixStack TensorScope::declare(const TensorRequest& request, MatrixStack stack) const {
  if (context_->exported != nullptr) export_tensor(request, ".weight", stacked(stack));
  return quantized(request.name, std::move(stack));
}

std::vector<MatrixStack> TensorScope::matrices(const std::vector<TensorRequest>& requests) const {
  auto [stacks, is_exported] = find(requests);
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    stacks[i] = is_exported ? quantized(requests[i].name, std::move(stacks[i]))
                            : declare(requests[i], std::move(stacks[i]));
  }
  return stacks;
}

StoredMatrix TensorScope::matrix_or_halves(const TensorRequest& request, std::string_view left,
                                           std::string_view right) const {
  if (!has_module(left)) return matrix(request);
  const auto half = [&](std::string_view name) {
    return checkpoint_->matrix(module_path(name), {request.shape[0], request.shape[1] / 2});
  };
  return declare(request, {side_by_side(half(left), half(right))}).front();
}

std::vector<FloatTensor> TensorScope::float_matrices(const std::vector<TensorRequest>& requests) const {
  std::vector<FloatTensor> tensors;
  for (const MatrixStack& stack : find(requests).stacks) {
    const TensorRequest& request = requests[tensors.size()];
    const StoredMatrix& stored = stack.front();
    tensors.push_back(
        {computed_floats(stored.rows, stored.cols, [stored] { return stored.read_floats(); }), {stored}});
    export_tensor(request, ".weight", tensors.back().values);
  }
  return tensors;
}

FloatTensor TensorScope::vector(const TensorRequest& request, std::string_view suffix,
                                Transform::FromHf fallback) const {
  const std::string path = path_of(request.name, suffix) + std::string(suffix);
  Transform::FromHf from_hf = row_of(request.name)->transform.from_hf;
  if (from_hf == nullptr) from_hf = fallback;
  if (from_hf == nullptr || checkpoint_->is_gguf()) from_hf = as_stored;
  FloatTensor tensor = from_hf(*this, {path, request.shape});
  export_tensor(request, suffix, tensor.values);
  return tensor;
}

FloatTensor TensorScope::parameter(const TensorRequest& request) const {
  return vector(request, "", nullptr);
}

FloatTensor TensorScope::norm_weight(const TensorRequest& request) const {
  return vector(request, ".weight", context_->has_zero_centered_norms ? plus_one : nullptr);
}

FloatTensor TensorScope::bias(const TensorRequest& request) const {
  return vector(request, ".bias", nullptr);
}

}  // namespace sluice
