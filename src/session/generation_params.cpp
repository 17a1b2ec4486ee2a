#include "session/generation_params.h"

#include <fmt/format.h>

#include <random>

namespace sluice::session {

std::string new_id(std::string_view prefix) {
  thread_local std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

}  // namespace sluice::session
