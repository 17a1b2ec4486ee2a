#include "session/dialects/response_input.h"

#include "jinja/json_value.h"
#include "session/request_error.h"

namespace sluice::session {
namespace {

using jinja::Value;

std::vector<Field> stored_items(const std::string& json, const MemoryCharge& charge) {
  charge(kMemoryPerBodyByte * json.size());
  return Field(parse_value(json, "a stored response", charge), "previous_response").items();
}

// An output item's id is its kind, an underscore, the digits of its response's id, and its index.
Field resolve(const Field& reference, ResponseStore& store, const MemoryCharge& charge) {
  constexpr std::size_t kDigits = 24;
  const std::string_view id = reference["id"].string_or_empty();
  const ResponseStore::Conversation found =
      store.find(fmt::format("resp_{}", id.substr(id.find('_') + 1, kDigits)));
  if (found.empty()) return reference;
  for (const Field& item : stored_items(found.back()->output, charge)) {
    if (item["id"].string() == id) return {item.value(), reference.path()};
  }
  return reference;
}

}  // namespace

std::string item_type(const Field& item) {
  if (!item["type"].is_absent()) return std::string(item["type"].string());
  return item["role"].is_absent() && !item["id"].is_absent() ? "item_reference" : "message";
}

ResponseInput read_response_input(const Body& body, ResponseStore& store, const MemoryCharge& charge) {
  ResponseInput items;
  const std::string_view previous_id = body["previous_response_id"].string_or_empty();
  const ResponseStore::Conversation conversation = store.find(previous_id);
  if (conversation.empty() && !previous_id.empty()) {
    throw RequestError(400, "previous_response_not_found",
                       "'previous_response_id' names a response that has expired or was not stored; send the "
                       "whole conversation as 'input'");
  }
  for (const auto& response : conversation) {
    for (const std::string* json : {&response->input, &response->output})
      std::ranges::move(stored_items(*json, charge), std::back_inserter(items.earlier));
  }

  const Field input = body["input"];
  if (input.is_absent() && !conversation.empty()) return items;
  input.require(input.value().is_string() || input.value().is_list(), "a string or a list of items");
  if (input.value().is_list()) {
    items.own = input.items();
    for (Field& item : items.own) {
      if (item_type(item) == "item_reference") item = resolve(item, store, charge);
    }
  } else if (input.value().is_truthy()) {
    items.own.emplace_back(object_value({{"role", text_value("user")}, {"content", input.value()}}), "input");
  }
  return items;
}

}  // namespace sluice::session
