#include "jinja/json_value.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "jinja/print.h"

namespace sluice {
namespace {

using jinja::List;
using jinja::Mapping;
using jinja::Value;

class ValueBuilder final : public nlohmann::json_sax<Json> {
 public:
  ValueBuilder(std::string_view source, const MemoryCharge& charge, RepeatedKeys repeated_keys)
      : source_(source), charge_(charge), repeated_keys_(repeated_keys) {}

  const Value& result() const { return open_.front().items.front(); }

  bool null() override { return add(Value::none()); }
  bool boolean(bool value) override { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) override { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value) override { return add(Value::unsigned_integer(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return add(Value::number(value)); }
  bool string(std::string& text) override { return add(text_value(text)); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool key(std::string& text) override { return add(text_value(text)); }
  bool start_object(std::size_t /*size*/) override { return start(); }
  bool start_array(std::size_t /*size*/) override { return start(); }
  bool end_array() override { return add(Value::list(finish())); }

  bool end_object() override {
    List items = finish();
    Mapping entries;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      if (repeated_keys_ == RepeatedKeys::kRefused && entries.find(items[i]) != nullptr)
        fail("{}: the key '{}' appears twice", source_, items[i].as_string());
      entries.set(items[i], std::move(items[i + 1]));
    }
    return add(Value::mapping(std::move(entries)));
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    refuse_json(source_, error);
  }

 private:
  struct Container {
    List items;  // for an object, keys and values alternate
  };

  bool start() {
    open_.emplace_back();
    return true;
  }

  List finish() {
    List items = std::move(open_.back().items);
    open_.pop_back();
    return items;
  }

  bool add(Value value) {
    if (++count_ > kMaxJsonValues) fail("{}: has more than {} JSON values", source_, kMaxJsonValues);
    // These estimates include the copies that the code reading the value makes.
    constexpr std::size_t kScalarBytes = 96;
    constexpr std::size_t kOwnerBytes = 384;
    if (charge_)
      charge_(value.is_string() || value.is_list() || value.is_mapping() ? kOwnerBytes : kScalarBytes);
    open_.back().items.push_back(std::move(value));
    return true;
  }

  std::string_view source_;
  const MemoryCharge& charge_;
  RepeatedKeys repeated_keys_;
  std::vector<Container> open_ = std::vector<Container>(1);
  std::size_t count_ = 0;
};

std::string styled_json(const Value& value, const jinja::JsonStyle& style) {
  jinja::Budget budget;
  return jinja::to_json(value, style, budget).str();
}

}  // namespace

Value parse_value(std::string_view text, std::string_view source, const MemoryCharge& charge,
                  RepeatedKeys repeated_keys) {
  ValueBuilder builder(source, charge, repeated_keys);
  parse_json(text, source, builder);
  return builder.result();
}

std::optional<Value> try_parse_value(std::string_view text) {
  try {
    return parse_value(text, "");
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string spaced_json(const Value& value) { return styled_json(value, {}); }

std::string compact_json(const Value& value, bool sorts_keys) {
  return styled_json(value, {",", ":", {}, sorts_keys});
}

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

Mapping mapping_of(Entries entries) {
  Mapping mapping;
  for (const auto& [key, value] : entries) {
    if (value.is_defined()) mapping.set(key, value);
  }
  return mapping;
}

}  // namespace sluice
