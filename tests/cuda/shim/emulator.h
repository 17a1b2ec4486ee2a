// What tests can see and change of the emulated card. It is stricter than a real one where that shows a
// fault: work runs only when its stream is awaited, memory starts as rubbish, and the host cannot touch it.
#pragma once

#include <cstddef>
#include <map>
#include <string>

namespace sluice::emulator {

struct Settings {
  int cards = 3;  // which share the memory; with none there is no driver either
  int major = 9;
  std::size_t memory = std::size_t{2} << 30;
  bool multiplies_wrongly = false;
  std::size_t failing_call = 0;  // the call that brings Counters::calls to this fails
};

struct Counters {
  std::size_t calls = 0;     // other than those that release something
  std::size_t launches = 0;  // outside graphs
  std::size_t captures = 0;
  std::size_t graph_launches = 0;
  std::size_t reads = 0;                    // copies to the host
  std::map<std::string, std::size_t> runs;  // by kernel, without its template arguments
};

// Not while the card is in use.
Settings& settings();
Counters& counters();
std::size_t used_bytes();

}  // namespace sluice::emulator
