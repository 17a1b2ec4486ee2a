#include "ops/check/self_test.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ops/reference/reference_backend.h"

namespace sluice::check {
namespace {

Floats result_of(const Case& test, Backend& backend, bool last_runs_alone) {
  Workbench bench(backend);
  const auto [run, out] = test.set_up(bench);
  const std::size_t first = last_runs_alone ? out.rows - 1 : 0;
  if (first > 0) run(0, first);
  run(first, out.rows - first);
  return bench.read(out);
}

}  // namespace

Verdict compare(const Case& test, Backend& backend, Backend& reference) {
  const Floats got = result_of(test, backend, false);
  Floats errors = result_of(test, reference, false);
  const double size = largest_magnitude(errors);
  std::ranges::transform(errors, got, errors.begin(), std::minus());
  const double error = largest_magnitude(errors) / size;
  return {error, error <= test.tolerance, result_of(test, backend, true) == got};
}

double measure_seconds(const Case& test, Backend& backend) {
  constexpr double kLongEnough = 0.01;  // seconds; hides the cost of wait()
  constexpr std::size_t kMaxRuns = 256;
  Workbench bench(backend, true);
  const auto [run, out] = test.set_up(bench);
  double best = std::numeric_limits<double>::infinity();
  // On a GPU, the third of several equal rounds is the first that only replays a CUDA graph.
  for (std::size_t runs = 1, rounds = 0; rounds < 5;) {
    const Stopwatch stopwatch;
    for (std::size_t i = 0; i < runs; ++i) run(0, out.rows);
    backend.wait();
    const double seconds = stopwatch.seconds();
    if (seconds < kLongEnough && runs < kMaxRuns && rounds == 0) {
      runs *= 2;
    } else {
      best = std::min(best, seconds / static_cast<double>(runs));
      ++rounds;
    }
  }
  return best;
}

void require_self_test(Backend& backend, Precision precision, Backend& cpu) {
  const auto require = [&](const std::vector<Case>& cases, Backend& baseline) {
    for (const Case& test : cases) {
      const Verdict verdict = compare(test, backend, baseline);
      if (verdict.passes()) continue;
      fail("{} has failed its self-test, so it is not used: \"{}\" {}; 'sluice self-test' tells more",
           backend.description(), test.name,
           verdict.is_close ? "depends on its batch"
                            : fmt::format("is off by {:.2g} of its size", verdict.error));
    }
  };
  ReferenceBackend reference;
  require(list_cases(Scale::kQuick, precision, backend.kv_cache_type()), reference);
  if (precision == Precision::kFast) require(list_equality_cases(), cpu);
}

}  // namespace sluice::check
