#pragma once

#include <cmath>

#include "base/error.h"
#include "text/jinja/value.h"

namespace sluice {

// A value of the request, with the path that a complaint about it gives. The request's own path is empty.
class Field {
 public:
  Field(jinja::Value value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  const jinja::Value& value() const { return value_; }
  const std::string& path() const { return path_; }
  bool is_absent() const { return value_.is_absent(); }

  Field operator[](const char* key) const {
    require(value_.is_mapping(), "an object");
    return {value_.member(key), path_to(key)};
  }

  // The same, but absent if this is.
  Field find(const char* key) const { return is_absent() ? Field({}, path_to(key)) : (*this)[key]; }

  bool boolean() const {
    require(value_.kind() == jinja::Value::Kind::kBoolean, "true or false");
    return value_.is_truthy();
  }

  bool boolean_or(bool usual) const { return is_absent() ? usual : boolean(); }

  double number(double least, double most) const {
    require(value_.is_number() && value_.kind() != jinja::Value::Kind::kBoolean, "a number");
    const double given = value_.as_number();
    if (given < least || given > most)
      refuse(fmt::format("must be between {} and {}, but is {}", least, most, given));
    return given;
  }

  // As in JSON Schema, 2.0 is whole. What lies above 2^53 counts as that.
  std::int64_t whole_number(std::int64_t least, double most = HUGE_VAL) const {
    const double given = number(static_cast<double>(least), most);
    require(given == std::floor(given), "a whole number");
    return static_cast<std::int64_t>(std::min(given, 0x1p53));
  }

  const jinja::Mapping& object() const {
    require(value_.is_mapping(), "an object");
    return value_.as_mapping();
  }

  std::string_view string() const {
    require(value_.is_string(), "a string");
    return value_.as_string();
  }

  // An absent string is empty.
  std::string_view string_or_empty() const { return is_absent() ? std::string_view() : string(); }

  // An absent list is empty.
  std::vector<Field> items() const {
    std::vector<Field> fields;
    if (is_absent()) return fields;
    require(value_.is_list(), "a list");
    for (const jinja::Value& item : value_.as_list())
      fields.emplace_back(item, fmt::format("{}[{}]", path_, fields.size()));
    return fields;
  }

  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    refuse(is_absent() ? "is missing" : fmt::format("must be {}, found {}", expected, value_.describe()));
  }

  void allow_string() const { require(is_absent() || value_.is_string(), "a string"); }

  [[noreturn]] void refuse(std::string_view complaint) const { fail("'{}' {}", path_, complaint); }

 private:
  std::string path_to(const char* key) const {
    constexpr std::size_t kLongest = 96;  // since each item of a list gets a copy
    const std::string path = path_.empty() ? key : path_ + '.' + key;
    return path.size() <= kLongest ? path : "..." + path.substr(path.size() - kLongest);
  }

  jinja::Value value_;
  std::string path_;
};

}  // namespace sluice
