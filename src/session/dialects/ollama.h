// Ollama's API.
#pragma once

#include "session/dialects/dialect.h"

namespace sluice::session {

// Clients ask for Ollama's version to learn what its API has. This one has the features that Sluice does.
inline constexpr std::string_view kOllamaVersion = "0.13.0";

ParsedRequest read_ollama_chat(const Body& body, const ServedModel& model);
ParsedRequest read_ollama_generate(const Body& body, const ServedModel& model);
ParsedPooling read_ollama_embed(const Body& body, const ServedModel& model, const PoolingLimits& limits);
// The older route, for one text.
ParsedPooling read_ollama_embedding(const Body& body, const ServedModel& model, const PoolingLimits& limits);
// Reads the settings in `options`.
GenerationParams read_ollama_options(const Body& body, const ServedModel& model);

// Whether a request to /api/chat or /api/generate has no text, and so only loads or unloads its model.
bool only_loads(const Field& body);
// The response to such a request. `reason` is "load" or "unload".
JsonText ollama_loaded(std::string_view model, bool is_chat, std::string_view reason);
// Returns the seconds of a number or a duration such as "1h30m", unless the text is neither. A negative one
// is infinite.
std::optional<double> parse_keep_alive(const std::string& text);
// The same for a request's field, which may be absent. Throws if it is malformed.
std::optional<double> read_keep_alive(const Field& duration);

std::unique_ptr<Writer> make_ollama_writer(const ServedModel& model, bool is_chat);
inline std::int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }
JsonText ollama_error(const RequestError& error);

// The responses of /api/tags, /api/ps and /api/show.
JsonText ollama_models(std::span<const ModelCard> models);
JsonText ollama_loaded_models(std::span<const ModelCard> models);
JsonText ollama_model(const ModelCard& model);

}  // namespace sluice::session
