#pragma once

#include "cli/model_choice.h"
#include "loading/serving.h"
#include "server/model_endpoint.h"

namespace sluice::cli {

// A model that this process serves. At first only its headers are read.
class HostedModel {
 public:
  explicit HostedModel(const ChosenModel& chosen);

  Serving& serving() { return serving_; }
  // Until start(), the card has the model's whole context.
  const session::ModelCard& card() const { return card_; }
  void warn_of_template() const;
  // Loads the model, and sets aside the memory that `http` has for requests. Call it only once.
  server::Models& start(const ServeOptions& options, const server::Options& http);
  // Names the model, its device and its sampling.
  std::string description() const;

 private:
  std::size_t parallel_;
  Serving serving_;
  session::ServedModel model_;
  session::ModelCard card_;
  std::optional<server::ModelEndpoint> endpoint_;
};

// The memory that a process with this limit sets aside for requests and replies.
std::uint64_t request_memory_within(std::uint64_t limit);

}  // namespace sluice::cli
