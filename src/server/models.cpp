#include "server/models.h"

#include "session/dialects/ollama.h"

namespace sluice::server {

using namespace session;

bool ModelCall::only_loads(const Field& body) const {
  return (path == "/api/chat" || path == "/api/generate") && session::only_loads(body);
}

Report ModelCall::confirm_loading(std::string_view model, std::string_view reason) const {
  return send_json(exchange, ollama_loaded(model, path == "/api/chat", reason));
}

std::size_t find_model(std::span<const ModelCard> models, std::string_view name) {
  std::string names;
  for (std::size_t index = 0; index < models.size(); ++index) {
    if (models[index].is_called(name)) return index;
    names += fmt::format("{}'{}'", index == 0 ? "" : ", ", models[index].name);
  }
  const std::string cause = name.empty() ? "'model' is missing" : fmt::format("there is no model '{}'", name);
  throw RequestError(404, "model_not_found", fmt::format("{}; this server has {}", cause, names));
}

std::size_t choose_model(std::span<const ModelCard> models, std::string_view name) {
  const auto fallback =
      models.size() == 1 ? models.begin() : std::ranges::find_if(models, &ModelCard::is_default);
  const bool is_known =
      std::ranges::any_of(models, [&](const ModelCard& model) { return model.is_called(name); });
  return is_known || fallback == models.end() ? find_model(models, name) : fallback - models.begin();
}

Field read_json(Exchange& exchange, RequestMemory::Lease& lease) {
  return parse_body(exchange.read_body(lease.charge(kMemoryPerBodyByte)), lease.charge());
}

Report send_json(Exchange& exchange, const JsonText& body) {
  exchange.respond(200, "application/json", body.str());
  return {};
}

Report send_error(Exchange& exchange, std::string_view path, const RequestError& error) {
  const auto describe = path.starts_with("/api/")          ? ollama_error
                        : path.starts_with("/v1/messages") ? anthropic_error
                                                           : openai_error;
  exchange.respond(error.status(), "application/json", describe(error).str());
  return {error.status(), std::string(error.code())};
}

}  // namespace sluice::server
