#pragma once

#include "session/generation_params.h"

namespace sluice::test::fuzz {

inline constexpr std::size_t kWireFormats = 6;

// A vocabulary of bytes and markers, with a template, for each way of calling tools.
std::span<const session::ServedModel, kWireFormats> wire_formats();

}  // namespace sluice::test::fuzz
