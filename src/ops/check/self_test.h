// Compares a backend's operations with another's on seeded operands, and needs no files.
#pragma once

#include <functional>
#include <string>

#include "ops/check/workbench.h"

namespace sluice::check {

// An operation that is ready to run. Each call of `run` must take rows of `out` that follow those already
// run.
struct Trial {
  std::function<void(std::size_t first, std::size_t count)> run;
  Tensor out;
};

struct Case {
  std::string name;
  double tolerance = 0;  // the maximum error, as a fraction of the largest value
  std::function<Trial(Workbench&)> set_up;
  // The minimum memory traffic or arithmetic of one run. A case sets the one that bounds its speed, or
  // neither.
  double bytes = 0;
  double multiply_adds = 0;
};

// kQuick reaches every kernel in a fraction of a second. kReal has the shapes of Kimi Linear and similar
// models.
enum class Scale { kQuick, kReal };

// Returns the test cases for a backend with these settings.
std::vector<Case> list_cases(Scale scale, Precision precision, KvCacheType cache);

// Returns the cases in which all backends of fast precision must give the same bits.
std::vector<Case> list_equality_cases();

struct Verdict {
  double error = 0;
  bool is_close = false;
  bool is_batch_invariant = false;  // batch invariance: the bits are the same when the last row runs alone

  bool passes() const { return is_close && is_batch_invariant; }
};

// Runs a case on both backends, and checks `backend` against the results of `reference`.
Verdict compare(const Case& test, Backend& backend, Backend& reference);
// Returns the best time of one run of the case.
double measure_seconds(const Case& test, Backend& backend);

// Checks the quick cases against the reference backend, and the equality cases against `cpu`. Throws at the
// first mismatch.
void require_self_test(Backend& backend, Precision precision, Backend& cpu);

}  // namespace sluice::check
