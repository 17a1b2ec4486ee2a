#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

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

// Loops over the whole vocabulary work in blocks of this size, within which they are vectorized.
constexpr std::size_t kRun = 256;

std::span<const float> run_at(std::span<const float> values, std::size_t first) {
  return values.subspan(first, std::min(kRun, values.size() - first));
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

constexpr float kMasked = -std::numeric_limits<float>::infinity();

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
  if (settings_.repetition_penalty == 1) return;
  prompt = prompt.last(std::min(prompt.size(), settings_.penalty_window));
  prompt_.assign(prompt.begin(), prompt.end());
}

Token Sampler::next(std::span<const float> logits, const LogitsProcessor& process_logits) {
  scores_.assign(logits.begin(), logits.end());
  adjust(process_logits);
  if (settings_.temperature == 0) return accept(argmax(scores_));
  if (settings_.top_k != 0 && settings_.top_k < scores_.size()) apply_top_k(settings_.top_k);
  return accept(draw_from_scores());
}

// Each unknown logit is first taken to be as large as it can be.
std::optional<Token> Sampler::next(const TopLogits& top, const LogitsProcessor& process_logits) {
  const bool is_greedy = settings_.temperature == 0;
  const std::size_t count = is_greedy ? 1 : settings_.top_k < top.vocabulary ? settings_.top_k : 0;
  if (top.largest.empty() || count > top.largest.size()) return std::nullopt;
  scores_.assign(top.vocabulary, top.bound);
  for (const auto& [value, token] : top.largest) scores_[token] = value;
  adjust(process_logits);
  if (count == 0) {
    const std::optional<Token> token = draw_from_largest(top);
    return token ? std::optional(accept(*token)) : std::nullopt;
  }
  // If no unknown logit is among the best even so, their true values change nothing.
  apply_top_k(count);
  for (const auto& [score, token] : candidates_) {
    if (score != kMasked && std::ranges::find(top.largest, token, &Logit::token) == top.largest.end())
      return std::nullopt;
  }
  return accept(is_greedy ? candidates_.front().token : draw_from_scores());
}

void Sampler::adjust(const LogitsProcessor& process_logits) {
  if (counts_.size() != scores_.size()) {
    counts_.resize(scores_.size());
    seen_.reserve(scores_.size());
    candidates_.reserve(scores_.size());
    scratch_.reserve(scores_.size());
    if (!has_window()) {
      for (const Token token : std::exchange(prompt_, {})) remember(token, 0);
    }
  }
  if (has_window()) count_window();
  candidates_.clear();
  penalize();
  if (process_logits) process_logits(scores_);
}

Token Sampler::accept(Token token) {
  has_window() ? reply_.push_back(token) : remember(token, 1);
  ++position_;
  return token;
}

void Sampler::count_window() {
  for (const Token token : seen_) counts_[token] = 0;
  seen_.clear();
  const std::size_t own = std::min(reply_.size(), settings_.penalty_window);
  for (const Token token : std::span(prompt_).last(std::min(prompt_.size(), settings_.penalty_window - own)))
    remember(token, 0);
  for (const Token token : std::span(reply_).last(own)) remember(token, 1);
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
      std::pop_heap(candidates_.begin(), candidates_.end(), kRanksHigher);
      candidates_.pop_back();
    }
    candidates_.push_back({scores_[i], static_cast<Token>(i)});
    std::push_heap(candidates_.begin(), candidates_.end(), kRanksHigher);
  }
  std::sort_heap(candidates_.begin(), candidates_.end(), kRanksHigher);
  scores_.resize(count);
  for (std::size_t i = 0; i < count; ++i) scores_[i] = candidates_[i].score;
}

Token Sampler::draw_from_scores() {
  weigh(scores_, largest(scores_), settings_.temperature);
  const std::size_t index = draw(scores_, settings_, uniform(settings_.seed, position_), scratch_);
  return candidates_.empty() ? static_cast<Token>(index) : candidates_[index].token;
}

std::optional<Token> Sampler::draw_from_largest(const TopLogits& top) {
  float best = kMasked;
  for (const Logit& logit : top.largest) {
    candidates_.push_back({std::exchange(scores_[logit.token], kMasked), logit.token});
    best = std::max(best, candidates_.back().score);
  }
  const float best_unknown = largest(scores_);
  if (best_unknown >= best) return std::nullopt;
  for (Candidate& each : candidates_) weigh({&each.score, 1}, best, settings_.temperature);
  return draw_within(candidates_, bound_unknown_weights(top, best, best_unknown), settings_,
                     uniform(settings_.seed, position_));
}

// `top` has the sum of the unknown weights before any penalty, bias or mask. A token that one of those has
// changed takes at most the bound's weight out of that sum, and adds at most the weight of its score.
UnknownWeights Sampler::bound_unknown_weights(const TopLogits& top, float best, float best_unknown) {
  if (best_unknown == kMasked) return {};
  const double temperature = settings_.temperature;
  const auto weight_of = [&](float score) { return std::exp((double{score} - best) / temperature); };
  double changed_sum = 0;
  // A repetition penalty may leave the bound as it is, and still change the logits below it.
  if (settings_.has_penalties()) {
    for (const Token token : seen_) changed_sum += weight_of(std::exchange(scores_[token], kMasked));
  }
  double unchanged = 0;
  for (std::size_t first = 0; first < scores_.size(); first += kRun) {
    const std::span<const float> run = run_at(scores_, first);
    std::uint32_t at_bound = 0;
    std::uint32_t masked = 0;
    for (const float score : run) {
      at_bound += score == top.bound ? 1 : 0;
      masked += score == kMasked ? 1 : 0;
    }
    unchanged += at_bound;
    if (at_bound + masked == run.size()) continue;
    for (const float score : run) changed_sum += score == top.bound ? 0 : weight_of(score);
  }
  const double changed = static_cast<double>(top.vocabulary - top.largest.size()) - unchanged;
  const double unit = unchanged == 0 ? 0 : weight_of(top.bound);
  // The slack covers the errors of weigh() and of `top`, and a bias that is too small to change the bound.
  const double slack = std::exp(std::min(1e-4 + std::abs(top.bound) * 0x1p-23 / temperature, 100.0));
  return {.least_sum = std::max(top.others / slack - changed, 0.0) * unit / slack,
          .most_sum = (std::min(top.others, unchanged) * unit + changed_sum) * slack,
          .ceiling = weight_of(best_unknown) * slack};
}

}  // namespace sluice
