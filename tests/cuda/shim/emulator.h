// What tests can see and change of the emulated card. It is stricter than a real one where that shows a
// fault: work runs as late or as early as its waits allow, memory starts as rubbish, and the host cannot
// touch it.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace sluice::emulator {

struct Settings {
  int cards = 3;  // which share the memory; with none there is no driver either
  int major = 9;
  std::size_t memory = std::size_t{2} << 30;
  bool has_unified_memory = false;  // then, like a real one, it reports less free memory than there is
  bool can_pin = true;
  bool multiplies_wrongly = false;
  bool unfuses = false;  // it rounds fused multiply-adds twice, as only equal bits can tell
  // Work runs when it is awaited. It also runs as soon as it is queued, and when an event after it is polled,
  // with these chances.
  double eagerness = 0;
  double promptness = 1;
  std::size_t failing_call = 0;  // the call that brings Counters::calls to this fails
};

struct Counters {
  std::size_t calls = 0;     // other than those that release something
  std::size_t launches = 0;  // outside graphs
  std::size_t captures = 0;
  std::size_t graph_launches = 0;
  std::size_t waits = 0;
  std::size_t unpinned_bytes = 0;           // copied to the card from memory that is not pinned
  std::size_t reads = 0;                    // copies to the host
  std::map<std::string, std::size_t> runs;  // by kernel, without its template arguments
};

// Not while the card is in use.
Settings& settings();
Counters& counters();
std::size_t used_bytes();

}  // namespace sluice::emulator
