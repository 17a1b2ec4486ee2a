#pragma once

#include <optional>

#include "text/json/field.h"

namespace sluice::server {

// Builds a chat-completions body from items that come one by one.
class ChatBuilder {
 public:
  // Parts of content.
  static jinja::Value text(std::string_view text, const jinja::Value& cache_control = {});
  // An agent would send a refused image again with every turn, so the model is told of it instead.
  static jinja::Value placeholder(std::string_view kind);

  // With a blank line between parts.
  void add_message(std::string_view role, const jinja::List& parts);
  void add_result(std::string_view call_id, const jinja::List& parts);
  // These three join the reply before them, unless reasoning starts another.
  void add_reasoning(std::string_view text);
  void add_reply(std::string_view text);
  void add_call(std::string_view id, std::string_view name, const jinja::Value& arguments);

  void add_tool(std::string_view name, const jinja::Value& description, const jinja::Value& parameters,
                bool is_strict);
  void choose_tool(std::string_view name);
  void set_schema(const Field& schema, bool is_strict);
  // Unless it is absent.
  void set(std::string_view key, const jinja::Value& value);

  jinja::Value finish();

 private:
  struct PendingReply {
    std::string reasoning;
    std::string text;
    jinja::List calls;
  };

  PendingReply& reply();
  void end_reply();

  jinja::Mapping body_;
  jinja::List messages_;
  jinja::List tools_;
  std::optional<PendingReply> reply_;
};

}  // namespace sluice::server
