#include "cluster/expert_parallel.h"

#include <bit>

#include "cluster/rows.h"

namespace sluice::cluster {

RemoteExperts::RemoteExperts(Link& link, const Model& model, Backend& backend, const Partition& partition)
    : link_(link), backend_(backend), partition_(partition), awaited_(link.ranks()) {
  const std::span<const WeightGroup> groups = model.weights.groups();
  for (std::size_t i = 0; i < groups.size(); ++i) groups_[groups[i].experts.get()] = i;
}

void RemoteExperts::dispatch(const MoeArgs& op) {
  const std::size_t top_k = op.routes.experts.cols;
  chosen_.resize(op.in.rows * top_k);
  backend_.download(op.routes.experts.holding<float>(), chosen_);
  for (std::size_t rank = 1; rank < link_.ranks(); ++rank) {
    std::vector<std::size_t>& awaited = awaited_[rank];
    // Outputs are still pending if the leader's own part of the previous MoE layer failed.
    if (!awaited.empty()) discard_rows(link_, rank);
    awaited.clear();
    rows_.clear();
    dispatches_.clear();
    const ExpertRange held = partition_.experts(rank, op.provider->count());
    for (std::size_t route = 0; route < chosen_.size(); ++route) {
      const auto expert = std::bit_cast<std::uint32_t>(chosen_[route]);
      if (!held.contains(expert)) continue;
      if (rows_.empty() || rows_.back() != route / top_k) rows_.push_back(route / top_k);
      dispatches_.push_back({static_cast<std::uint32_t>(rows_.size() - 1), expert});
      awaited.push_back(route);
    }
    if (awaited.empty()) continue;
    link_.send(rank, Channel::kControl,
               Writer(Command::kExperts, groups_.at(op.provider), rows_.size(), dispatches_));
    send_rows(link_, rank, backend_, {op.in, rows_});
  }
}

void RemoteExperts::combine(const MoeArgs& op, Tensor outputs) {
  const std::size_t top_k = op.routes.experts.cols;
  const std::size_t slots = outputs.rows / op.in.rows;
  // A GPU has only queued the leader's own part. That must run beside the workers', and fail, if at all,
  // before any of their rows is taken.
  backend_.wait();
  for (std::size_t rank = 1; rank < link_.ranks(); ++rank) {
    if (awaited_[rank].empty()) continue;
    rows_.clear();
    for (const std::size_t route : awaited_[rank]) rows_.push_back(route / top_k * slots + route % top_k);
    awaited_[rank].clear();
    if (const std::string failure = receive_rows(link_, rank, backend_, {outputs, rows_}); !failure.empty())
      throw Error(failure);
  }
}

ExpertHost::ExpertHost(Link& link, const Model& model, Backend& backend, const RunConfig& run_config)
    : link_(link), model_(model), backend_(backend) {
  const auto [width, top_k] = largest_experts(model);
  const std::size_t dispatches = run_config.chunk * top_k;
  memory_ = backend.allocate(
      ((run_config.chunk + 2 * dispatches) * spread_stride(width) + dispatches * spread_stride(2)) *
      sizeof(float));
  Address next = memory_.address();
  received_ = take_spread(next, run_config.chunk, width);
  routes_ = take_spread(next, dispatches, 2);
  in_ = take_spread(next, dispatches, width);
  out_ = take_spread(next, dispatches, width);
}

// Each Dispatch is computed as a token that is routed to a single expert.
void ExpertHost::compute(Reader& arguments) {
  const RoutedExperts& experts = *model_.weights.groups()[arguments.get<std::size_t>()].experts;
  const auto part = [&](Tensor tensor, std::size_t rows) {
    return tensor.slice(0, rows).columns(0, experts.width());
  };
  const Tensor received = part(received_, arguments.get<std::size_t>());
  const auto dispatches = arguments.list<Dispatch>();
  const Tensor in = part(in_, dispatches.size());
  const Tensor out = part(out_, dispatches.size());
  const Tensor routes = routes_.slice(0, dispatches.size());
  receive_rows(link_, 0, backend_, {received});
  staged_routes_.clear();
  for (std::size_t i = 0; i < dispatches.size(); ++i) {
    backend_.assign(received.slice(dispatches[i].row, 1), in.slice(i, 1));
    staged_routes_.insert(staged_routes_.end(), {std::bit_cast<float>(dispatches[i].expert), 1});
  }
  backend_.upload(staged_routes_, routes);
  const std::string failure = failure_of(link_, [&] {
    backend_.experts({&experts,
                      {routes.columns(0, 1).holding<std::uint32_t>(), routes.columns(1, 1)},
                      nullptr,
                      {},
                      in,
                      out});
    backend_.wait();
  });
  send_rows(link_, 0, backend_, {out}, failure);
}

}  // namespace sluice::cluster
