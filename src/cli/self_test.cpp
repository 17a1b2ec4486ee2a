#include "ops/check/self_test.h"

#include "cli/commands.h"
#include "cli/standard_streams.h"
#include "loading/devices.h"
#include "ops/reference/reference_backend.h"

namespace sluice::cli {
namespace {

std::string baseline_isa(const SelfTestOptions& options, const Backend& tested) {
  return tested.gpu() == nullptr ? "portable" : options.cpu.isa;
}

// Returns the backend to compare against. The reference kernels would take far too long at real shapes, so
// the full test uses the exact-precision CPU kernels, which the quick test checks against the reference.
std::unique_ptr<Backend> make_baseline_backend(const SelfTestOptions& options, const Backend& tested) {
  if (options.quick) return std::make_unique<ReferenceBackend>();
  return make_cpu_backend({options.cpu.threads, baseline_isa(options, tested), Precision::kExact});
}

std::string speed_of(const check::Case& test, double seconds, const PeakRates& ceilings) {
  std::string text = fmt::format("{:10.1f} us", 1e6 * seconds);
  const auto add = [&](double amount, double ceiling, const char* unit) {
    if (amount != 0)
      text += fmt::format("{:10.1f} {:<7}{:4.0f}%", amount / seconds / 1e9, unit,
                          100 * amount / seconds / ceiling);
  };
  add(test.bytes, ceilings.bytes_per_s, "GB/s");
  add(test.multiply_adds, ceilings.multiply_adds_per_s, "GMAC/s");
  return text;
}

}  // namespace

void self_test(const SelfTestOptions& options) {
  const std::unique_ptr<Backend> backend = make_backend(options);
  const std::unique_ptr<Backend> baseline = make_baseline_backend(options, *backend);
  print(fmt::format("{}, against {}\n", backend->description(), baseline->description()));
  PeakRates ceilings;
  if (!options.quick) {
    ceilings = backend->gpu() != nullptr ? measure_gpu_ceilings(options) : measure_cpu_ceilings(options);
    print(fmt::format(
        "ceilings: {:.1f} GB/s from memory, {:.0f} billion 8-bit multiply-adds a second (GMAC/s)\n",
        ceilings.bytes_per_s / 1e9, ceilings.multiply_adds_per_s / 1e9));
  }

  std::size_t checks = 0;
  std::size_t failed = 0;
  const auto run = [&](std::vector<check::Case> cases, Backend& expected, bool is_timed) {
    for (check::Case& listed : cases) {
      const check::Case test = std::move(listed);  // moved here to free its weights after each case
      const check::Verdict verdict = check::compare(test, *backend, expected);
      ++checks;
      failed += verdict.passes() ? 0 : 1;
      print(fmt::format("{:<48}{:<9} error {:7.1e} of {:7.1e}{}\n", test.name,
                        !verdict.is_close            ? "WRONG"
                        : verdict.is_batch_invariant ? "ok"
                                                     : "UNSTEADY",
                        verdict.error, test.tolerance,
                        is_timed ? speed_of(test, check::measure_seconds(test, *backend), ceilings) : ""));
    }
  };
  run(check::list_cases(options.quick ? check::Scale::kQuick : check::Scale::kReal, options.cpu.precision,
                        backend->kv_cache_type()),
      *baseline, !options.quick);
  if (options.cpu.precision == Precision::kFast)
    run(check::list_equality_cases(),
        *make_cpu_backend({options.cpu.threads, baseline_isa(options, *backend)}), false);
  if (failed != 0) fail("{} of {} checks have failed", failed, checks);
  print(fmt::format("all {} checks have passed\n", checks));
}

}  // namespace sluice::cli
