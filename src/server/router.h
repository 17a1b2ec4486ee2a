#pragma once

#include "server/model_pool.h"
#include "server/options.h"
#include "server/spawner.h"

namespace sluice::server {

// Sends each request to the worker of the model that it names.
class Router final : public Models {
 public:
  // The pool and the spawner must outlive this object.
  Router(const Options& options, ModelPool& pool, const Spawner& spawner)
      : pool_(pool), spawner_(spawner), memory_(options.request_memory) {}

  std::vector<ModelCard> cards() override { return pool_.cards(); }
  Report answer(const ModelCall& call) override;
  void check_health() override;
  std::string metrics() override;

 private:
  struct Destination {
    std::size_t model;
    std::string name;
    std::optional<double> keep_alive;
    bool only_unloads;
  };
  Destination destination_of(const ModelCall& call, std::string_view text);

  ModelPool& pool_;
  const Spawner& spawner_;
  session::RequestMemory memory_;
};

}  // namespace sluice::server
