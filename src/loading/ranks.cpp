#include "loading/ranks.h"

#include <csignal>

#include "checkpoint/digest.h"
#include "cluster/worker.h"

namespace sluice {
namespace {

// The link's memory covers a full send queue, as much again of received messages, a piece of saved state, and
// MPI's own buffers.
constexpr std::uint64_t kLinkBytes = 3 * cluster::Link::kMaxQueued;
// With pipeline parallelism, a batch needs enough tokens for several microbatches.
constexpr std::size_t kPipelineChunk = 2048;

cluster::Hello introduce(const OpenModel& open, const MemoryPlan& plan) {
  const std::uint64_t digest = digest_of(open.checkpoint) ^ (open.mtp_file ? digest_of(*open.mtp_file) : 0);
  return {"sluice " SLUICE_VERSION ", " + open.numerics_id(), digest, open.checkpoint.fingerprint(),
          plan.capacity_for_weights()};
}

void work(const ModelOptions& options, bool mtp_head) {
  const OpenModel open(options, mtp_head);
  open.located.finish_download(options.display);
  cluster::Link link(cluster::open_mpi_transport(), options.rank_timeout);
  MemoryPlan plan = open.plan();
  cluster::Worker worker(link, *open.model, *open.backend, introduce(open, plan));
  const auto [chunk, draft_rows] = worker.run_config();
  plan.set_part({worker.partition().state_part(link.rank()),
                 kLinkBytes + cluster::Stage::record_bytes(*open.model, link.ranks(), draft_rows),
                 worker.partition().bytes_per_row()});
  const MemoryAllocation allocation = plan.allocate(chunk);
  if (Gpu* gpu = open.backend->gpu()) gpu->set_limits(allocation.gpu);
  open.model->weights.load(*open.backend, {}, allocation.weights);
  // Rank 0 gets these signals too, and needs its workers to finish its replies and save its cache.
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_IGN);
  worker.serve(allocation.state_bytes);
}

}  // namespace

Ranks::Ranks(OpenModel& open, const LoadRequirements& requirements)
    : link_(cluster::open_mpi_transport(), open.options.rank_timeout),
      plan_(open.plan(requirements)),
      leader_(link_, *open.model, *open.backend, introduce(open, plan_), open.options.split) {
  const cluster::Partition& partition = leader_.partition();
  // A draft model's state is entirely on this rank, and comes from the same budget.
  plan_.set_part({requirements.draft_model != nullptr ? 1 : partition.state_part(0), kLinkBytes,
                  partition.bytes_per_row()});
  std::size_t chunk = plan_.large_chunk();
  if (partition.fits() && !open.options.resident)
    chunk = std::min(chunk,
                     partition.split() == cluster::Split::kLayers ? kPipelineChunk : Runner::kDefaultChunk);
  chunk = open.options.chunk.value_or(chunk);
  leader_.divide({chunk, requirements.draft_rows});
  allocation_ = plan_.allocate(chunk);
}

bool work_for_leader(const ModelOptions& options, bool mtp_head) {
  const cluster::Launch& launch = options.launch;
  if (launch.rank == 0) return false;
  try {
    work(options, mtp_head);
  } catch (const std::exception& error) {
    fail("rank {}: {}", launch.rank, error.what());
  }
  return true;
}

}  // namespace sluice
