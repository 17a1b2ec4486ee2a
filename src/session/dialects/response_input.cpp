#include "session/dialects/response_input.h"

#include <algorithm>
#include <map>

#include "jinja/json_value.h"
#include "session/request_error.h"

namespace sluice::session {
namespace {

using jinja::Value;

std::vector<Field> stored_items(const std::string& json, const MemoryCharge& charge) {
  charge(kMemoryPerBodyByte * json.size());
  return Field(parse_value(json, "a stored response", charge), "previous_response").items();
}

// Replaces each reference to a stored output item by that item. Each response is parsed only once.
void resolve_references(std::vector<Field>& items, ResponseStore& store, const MemoryCharge& charge) {
  // An output item's id is its kind, an underscore, the digits of its response's id, and its index.
  constexpr std::size_t kDigits = 24;
  std::map<std::string, std::vector<Field>> outputs;
  for (Field& item : items) {
    if (item_type(item) != "item_reference") continue;
    const std::string_view id = item["id"].string_or_empty();
    const std::string response_id = fmt::format("resp_{}", id.substr(id.find('_') + 1, kDigits));
    if (!outputs.contains(response_id)) {
      const ResponseStore::Conversation found = store.find(response_id);
      if (found.empty()) continue;
      outputs[response_id] = stored_items(found.back()->output, charge);
    }
    const std::vector<Field>& output = outputs[response_id];
    const auto stored = std::ranges::find(output, id, [](const Field& each) { return each["id"].string(); });
    if (stored != output.end()) item = {stored->value(), item.path()};
  }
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
    resolve_references(items.own, store, charge);
  } else if (input.value().is_truthy()) {
    items.own.emplace_back(object_value({{"role", text_value("user")}, {"content", input.value()}}), "input");
  }
  return items;
}

}  // namespace sluice::session
