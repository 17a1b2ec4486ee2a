#pragma once

#include "cuda/placings.h"
#include "cuda/shim/emulator.h"

namespace sluice::test {

using emulator::counters;
using emulator::settings;

// Starts with no counts, and leaves the default settings and no memory in use.
class EmulatedCard : public testing::Test {
 protected:
  EmulatedCard() { counters() = {}; }
  ~EmulatedCard() override {
    settings() = {};
    EXPECT_EQ(emulator::used_bytes(), 0U);
  }
};

}  // namespace sluice::test
