#include "ops/cpu/isa.h"

#include <fmt/format.h>

#if defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/error.h"
#include "ops/cpu/kernels.h"

namespace sluice::cpu {
namespace {

struct Isa {
  const char* name;
  Kernels (*kernels)();
};

std::vector<Isa> usable() {
  std::vector<Isa> isas;
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (has_avx512 && __builtin_cpu_supports("avx512vnni")) isas.push_back({"avx512", avx512::kernels});
  if (has_avx512) isas.push_back({"avx512bw", avx512bw::kernels});
  if (has_avx2) isas.push_back({"avx2", avx2::kernels});
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) isas.push_back({"neon", neon::kernels});
#endif
  isas.push_back({"portable", portable::kernels});
  return isas;
}

}  // namespace

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : usable()) names.emplace_back(isa.name);
  return names;
}

Kernels kernels_for(std::string_view isa) {
  for (const Isa& candidate : usable()) {
    if (candidate.name == isa) return candidate.kernels();
  }
  fail("the instruction set '{}' is not available here; choose from {}", isa,
       fmt::join(available_isas(), ", "));
}

}  // namespace sluice::cpu
