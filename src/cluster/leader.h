#pragma once

#include <set>

#include "cluster/expert_split.h"
#include "cluster/pipeline.h"

namespace sluice::cluster {

// Rank 0's side of a job. Between divide() and await_workers() the caller loads the model, which then holds
// only this rank's share. The link, the model and the backend must outlive the leader, and that must outlive
// any Runner.
class Leader {
 public:
  // Smaller pieces of a pass would leave each expert too few rows.
  static constexpr std::size_t kLeastPiece = 256;

  // Throws unless all ranks have the same settings and model. One without experts is divided by layers.
  Leader(Link& link, Model& model, Backend& backend, const Introduction& own, Split split);
  // Dismisses the workers.
  ~Leader();

  const Division& division() const { return *division_; }
  // Those of other ranks' files that differ from this one's.
  const std::set<std::string>& other_fingerprints() const { return fingerprints_; }

  void divide(const Terms& terms);
  // Returns the lowest of their limits on state.
  std::uint64_t await_workers(std::size_t least_piece = kLeastPiece);
  // For a Runner; null if its own will do.
  Stages* stages() { return pipeline_ ? &*pipeline_ : nullptr; }

  // Of every rank, once they are ready.
  std::vector<Report> reports();

 private:
  Link& link_;
  Model& model_;
  Backend& backend_;
  std::set<std::string> fingerprints_;
  std::optional<Division> division_;
  std::optional<RemoteExperts> experts_;
  std::optional<Pipeline> pipeline_;
};

}  // namespace sluice::cluster
