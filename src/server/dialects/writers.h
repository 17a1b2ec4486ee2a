#pragma once

#include <map>

#include "server/dialects/dialect.h"

namespace sluice::server {

// A tool as a client of Responses knows it. The model sees a function with a flat name; for a custom tool,
// with one string.
struct ClientTool {
  static constexpr const char* kCustomArgument = "input";

  std::string name;
  std::string space;
  bool is_custom = false;
};
using ClientTools = std::map<std::string, ClientTool, std::less<>>;  // by the flat name

std::unique_ptr<Writer> make_completion_writer(const Field& body, const Task& task, const ServedModel& model);
std::unique_ptr<Writer> make_message_writer(const ServedModel& model);
std::unique_ptr<Writer> make_response_writer(const Field& body, ClientTools tools, const ServedModel& model);

}  // namespace sluice::server
