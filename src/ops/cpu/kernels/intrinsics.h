#pragma once

// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

namespace sluice::cpu::SLUICE_ISA {

template <class Vector>
void pin(Vector& vector) {
  asm("" : "+v"(vector));
}

}  // namespace sluice::cpu::SLUICE_ISA
