// The locality of trained routers, which random weights lack.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <vector>

namespace sluice::check {

struct RecencyCoverage {
  double experts;  // a share of a layer's experts: the most recently used
  double routes;   // the share of the next token's routes that go to them
};

// The two inner points are of Qwen3.8-Flash-Next, as reported in llama.cpp's pull request 27861.
inline constexpr std::array<RecencyCoverage, 4> kRecencyCoverage = {
    {{0, 0}, {0.125, 0.67}, {0.25, 0.81}, {1, 1}}};

// Returns the share of routes that a cache of this share of the experts serves. Real curves are concave, so
// joining the points by lines errs on the low side.
inline double expected_hit_rate(double experts) {
  const auto* high = std::ranges::lower_bound(kRecencyCoverage.begin() + 1, kRecencyCoverage.end() - 1,
                                              experts, {}, &RecencyCoverage::experts);
  const RecencyCoverage& low = high[-1];
  return low.routes + (high->routes - low.routes) * (experts - low.experts) / (high->experts - low.experts);
}

// Draws one layer's routes, token by token. An eighth of the experts must be at least `top_k`.
class RouteSource {
 public:
  RouteSource(std::size_t experts, std::size_t top_k, bool has_locality, unsigned seed)
      : by_recency_(experts), top_k_(top_k), has_locality_(has_locality), random_(seed) {
    std::iota(by_recency_.begin(), by_recency_.end(), 0);
  }

  std::vector<std::uint32_t> next() {
    std::vector<std::uint32_t> chosen;
    while (chosen.size() < top_k_) {
      const auto [first, end] = draw_ranks();
      std::uint32_t expert = 0;
      do {
        expert = by_recency_[first + random_() % (end - first)];
      } while (std::ranges::count(chosen, expert) != 0);
      chosen.push_back(expert);
    }
    std::stable_partition(by_recency_.begin(), by_recency_.end(),
                          [&](std::uint32_t each) { return std::ranges::count(chosen, each) != 0; });
    return chosen;
  }

 private:
  // Returns a range of ranks by recency, each as likely as kRecencyCoverage says.
  std::pair<std::size_t, std::size_t> draw_ranks() {
    if (!has_locality_) return {0, by_recency_.size()};
    const double share = std::uniform_real_distribution<double>()(random_);
    const auto* high = std::ranges::upper_bound(kRecencyCoverage, share, {}, &RecencyCoverage::routes);
    const auto rank = [&](double experts) {
      return static_cast<std::size_t>(experts * static_cast<double>(by_recency_.size()));
    };
    return {rank(high[-1].experts), rank(high->experts)};
  }

  std::vector<std::uint32_t> by_recency_;
  std::size_t top_k_;
  bool has_locality_;
  std::mt19937 random_;
};

}  // namespace sluice::check
