#include "support/support.h"

namespace sluice::test {

std::filesystem::path data_path(std::string_view name) {
  const char* moved = std::getenv("SLUICE_TEST_DATA");
  return std::filesystem::path(moved != nullptr ? moved : SLUICE_TEST_DATA) / name;
}

}  // namespace sluice::test
