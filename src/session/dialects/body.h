#pragma once

#include <mutex>
#include <set>

#include "base/memory.h"
#include "jinja/field.h"

namespace sluice::session {

// The memory for each byte of JSON: the text itself, the parser's buffers, and the strings that are made from
// it.
inline constexpr std::uint64_t kMemoryPerBodyByte = 8;

// Parses a request's body, which must be a JSON object. `charge` is called with the memory of its values.
Field parse_body(std::string_view text, const MemoryCharge& charge = {});

// Logs each ignored field or feature of requests, once. This class is thread-safe.
class IgnoredLog {
 public:
  void note(std::string_view kind, std::string_view name);

 private:
  std::mutex mutex_;
  std::set<std::string> seen_;
};

// A request's JSON body. It tracks which fields the API dialect has read, so that none is dropped silently.
class Body {
 public:
  Body(Field whole, IgnoredLog& log) : whole_(std::move(whole)), log_(log) {}

  Field operator[](const char* key) const;
  // Reads a setting that has several names, and returns the first that is present.
  Field first_of(std::initializer_list<const char*> keys) const;
  // Returns the body of an object within this one.
  Body nested(Field object) const { return {std::move(object), log_}; }
  void note_ignored(std::string_view kind, std::string_view name) const { log_.note(kind, name); }

  // Throws if an unread field would change the output on another server that defines it. Logs the unread
  // fields that no known server defines.
  void check_unread() const;

 private:
  Field whole_;
  IgnoredLog& log_;
  mutable std::set<std::string_view> read_;
};

}  // namespace sluice::session
