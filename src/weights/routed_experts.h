#pragma once

#include "weights/expert_cache.h"

namespace sluice {

// Experts [first, end) of a layer.
struct ExpertRange {
  std::size_t first = 0;
  std::size_t end = 0;

  std::size_t size() const { return end - first; }
  bool contains(std::size_t expert) const { return first <= expert && expert < end; }
};

// Has other ranks compute the experts that this rank does not hold, for expert parallelism. See
// ExpertProvider.
class ExpertDelegate {
 public:
  virtual ~ExpertDelegate() = default;
  virtual void dispatch(const MoeArgs& op) = 0;
  virtual void combine(const MoeArgs& op, Tensor outputs) = 0;
};

// One layer's routed experts, which may be resident, cached from disk, or on another rank.
class RoutedExperts : public ExpertProvider {
 public:
  // Each expert lists its matrices as the gate, up and down projections.
  RoutedExperts(std::vector<WeightList> experts, Activation activation, std::size_t top_k);

  std::size_t count() const override { return experts_.size(); }
  std::size_t width() const { return weights_.front().gate->cols; }
  std::size_t intermediate_size() const override { return weights_.front().gate->rows; }
  std::size_t top_k() const { return top_k_; }
  double chosen_share() const { return static_cast<double>(top_k_) / static_cast<double>(count()); }
  std::span<const WeightList> all() const { return experts_; }
  std::span<const WeightList> held() const { return all().subspan(held_.first, held_.size()); }

  // Restricts this rank to a range of the experts. Call it before loading. Without a delegate, no token may
  // be routed to an expert outside the range.
  void hold(ExpertRange range, ExpertDelegate* delegate = nullptr);
  void use_cache(std::unique_ptr<ExpertCache> cache) { cache_ = std::move(cache); }

  void provide(std::span<const std::size_t> wanted, const Consumer& consume) const override;
  const Mlp& weights(std::size_t expert) const override { return weights_[expert]; }
  bool holds(std::size_t expert) const override { return held_.contains(expert); }
  bool is_resident() const override { return !cache_; }
  bool is_kept(std::size_t expert) const override { return !cache_ || cache_->has(expert); }
  void dispatch(const MoeArgs& op) const override;
  void combine(const MoeArgs& op, Tensor outputs) const override;

 private:
  std::vector<WeightList> experts_;
  std::vector<Mlp> weights_;
  std::size_t top_k_;
  ExpertRange held_;
  ExpertDelegate* delegate_ = nullptr;
  std::unique_ptr<ExpertCache> cache_;  // null if all of this rank's experts are resident
};

}  // namespace sluice
