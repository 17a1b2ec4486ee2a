#include "ops/cpu/isa.h"

#include <fmt/ranges.h>
#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/error.h"
#include "base/os.h"
#include "ops/cpu/kernels.h"

namespace sluice::cpu {
namespace {

struct Isa {
  const char* name;
  Kernels (*kernels)();
};

#if defined(__x86_64__)
// Every processor with AVX2 and FMA also has F16C.
[[maybe_unused]] bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

// Clang before 18 does not know this feature by name.
[[maybe_unused]] bool has_avx_vnni() {
  unsigned features = 0;
  unsigned unused = 0;
  return has_avx2() && __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) != 0 &&
         (features & bit_AVXVNNI) != 0;
}

[[maybe_unused]] bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

// The instruction sets that were built and that this processor has, fastest first.
std::vector<Isa> usable() {
  std::vector<Isa> isas;
#ifdef SLUICE_HAS_AVX512
  if (has_avx512() && __builtin_cpu_supports("avx512vnni")) isas.push_back({"avx512", avx512::kernels});
#endif
#ifdef SLUICE_HAS_AVX512BW
  if (has_avx512()) isas.push_back({"avx512bw", avx512bw::kernels});
#endif
#ifdef SLUICE_HAS_AVXVNNI
  if (has_avx_vnni()) isas.push_back({"avxvnni", avxvnni::kernels});
#endif
#ifdef SLUICE_HAS_AVX2
  if (has_avx2()) isas.push_back({"avx2", avx2::kernels});
#endif
#ifdef SLUICE_HAS_I8MM
  if (os::has_arm_dot_products() && os::has_arm_i8mm()) isas.push_back({"i8mm", i8mm::kernels});
#endif
#ifdef SLUICE_HAS_NEON
  if (os::has_arm_dot_products()) isas.push_back({"neon", neon::kernels});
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

std::size_t read_streams() {
#if defined(__x86_64__)
  // Zen 5, which is AMD's only family with this instruction, loses a sixth of its rate with several streams.
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512vp2intersect")) return 1;
#endif
  return kMaxTiles;
}

Kernels kernels_for(std::string_view isa) {
  for (const Isa& candidate : usable()) {
    if (candidate.name == isa) return candidate.kernels();
  }
  fail("the instruction set '{}' is not available here; choose from {}", isa,
       fmt::join(available_isas(), ", "));
}

}  // namespace sluice::cpu
