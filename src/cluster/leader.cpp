#include "cluster/leader.h"

#include "cluster/worker.h"

namespace sluice::cluster {

Leader::Leader(Link& link, Model& model, Backend& backend, const Hello& own, Split split)
    : link_(link), model_(model), backend_(backend) {
  std::vector<std::uint64_t> capacities = {own.capacity};
  for (std::size_t rank = 1; rank < link.ranks(); ++rank) {
    Reader message = link.receive(rank, Channel::kControl);
    if (message.get<int>() != kProtocolVersion)
      fail("rank {} runs another version of Sluice than rank 0", rank);
    if (const std::string settings = message.text(); settings != own.settings) {
      fail(
          "rank {} would compute other bits than rank 0: it has '{}', and not '{}'; use one build and the "
          "same flags, "
          "with an --isa that all machines have",
          rank, settings, own.settings);
    }
    if (message.get<std::uint64_t>() != own.digest) fail("rank {} holds a different model from rank 0", rank);
    fingerprints_.insert(message.text());
    capacities.push_back(message.get<std::uint64_t>());
  }
  fingerprints_.erase(own.fingerprint);
  if (split == Split::kExperts && largest_experts(model).top_k == 0) {
    warn("the model has no experts, so it is split by layers");
    split = Split::kLayers;
  }
  partition_.emplace(model, backend, split, capacities);
  link.broadcast(Writer(split, capacities));
}

// After a failure the workers may not be listening. They then end with this process instead.
Leader::~Leader() {
  if (std::uncaught_exceptions() == 0) link_.broadcast(Writer(Command::kStop));
}

void Leader::divide(const RunConfig& run_config) {
  link_.broadcast(Writer(run_config));
  if (partition_->split() == Split::kExperts) experts_.emplace(link_, model_, backend_, *partition_);
  partition_->keep_shard(model_, 0, experts_ ? &*experts_ : nullptr);
}

std::uint64_t Leader::await_workers(std::size_t min_microbatch) {
  Ready all{WeightLimits::kNone, !model_.weights.placement().is_resident()};
  for (std::size_t rank = 1; rank < link_.ranks(); ++rank) {
    const auto [state_limit, streams] = link_.receive(rank, Channel::kControl).get<Ready>();
    all = {std::min(all.state_limit, state_limit), all.streams || streams};
  }
  // A rank that streams weights would read them again for each microbatch, so batches are then not split.
  if (!experts_)
    pipeline_.emplace(link_, model_, backend_, *partition_, all.streams ? SIZE_MAX : min_microbatch);
  return all.state_limit;
}

std::vector<Report> Leader::reports() {
  link_.broadcast(Writer(Command::kReport));
  std::vector<Report> reports = {report_of(link_, model_, backend_)};
  for (std::size_t rank = 1; rank < link_.ranks(); ++rank)
    reports.push_back(link_.receive(rank, Channel::kControl).get<Report>());
  return reports;
}

}  // namespace sluice::cluster
