#pragma once

#include "server/models.h"
#include "server/responder.h"

namespace sluice::server {

// The routes of one model that is loaded in this process.
class ModelEndpoint final : public Models {
 public:
  // Returns the path as a constant if a model answers it, and otherwise an empty one.
  static std::string_view known_path(std::string_view path);

  // The model and the source must outlive this object.
  ModelEndpoint(Options options, const ServedModel& model, ModelCard card, TokenSource& source);

  std::vector<ModelCard> cards() override;
  Report answer(const ModelCall& call) override;
  void check_health() override;
  std::string metrics() override;

 private:
  struct Route;
  // A call whose body has been read.
  struct Incoming : ModelCall {
    Field body;
    RequestMemory::Lease& lease;
  };
  static const Route* find_route(std::string_view path);

  // Parses the body with `read`, which gets it with the model and `more`.
  template <class Reader, class... More>
  auto parse(const Reader& read, const Incoming& call, More&&... more);
  template <auto read>
  Report generate(const Incoming& call);
  template <auto read>
  Report embed_or_rank(const Incoming& call);
  Report create_response(const Incoming& call);
  Report count_tokens(const Incoming& call);
  Report tokenize(const Incoming& call);
  Report detokenize(const Incoming& call);

  Options options_;
  const ServedModel& model_;
  ModelCard card_;
  TokenSource& source_;
  ModelMetrics metrics_;
  RequestMemory memory_;
  session::IgnoredLog ignored_;
  Responder responder_;
};

}  // namespace sluice::server
