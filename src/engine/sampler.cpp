#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "base/error.h"
#include "base/numeric.h"

namespace sluice {
namespace {

// SplitMix64's finalizer.
std::uint64_t scramble(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Returns a random number in [0, 1) that depends only on the seed and the position.
double uniform(std::uint64_t seed, std::uint64_t position) {
  return static_cast<double>(scramble(scramble(seed) + position) >> 11) * 0x1p-53;
}

constexpr auto kBetter = [](const auto& a, const auto& b) {
  return a.score != b.score ? a.score > b.score : a.token < b.token;
};

// Loops over the whole vocabulary work in blocks of this size, within which they are vectorized.
constexpr std::size_t kRun = 256;

std::span<const float> run_at(std::span<const float> values, std::size_t first) {
  return values.subspan(first, std::min(kRun, values.size() - first));
}

float largest(std::span<const float> values) {
  float top = values[0];
#pragma omp simd reduction(max : top)
  for (std::size_t i = 0; i < values.size(); ++i) top = values[i] > top ? values[i] : top;
  return top;
}

float sum_of(std::span<const float> values) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::size_t i = 0; i < values.size(); ++i) sum += values[i];
  return sum;
}

std::size_t index_of_largest(std::span<const float> values) {
  std::size_t best_run = 0;
  float top = values[0];
  for (std::size_t first = 0; first < values.size(); first += kRun) {
    if (const float here = largest(run_at(values, first)); here > top)
      std::tie(top, best_run) = std::pair(here, first);
  }
  return std::find(values.begin() + static_cast<std::ptrdiff_t>(best_run), values.end(), top) -
         values.begin();
}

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

void drop_below(float least, std::span<float> weights) {
  for (float& weight : weights) weight = weight < least ? 0 : weight;
}

// The index at which the running sum passes `share` of the total.
std::size_t index_at_share(std::span<const float> weights, double share) {
  double total = 0;
  for (std::size_t first = 0; first < weights.size(); first += kRun) total += sum_of(run_at(weights, first));
  double left = share * total;
  std::size_t first = 0;
  for (; first + kRun < weights.size() && left >= sum_of(run_at(weights, first)); first += kRun)
    left -= sum_of(run_at(weights, first));
  for (std::size_t i = first; i < weights.size(); ++i) {
    left -= weights[i];
    if (left < 0) return i;
  }
  return index_of_largest(weights);  // rounding has left the running sum just short
}

}  // namespace

Token argmax(std::span<const float> logits) { return static_cast<Token>(index_of_largest(logits)); }

Token argmax(const TopLogits& top) {
  return std::ranges::max(top.largest, {},
                          [](const Logit& logit) { return std::pair(logit.value, -logit.token); })
      .token;
}

Sampler::Sampler(const Sampling& settings, std::span<const Token> prompt)
    : settings_(settings), position_(prompt.size()) {
  settings_.check();
  if (settings_.repetition_penalty != 1) prompt_.assign(prompt.begin(), prompt.end());
}

Token Sampler::next(std::span<const float> logits, const LogitsProcessor& process_logits) {
  scores_.assign(logits.begin(), logits.end());
  adjust(process_logits);
  if (settings_.temperature == 0) return accept(argmax(scores_));
  if (settings_.top_k != 0 && settings_.top_k < scores_.size()) apply_top_k(settings_.top_k);
  return accept(draw());
}

bool Sampler::takes_top_logits() const {
  constexpr std::size_t kMaxTopK = 128;
  return settings_.temperature == 0 || (settings_.top_k != 0 && settings_.top_k <= kMaxTopK);
}

// Each unknown logit is taken to be as large as it can be. If none of them is among the best even so, their
// true values change nothing.
std::optional<Token> Sampler::next(const TopLogits& top, const LogitsProcessor& process_logits) {
  const std::size_t count = settings_.temperature == 0 ? 1 : settings_.top_k;
  if (!takes_top_logits() || count >= top.vocabulary || count > top.largest.size()) return std::nullopt;
  scores_.assign(top.vocabulary, top.bound);
  for (const auto& [value, token] : top.largest) scores_[token] = value;
  adjust(process_logits);
  apply_top_k(count);
  for (const auto& [score, token] : candidates_) {
    const bool is_masked = score == -std::numeric_limits<float>::infinity();
    if (!is_masked && std::ranges::find(top.largest, token, &Logit::token) == top.largest.end())
      return std::nullopt;
  }
  return accept(settings_.temperature == 0 ? candidates_.front().token : draw());
}

void Sampler::adjust(const LogitsProcessor& process_logits) {
  if (counts_.size() != scores_.size()) {
    counts_.resize(scores_.size());
    seen_.reserve(scores_.size());
    candidates_.reserve(scores_.size());
    border_.reserve(scores_.size());
    for (const Token token : std::exchange(prompt_, {})) remember(token, 0);
  }
  candidates_.clear();
  penalize();
  if (process_logits) process_logits(scores_);
}

Token Sampler::accept(Token token) {
  remember(token, 1);
  ++position_;
  return token;
}

void Sampler::remember(Token token, std::uint32_t count) {
  if (counts_.at(token) == 0) {
    seen_.push_back(token);
    counts_[token] = 1;
  }
  counts_[token] += count;
}

void Sampler::penalize() {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const Token token : seen_) {
    float& logit = scores_[token];
    logit = logit > 0 ? logit / settings_.repetition_penalty : logit * settings_.repetition_penalty;
    if (const std::uint32_t count = counts_[token] - 1; count > 0) {
      logit -= settings_.presence_penalty + settings_.frequency_penalty * static_cast<float>(count);
    }
    logit = std::clamp(logit, -kLargest, kLargest);
  }
}

// Applies top-k: leaves only the scores of `candidates_`, best first.
void Sampler::apply_top_k(std::size_t count) {
  for (std::size_t i = 0; i < scores_.size(); ++i) {
    if (candidates_.size() == count) {  // a heap, with the worst on top
      if (i % kRun == 0 && largest(run_at(scores_, i)) <= candidates_.front().score) {
        i += kRun - 1;
        continue;
      }
      if (scores_[i] <= candidates_.front().score) continue;
      std::pop_heap(candidates_.begin(), candidates_.end(), kBetter);
      candidates_.pop_back();
    }
    candidates_.push_back({scores_[i], static_cast<Token>(i)});
    std::push_heap(candidates_.begin(), candidates_.end(), kBetter);
  }
  std::sort_heap(candidates_.begin(), candidates_.end(), kBetter);
  scores_.resize(count);
  for (std::size_t i = 0; i < count; ++i) scores_[i] = candidates_[i].score;
}

// Applies top-p: keeps the fewest largest weights that reach top_p of the total. A histogram of their leading
// bits finds the bin in which that happens, and only that bin is sorted.
void Sampler::apply_top_p() {
  constexpr int kShift = 19;
  constexpr std::size_t kBins = (std::bit_cast<std::uint32_t>(1.0F) >> kShift) + 1;
  const auto bin_of = [](float weight) { return std::bit_cast<std::uint32_t>(weight) >> kShift; };
  std::array<double, kBins> masses{};
  for (const float weight : scores_) masses[bin_of(weight)] += weight;
  double missing = settings_.top_p * std::accumulate(masses.begin(), masses.end(), 0.0);
  std::uint32_t bin = kBins - 1;
  for (; bin > 0 && masses[bin] < missing; --bin) missing -= masses[bin];

  border_.clear();
  constexpr std::size_t kShortRun = 32;  // most blocks of this size have no weight in the bin
  const std::span<const float> weights = scores_;
  for (std::size_t first = 0; first < weights.size(); first += kShortRun) {
    const std::size_t end = std::min(first + kShortRun, weights.size());
    std::uint32_t hits = 0;
    for (std::size_t i = first; i < end; ++i) hits += bin_of(weights[i]) == bin ? 1 : 0;
    if (hits == 0) continue;
    for (std::size_t i = first; i < end; ++i) {
      if (bin_of(weights[i]) == bin) border_.push_back({weights[i], static_cast<Token>(i)});
    }
  }
  std::sort(border_.begin(), border_.end(), kBetter);
  drop_below(std::bit_cast<float>((bin + 1) << kShift), scores_);
  for (const Candidate& candidate : border_) {
    scores_[candidate.token] = candidate.score;
    missing -= candidate.score;
    if (missing <= 0) break;
  }
}

Token Sampler::draw() {
  const float top = largest(scores_);
  const float factor =
      std::min(std::numbers::log2e_v<float> / settings_.temperature, std::numeric_limits<float>::max());
  for (float& score : scores_) score = power_of_two((score - top) * factor);
  if (settings_.top_p < 1) apply_top_p();
  if (settings_.min_p > 0) drop_below(settings_.min_p, scores_);
  const std::size_t index = index_at_share(scores_, uniform(settings_.seed, position_));
  return candidates_.empty() ? static_cast<Token>(index) : candidates_[index].token;
}

}  // namespace sluice
