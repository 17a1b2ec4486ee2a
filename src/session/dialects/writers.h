#pragma once

#include <map>

#include "session/dialects/dialect.h"

namespace sluice::session {

// A tool as a client of the Responses API knows it. The model sees a function with a flat name.
struct ClientTool {
  enum class Kind { kFunction, kCustom, kSearch };

  std::string name;
  std::string space;
  Kind kind = Kind::kFunction;
};
using ClientTools = std::map<std::string, ClientTool, std::less<>>;  // by the flat name

std::unique_ptr<Writer> make_completion_writer(const Body& body, const GenerationParams& params,
                                               const ServedModel& model);
std::unique_ptr<Writer> make_message_writer(const ServedModel& model);
// The response to a compaction request is one item, whose content the client sends back later. That content
// is this label followed by plain text.
inline constexpr std::string_view kSummaryLabel = "sluice summary, version 1:\n";
// Stores a finished response, given its id and its output as JSON, and returns whether it was stored.
using KeepResponse = std::function<bool(std::string id, std::string output)>;
std::unique_ptr<Writer> make_response_writer(const Body& body, ClientTools tools, bool is_compaction,
                                             KeepResponse keep, const ServedModel& model);

}  // namespace sluice::session
