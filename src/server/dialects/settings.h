// What the dialects read alike.
#pragma once

#include "server/dialects/dialect.h"

namespace sluice::server {

// `stream`, the sampling settings under their usual names, and the limit and stop strings from the fields
// given.
Task read_settings(const Field& body, const Field& max_tokens, const Field& stop);
std::vector<Token> read_tokens(const Field& list, std::size_t vocabulary);

}  // namespace sluice::server
