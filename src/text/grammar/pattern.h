#pragma once

#include "text/grammar/characters.h"

namespace sluice::grammar {

// The strings in which an ECMAScript regular expression finds a match. Throws an Error that names what it
// does not support: look-arounds, back-references, word boundaries, Unicode properties and anchors in the
// middle.
NodeId compile_pattern(std::string_view pattern, Speller& speller);

}  // namespace sluice::grammar
