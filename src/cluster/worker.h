#pragma once

#include "cluster/division.h"

namespace sluice::cluster {

// The side of any rank but 0. The link, the model and the backend must outlive it.
class Worker {
 public:
  // Meets the leader, and leaves the model with only this rank's share, for the caller to load.
  Worker(Link& link, Model& model, Backend& backend, const Introduction& own);

  const Division& division() const { return division_; }
  const Terms& terms() const { return terms_; }

  // Until the leader dismisses it. `state_limit` is as in Readiness.
  void serve(std::uint64_t state_limit);

 private:
  Link& link_;
  Model& model_;
  Backend& backend_;
  Division division_;
  Terms terms_;
};

Report report_of(const Link& link, const Model& model, const Backend& backend);

}  // namespace sluice::cluster
