// Estimates from measurements how many draft tokens are worth verifying. This code is independent of any
// model.
#pragma once

#include <array>
#include <cstddef>

namespace sluice {

// Estimates the probability that a draft token is accepted, given that those before it were. It is learned
// separately for each level of `evidence`, such as the length of the n-gram match that the token continues.
class AcceptanceEstimator {
 public:
  double chance(std::size_t evidence) const;
  void learn(std::size_t evidence, bool was_right);

 private:
  struct Tally {
    double right = 0;
    double all = 0;
  };

  std::array<Tally, 8> tallies_;
};

// Models the time of a forward pass as a linear function of its number of tokens. The level follows the last
// few passes, since it grows with the context. The slope changes only when the number of tokens varies.
class BatchCostModel {
 public:
  void learn(std::size_t rows, double seconds);

  bool is_known() const { return seconds_ > 0; }
  double seconds(std::size_t rows) const;
  double seconds_per_row() const { return slope() * seconds(1); }

 private:
  // The time of one more token, as a fraction of the time of a one-token pass.
  double slope() const;

  double rows_ = 0;
  double seconds_ = 0;
  // The initial covariance and variance act as if a few passes had shown a slope of 1/4.
  double covariance_ = 1;
  double variance_ = 4;
};

// The number of tokens that a forward pass is expected to yield, and its expected time.
struct BatchEstimate {
  double tokens = 0;
  double seconds = 0;

  // Adds one sequence's draft tokens, at most `most`, for as long as each raises the expected tokens per
  // second. Returns how many it added.
  std::size_t add_drafts(const AcceptanceEstimator& acceptance, std::size_t evidence, std::size_t most,
                         double seconds_each);
  bool is_faster_than(const BatchEstimate& other) const {
    return tokens * other.seconds > other.tokens * seconds;
  }
};

}  // namespace sluice
