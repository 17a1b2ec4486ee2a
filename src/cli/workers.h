// The worker processes of a server with several models: one to plan each model's memory, and one for each
// time that a model is loaded.
#pragma once

#include "cli/model_choice.h"
#include "server/model_pool.h"
#include "server/spawner.h"

namespace sluice::cli {

class Workers {
 public:
  // `limit` is the memory for the whole server. Construct this before the process has threads.
  Workers(const ServeOptions& options, server::Options http, std::vector<ChosenModel> models,
          std::uint64_t limit);

  const server::Spawner& spawner() const { return spawner_; }
  // The memory that the models share.
  std::uint64_t room() const { return room_; }
  // Opens each model, downloads it if it was named, and gives it a share of the memory. Loads no weights.
  std::vector<server::PoolModel> plan();

 private:
  struct Planned;
  Planned plan_model(std::size_t index);
  std::uint64_t request_memory(const server::ModelCard& card, std::uint64_t share) const;

  // These run in a worker.
  void work(server::Channel& server) const;
  void report_plan(ChosenModel model, server::Channel& server) const;
  void serve_model(const ChosenModel& model, server::Channel& server, std::atomic<bool>& is_ready) const;

  const ServeOptions& options_;
  server::Options http_;
  std::vector<ChosenModel> models_;
  std::uint64_t room_;
  server::Spawner spawner_;  // declared last, since workers get a copy of the other members
};

}  // namespace sluice::cli
