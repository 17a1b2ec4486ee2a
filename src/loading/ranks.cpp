#include "loading/ranks.h"

#include <csignal>

#include "checkpoint/digest.h"
#include "cluster/worker.h"

namespace sluice {
namespace {

// With a full queue to send, as much again that has arrived, a piece of saved state, and MPI's own buffers.
constexpr std::uint64_t kLinkBytes = 3 * cluster::Link::kMostQueued;
// A pass over divided layers needs enough rows for several pieces.
constexpr std::size_t kPipelineChunk = 2048;

cluster::Introduction introduce(const OpenModel& open, const MemoryPlan& plan) {
  const std::uint64_t digest = digest_of(open.checkpoint) ^ (open.head_file ? digest_of(*open.head_file) : 0);
  return {"sluice " SLUICE_VERSION ", " + open.arithmetic(), digest, open.checkpoint.fingerprint(),
          plan.room_for_weights()};
}

void work(const ModelOptions& options, bool draft_head) {
  const OpenModel open(options, draft_head);
  open.located.finish_download(options.display);
  cluster::Link link(cluster::open_mpi_wire(), options.rank_timeout);
  MemoryPlan plan = open.plan();
  cluster::Worker worker(link, *open.model, *open.backend, introduce(open, plan));
  const auto [chunk, draft_rows] = worker.terms();
  plan.set_part({worker.division().state_part(link.rank()),
                 kLinkBytes + cluster::Stage::record_bytes(*open.model, link.ranks(), draft_rows),
                 worker.division().bytes_per_row()});
  const Allotment allotment = plan.allot(chunk);
  open.model->weights.load(*open.backend, {}, allotment.weights);
  // Rank 0 gets these too, and needs its workers to finish its replies and save its cache.
  for (const int signal : {SIGTERM, SIGINT}) std::signal(signal, SIG_IGN);
  worker.serve(allotment.state_bytes);
}

}  // namespace

Ranks::Ranks(OpenModel& open, const Purpose& purpose)
    : link_(cluster::open_mpi_wire(), open.options.rank_timeout),
      plan_(open.plan(purpose)),
      leader_(link_, *open.model, *open.backend, introduce(open, plan_), open.options.split) {
  const cluster::Division& division = leader_.division();
  // A companion's state is all here, and comes from the same budget.
  plan_.set_part(
      {purpose.companion != nullptr ? 1 : division.state_part(0), kLinkBytes, division.bytes_per_row()});
  std::size_t chunk = plan_.large_chunk();
  if (division.fits() && !open.options.resident)
    chunk =
        std::min(chunk, division.split() == cluster::Split::kLayers ? kPipelineChunk : Runner::kDefaultChunk);
  chunk = open.options.chunk.value_or(chunk);
  leader_.divide({chunk, purpose.draft_rows});
  allotment_ = plan_.allot(chunk);
}

bool work_for_leader(const ModelOptions& options, bool draft_head) {
  const cluster::Launch& launch = options.launch;
  if (launch.rank == 0) return false;
  try {
    work(options, draft_head);
  } catch (const std::exception& error) {
    fail("rank {}: {}", launch.rank, error.what());
  }
  return true;
}

}  // namespace sluice
