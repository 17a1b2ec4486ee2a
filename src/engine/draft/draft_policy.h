// How many drafts pay, by what has been measured. Knows no model.
#pragma once

#include <array>
#include <cstddef>

namespace sluice {

// The chance that a guess is right, given that those before it were. It is learnt apart for each amount of
// evidence: the length of the match that the guess continues, or the like.
class Acceptance {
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

// The time of a pass as a line over its rows. The level follows the last few passes, since it grows with the
// context; the slope only moves when the rows vary.
class PassCost {
 public:
  void learn(std::size_t rows, double seconds);

  bool is_known() const { return seconds_ > 0; }
  double seconds(std::size_t rows) const;
  double seconds_per_row() const { return slope() * seconds(1); }

 private:
  // As a share of a pass of one row.
  double slope() const;

  double rows_ = 0;
  double seconds_ = 0;
  // They start as if a few passes had shown a slope of a quarter.
  double covariance_ = 1;
  double variance_ = 4;
};

// The tokens that a pass is expected to yield, and its time.
struct PassEstimate {
  double tokens = 0;
  double seconds = 0;

  // Adds to the pass those of one stream's first `most` drafts that raise its rate, and returns their number.
  std::size_t add_drafts(const Acceptance& acceptance, std::size_t evidence, std::size_t most,
                         double seconds_each);
};

}  // namespace sluice
