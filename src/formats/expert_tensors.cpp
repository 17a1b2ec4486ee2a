// The ways in which files hold a layer's routed experts.
#include <algorithm>

#include "base/error.h"
#include "formats/tensor_scope.h"

namespace sluice {
namespace {

class ExpertFinder {
 public:
  ExpertFinder(const TensorScope& mlp, std::size_t count, std::size_t hidden_size,
               std::size_t intermediate_size)
      : mlp_(mlp),
        files_(mlp.checkpoint()),
        count_(count),
        hidden_(hidden_size),
        intermediate_(intermediate_size) {}

  ExpertTensors find() && {
    // transformers' fused experts are parameters and not modules, so their names lack ".weight".
    const std::string suffix = files_.is_gguf() ? ".weight" : "";
    if (const std::string fused = mlp_.path_of("experts.gate_up_proj", suffix) + suffix; files_.has(fused)) {
      add_fused(fused, mlp_.path_of("experts.down_proj", suffix) + suffix);
    } else if (files_.is_gguf() || mlp_.has_module("experts.gate_proj")) {
      add_stacked([&](const std::string& name) { return mlp_.module_path("experts." + name); }, count_);
    } else {
      find_in_folder();
    }
    return std::move(found_);
  }

 private:
  void find_in_folder() {
    const std::string router = mlp_.module_path("gate");
    // The experts lie beside the router, whose own name may have several parts.
    const std::size_t mlp_end =
        router.ends_with(".router.gate") ? router.rfind("router.") : router.rfind("gate");
    const std::string prefix = router.substr(0, mlp_end);
    const auto under = [&](const char* middle) {
      return [stem = prefix + middle](const std::string& name) { return stem + name; };
    };
    if (files_.has(prefix + "experts.w13_weight")) return add_interleaved(prefix + "experts.");
    if (files_.has_module(prefix + "switch_mlp.gate_proj")) return add_stacked(under("switch_mlp."), count_);
    if (!files_.has_module(prefix + "switch_mlp.bank_hi.gate_proj"))
      return add_one_by_one(prefix + "experts.");
    // Pruned MLX builds of Kimi K3 keep their experts in two stacks of different precision.
    const std::size_t high = std::clamp<std::size_t>(
        files_.shape_of(prefix + "switch_mlp.bank_hi.gate_proj.weight").front(), 1, count_);
    add_stacked(under("switch_mlp.bank_hi."), high);
    if (high < count_) add_stacked(under("switch_mlp.bank_lo."), count_ - high);
  }

  void add_fused(const std::string& gate_up_proj, const std::string& down_proj) {
    const MatrixStack halves =
        unstack(files_.tensor(gate_up_proj, {count_, 2 * intermediate_, hidden_}), 2 * count_);
    for (std::size_t i = 0; i < halves.size(); ++i)
      (i % 2 == 0 ? found_.gate_proj : found_.up_proj).push_back(halves[i]);
    found_.down_proj = unstack(files_.tensor(down_proj, {count_, hidden_, intermediate_}), count_);
  }

  // In Inkling's files, the rows of an expert's gate and up projections alternate.
  void add_interleaved(const std::string& prefix) {
    for (const StoredMatrix& both :
         unstack(files_.matrix(prefix + "w13_weight", {count_, 2 * intermediate_, hidden_}), count_)) {
      found_.gate_proj.push_back(every_other_row(both, 0));
      found_.up_proj.push_back(every_other_row(both, 1));
    }
    found_.down_proj = unstack(files_.matrix(prefix + "w2_weight", {count_, hidden_, intermediate_}), count_);
  }

  template <class PathOf>
  void add_stacked(const PathOf& path_of, std::size_t count) {
    const auto add = [&](MatrixStack& stack, const std::string& name, std::size_t rows, std::size_t cols) {
      std::ranges::move(unstack(files_.matrix(path_of(name), {count, rows, cols}), count),
                        std::back_inserter(stack));
    };
    add(found_.gate_proj, "gate_proj", intermediate_, hidden_);
    add(found_.up_proj, "up_proj", intermediate_, hidden_);
    add(found_.down_proj, "down_proj", hidden_, intermediate_);
  }

  void add_one_by_one(const std::string& prefix) {
    const bool is_numbered = files_.has_module(prefix + "0.w1");  // as in Moonshot's files
    for (std::size_t i = 0; i < count_; ++i) {
      const auto matrix = [&](const char* name, const char* number, const Shape& shape) {
        return files_.matrix(fmt::format("{}{}.{}", prefix, i, is_numbered ? number : name), shape);
      };
      found_.gate_proj.push_back(matrix("gate_proj", "w1", {intermediate_, hidden_}));
      found_.up_proj.push_back(matrix("up_proj", "w3", {intermediate_, hidden_}));
      found_.down_proj.push_back(matrix("down_proj", "w2", {hidden_, intermediate_}));
    }
  }

  const TensorScope& mlp_;
  Checkpoint& files_;
  std::size_t count_;
  std::size_t hidden_;
  std::size_t intermediate_;
  ExpertTensors found_;
};

}  // namespace

ExpertTensors TensorScope::experts(std::size_t count, std::size_t hidden_size,
                                   std::size_t intermediate_size) const {
  ExpertTensors found = ExpertFinder(*this, count, hidden_size, intermediate_size).find();
  const bool exports_fused = context_->exported != nullptr && context_->layout.exports_fused_experts;
  if (exports_fused) {
    MatrixStack halves;
    for (std::size_t i = 0; i < count; ++i)
      halves.insert(halves.end(), {found.gate_proj[i], found.up_proj[i]});
    export_tensor({"experts.gate_up_proj", {count, 2 * intermediate_size, hidden_size}}, ".weight",
                  stacked(halves));
  }
  const auto half = [&](const std::string& name, MatrixStack& stack) {
    return exports_fused ? quantized(name, std::move(stack))
                         : declare({name, {count, intermediate_size, hidden_size}}, std::move(stack));
  };
  return {
      half("experts.gate_proj", found.gate_proj), half("experts.up_proj", found.up_proj),
      declare({"experts.down_proj", {count, hidden_size, intermediate_size}}, std::move(found.down_proj))};
}

}  // namespace sluice
