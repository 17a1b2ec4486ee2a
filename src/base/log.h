#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace sluice {

// Reports something that does not stop the work: on standard error, unless the process has chosen a handler.
void warn(std::string_view message);
void set_warning_handler(std::function<void(std::string_view)> handler);

// Without the control characters that would let a model's text, or a file's, command a terminal.
std::string printable(std::string_view text);

// Told how far a long job has come. Never called from two threads at once.
using Progress = std::function<void(std::uint64_t done, std::uint64_t total)>;

// A byte count for people, in decimal units: "8.43 GB".
std::string format_bytes(std::uint64_t bytes);

// The other way: "20G", "1.5GiB", "500MB" or "4096". A bare letter is binary, as in other tools' flags.
std::uint64_t parse_bytes(std::string_view text);

}  // namespace sluice
