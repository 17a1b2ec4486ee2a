// Converts between JSON and Jinja values, which keep the order of keys and look them up quickly. All parsed
// strings have Origin::kRequest.
#pragma once

#include <optional>

#include "base/json.h"
#include "base/memory.h"
#include "jinja/value.h"

namespace sluice {

// The most values in one document, since a value takes many times the memory of its text. This is twice what
// a prompt of a million token ids needs.
inline constexpr std::size_t kMaxJsonValues = std::size_t{1} << 21;

enum class RepeatedKeys { kLastWins, kRefused };

// Parses JSON. An Error starts with `source`. `charge` is called with each value's own memory, excluding the
// text of a string.
jinja::Value parse_value(std::string_view text, std::string_view source, const MemoryCharge& charge = {},
                         RepeatedKeys repeated_keys = RepeatedKeys::kLastWins);
std::optional<jinja::Value> try_parse_value(std::string_view text);

// Serializes JSON with Python's spaces after commas and colons, as templates write it.
std::string spaced_json(const jinja::Value& value);
// Serializes JSON without spaces.
std::string compact_json(const jinja::Value& value, bool sorts_keys = false);
// Quotes `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

inline jinja::Value text_value(std::string_view text) { return jinja::Value::string(text, Origin::kRequest); }

// Keys and values for mapping_of() and object_value(), which leave out undefined values.
using Entries = std::initializer_list<std::pair<std::string_view, jinja::Value>>;
jinja::Mapping mapping_of(Entries entries);
inline jinja::Value object_value(Entries entries) { return jinja::Value::mapping(mapping_of(entries)); }

}  // namespace sluice
