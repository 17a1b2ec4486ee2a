#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ops/backend.h"

namespace sluice {

struct CpuOptions {
  std::size_t threads = 0;   // 0 takes one for each usable core
  std::string isa = "auto";  // or one of cpu::available_isas()
  Precision precision = Precision::kFast;
  std::optional<CacheType> cache = {};  // by default kQ16 if fast, and kF32 if exact
};

std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options);

}  // namespace sluice
