#include "cuda/shim/emulator.h"
#include "cuda/timing.h"

namespace sluice::test {
namespace {

void set_timing(double eagerness, double promptness) {
  emulator::settings().eagerness = eagerness;
  emulator::settings().promptness = promptness;
}

}  // namespace

void for_each_timing(const std::function<void()>& run) {
  const UnsteadyTiming timing;
  run();
  set_timing(1, 1);
  run();
  set_timing(0, 0.1);
  run();
}

UnsteadyTiming::UnsteadyTiming() { set_timing(0.3, 0.4); }
UnsteadyTiming::~UnsteadyTiming() {
  set_timing(emulator::Settings().eagerness, emulator::Settings().promptness);
}

}  // namespace sluice::test
