#pragma once

#include <span>

#include "server/exchange.h"
#include "session/dialects/dialect.h"

namespace sluice::server {

using session::ModelCard;

// A request that a model must answer. Its access has been checked, and its body is still to be read.
struct ModelCall {
  std::string_view path;
  std::string_view api_key;
  session::ResponseStore& store;  // that key's
  Exchange& exchange;

  bool is_ollama() const { return path.starts_with("/api/"); }
  // Whether the body asks Ollama's API only to load or unload the model.
  bool only_loads(const Field& body) const;
  // Answers such a request.
  Report confirm_loading(std::string_view model, std::string_view reason) const;
};

// The models behind a server. Any thread may call the members, which throw to refuse a request.
class Models {
 public:
  virtual ~Models() = default;

  virtual std::vector<ModelCard> cards() = 0;
  virtual Report answer(const ModelCall& call) = 0;
  virtual void check_health() = 0;
  // Returns the metrics in Prometheus's format.
  virtual std::string metrics() = 0;
};

// Returns the index of the model with this name or alias, or throws a 404 that lists the models.
std::size_t find_model(std::span<const ModelCard> models, std::string_view name);
// Like find_model(), but the default model, or the only one, answers to any name.
std::size_t choose_model(std::span<const ModelCard> models, std::string_view name);

Field read_json(Exchange& exchange, session::RequestMemory::Lease& lease);
Report send_json(Exchange& exchange, const session::JsonText& body);
// Responds with an error in the form of the API that has this path.
Report send_error(Exchange& exchange, std::string_view path, const session::RequestError& error);

}  // namespace sluice::server
