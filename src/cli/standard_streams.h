#pragma once

#include <string>
#include <string_view>

namespace sluice::cli {

// Writes to standard output at once, and throws if that fails.
void print(std::string_view text);

// All of a file, which may be a pipe, or of standard input for "-". As decode_text() gives it. A named file's
// CRLF becomes a line feed, since it is the editor's and not the author's.
std::string read_input(const std::string& path);

}  // namespace sluice::cli
