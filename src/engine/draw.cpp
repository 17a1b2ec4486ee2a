#include "engine/draw.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numbers>
#include <utility>

namespace sluice {
namespace {

// Computes 2^x for x <= 0, within 4e-6; exactly 1 at 0, and 0 below -100. Unlike a library call, it can be
// vectorized.
float power_of_two(float x) {
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = x + kRounder;
  const float rest = x - (shifted - kRounder);
  const float series =
      1 + rest * (0.69314718F +
                  rest * (0.24022651F + rest * (0.05550411F + rest * (0.00961813F + rest * 0.00133336F))));
  return x < -100 ? 0 : series * std::bit_cast<float>((std::bit_cast<std::uint32_t>(shifted) + 127) << 23);
}

double sum_from(float least, std::span<const float> weights) {
  double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(16)
  for (std::size_t i = 0; i < weights.size(); ++i) sum += weights[i] < least ? 0 : weights[i];
  return sum;
}

// Calls visit(first, end) for each short run of the weights in which one passes `test`.
template <class Test, class Visit>
void for_runs_with(std::span<const float> weights, const Test& test, const Visit& visit) {
  constexpr std::size_t kRun = 32;
  std::size_t first = 0;
  for (; first + kRun <= weights.size(); first += kRun) {
    std::uint32_t hits = 0;
#pragma omp simd reduction(| : hits)
    for (std::size_t i = 0; i < kRun; ++i) hits |= test(weights[first + i]) ? ~0U : 0U;
    if (hits != 0) visit(first, first + kRun);
  }
  visit(first, weights.size());
}

// The first tokens in the ranking.
struct Prefix {
  Token last = 0;
  double sum = 0;
};

// Takes sorted candidates until the sum, which starts at `before`, reaches `target`.
Prefix take_until(double target, std::span<const Candidate> ranked, double before = 0) {
  Prefix prefix{.sum = before};
  for (const auto& [weight, token] : ranked) {
    prefix = {token, prefix.sum + weight};
    if (prefix.sum >= target) break;
  }
  return prefix;
}

// Ranks weights only as far as needed. A histogram of their leading bits finds the bin in which the running
// sum reaches a target, and only that bin is sorted.
class Ranking {
 public:
  // No target may need the weights below `least`.
  Ranking(std::span<const float> weights, float least) : weights_(weights) {
    for_runs_with(
        weights, [least](float weight) { return weight >= least; },
        [&](std::size_t first, std::size_t end) {
          for (const float weight : weights.subspan(first, end - first)) sums_[bin_of(weight)] += weight;
        });
  }

  // A weight of 0 is never taken.
  Prefix prefix_reaching(double target, std::vector<Candidate>& border) const {
    std::uint32_t bin = kBins - 1;
    double before = 0;
    for (std::uint32_t next = bin - 1; next > 0 && before + sums_[bin] < target; --next) {
      if (sums_[next] != 0) before += sums_[std::exchange(bin, next)];
    }
    const auto is_in_bin = [bin](float weight) { return bin_of(weight) == bin; };
    border.clear();
    for_runs_with(weights_, is_in_bin, [&](std::size_t first, std::size_t end) {
      for (std::size_t i = first; i < end; ++i) {
        if (is_in_bin(weights_[i])) border.push_back({weights_[i], static_cast<Token>(i)});
      }
    });
    std::ranges::sort(border, kRanksHigher);
    return take_until(target, border, before);
  }

 private:
  static constexpr int kShift = 18;
  static constexpr std::uint32_t kBins = (std::bit_cast<std::uint32_t>(1.0F) >> kShift) + 1;
  static std::uint32_t bin_of(float weight) { return std::bit_cast<std::uint32_t>(weight) >> kShift; }

  std::span<const float> weights_;
  std::array<double, kBins> sums_{};
};

double sum_from(float least, std::span<const Candidate> candidates) {
  double sum = 0;
  for (const Candidate& each : candidates) sum += each.score < least ? 0 : each.score;
  return sum;
}

}  // namespace

float largest(std::span<const float> values) {
  float top = values[0];
#pragma omp simd reduction(max : top)
  for (std::size_t i = 0; i < values.size(); ++i) top = values[i] > top ? values[i] : top;
  return top;
}

void weigh(std::span<float> scores, float top, float temperature) {
  const float factor =
      std::min(std::numbers::log2e_v<float> / temperature, std::numeric_limits<float>::max());
  for (float& score : scores) score = power_of_two((score - top) * factor);
}

std::size_t draw(std::span<const float> weights, const Sampling& settings, double share,
                 std::vector<Candidate>& scratch) {
  const double total = sum_from(0, weights);
  const double furthest = settings.top_p < 1 ? settings.top_p : share;
  // All weights below this together are half of what lies beyond the furthest target.
  const Ranking ranking(weights,
                        static_cast<float>((1 - furthest) * total / 2 / static_cast<double>(weights.size())));
  double kept = total;
  if (settings.top_p < 1) kept = ranking.prefix_reaching(settings.top_p * total, scratch).sum;
  if (settings.min_p > 0) kept = std::min(kept, sum_from(settings.min_p, weights));
  return ranking.prefix_reaching(share * kept, scratch).last;
}

// A larger sum can only move the draw down the ranking, so it is enough that both bounds give the same token.
std::optional<Token> draw_within(std::span<Candidate> known, UnknownWeights unknown, const Sampling& settings,
                                 double share) {
  // This covers the rounding of draw()'s sums, whose order is another.
  constexpr double kMargin = 1e-9;
  std::ranges::sort(known, kRanksHigher);
  const std::span<const Candidate> ranked(
      known.begin(), std::ranges::partition_point(
                         known, [&](const Candidate& each) { return each.score > unknown.ceiling; }));
  const double known_sum = sum_from(0, known);
  const double ranked_sum = sum_from(0, ranked);
  double least = (known_sum + unknown.least_sum) * (1 - kMargin);
  double most = (known_sum + unknown.most_sum) * (1 + kMargin);
  if (settings.top_p < 1) {
    least *= settings.top_p;
    most *= settings.top_p;
    least = std::max(least, take_until(least, ranked).sum);
    most = most <= ranked_sum ? take_until(most, ranked).sum : most + unknown.ceiling;
  }
  if (settings.min_p > 0) {
    const double kept = sum_from(settings.min_p, known);
    least = std::min(least, kept);
    most = std::min(most, settings.min_p > unknown.ceiling ? kept : kept + unknown.most_sum);
  }
  least *= share * (1 - kMargin);
  most *= share * (1 + kMargin);
  const Token token = take_until(least, ranked).last;
  if (most >= ranked_sum || take_until(most, ranked).last != token) return std::nullopt;
  return token;
}

}  // namespace sluice
