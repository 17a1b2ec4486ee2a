#include "cluster/placed_model.h"

#include "checkpoint/digest.h"
#include "cluster/worker.h"

namespace sluice::test {
namespace {

using cluster::Transport;

constexpr double kTimeout = 600;
constexpr std::size_t kMinMicrobatch = 7;

struct Mailboxes {
  std::mutex mutex;
  std::vector<std::deque<Transport::Packet>> each;
};

class LocalWire : public Transport {
 public:
  LocalWire(std::shared_ptr<Mailboxes> boxes, std::size_t rank) : boxes_(std::move(boxes)), rank_(rank) {}

  std::size_t rank() const override { return rank_; }
  std::size_t ranks() const override { return boxes_->each.size(); }
  std::size_t queued_bytes() const override { return 0; }

  void post(Packet packet) override {
    const std::lock_guard lock(boxes_->mutex);
    const std::size_t to = std::exchange(packet.peer, rank_);
    boxes_->each[to].push_back(std::move(packet));
  }

  std::optional<Packet> poll() override {
    const std::lock_guard lock(boxes_->mutex);
    std::deque<Packet>& box = boxes_->each[rank_];
    if (box.empty()) return std::nullopt;
    Packet packet = std::move(box.front());
    box.pop_front();
    return packet;
  }

 private:
  std::shared_ptr<Mailboxes> boxes_;
  std::size_t rank_;
};

void offload(WeightStore& weights, Backend& backend, const Placing& placing) {
  weights.offload_experts();
  while (weights.offload_mlp()) {
  }
  const Placement whole = weights.place(backend);
  // Slots are rounded up, which the tiny experts notice.
  const double slots = 1.1 * placing.cached_on_gpu * static_cast<double>(whole.movable_bytes);
  backend.gpu()->set_limits({.total = backend.gpu()->capacity(),
                             .expert_cache = static_cast<std::uint64_t>(slots),
                             .copy_buffer = placing.experts_in_a_wave * whole.movable_expert_bytes});
}

void load(Model& model, Backend& backend, const Placing& placing) {
  if (placing.edit) placing.edit(model);
  if (placing.offloads) offload(model.weights, backend, placing);
  if (!placing.cached) return model.weights.load(backend, {});
  const double cached = *placing.cached;
  double blocks = 0;
  double experts = 0;
  for (const WeightGroup& group : model.weights.groups()) {
    experts += static_cast<double>(loaded_bytes(group.held_experts(), backend));
    if (group.is_held && group.may_stream && backend.gpu() == nullptr)
      blocks += static_cast<double>(loaded_bytes(group.matrices, backend));
  }
  const double kept = blocks + cached * (cached < 0 ? blocks : experts);
  model.weights.load(backend, {}, model.weights.place(backend, {.kept = static_cast<std::uint64_t>(kept)}));
}

cluster::Hello introduce(const Checkpoint& checkpoint, const Placing& placing, std::size_t rank) {
  return {"", digest_of(checkpoint), "", placing.capacities.empty() ? 1U << 30 : placing.capacities.at(rank)};
}

}  // namespace

PlacedModel::PlacedModel(const Path& path, const Placing& placing, const cluster::RunConfig& run_config,
                         const CpuOptions& cpu, const ReadOptions& options)
    : run_config_(run_config), backend_(placing.make_backend(cpu)) {
  const auto path_of = [=](std::size_t rank) {
    return ModelPath::locate(placing.copies.empty() ? path : placing.copies.at(rank));
  };
  Checkpoint checkpoint(path_of(0));
  model_ = read_model(checkpoint, options);
  if (placing.ranks > 1) {
    const auto boxes = std::make_shared<Mailboxes>();
    boxes->each.resize(placing.ranks);
    for (std::size_t rank = 1; rank < placing.ranks; ++rank) {
      workers_.emplace_back([=] {
        const std::unique_ptr<Backend> backend = placing.make_backend(cpu);
        Checkpoint own(path_of(rank));
        const std::unique_ptr<Model> model = read_model(own, options);
        cluster::Link link(std::make_unique<LocalWire>(boxes, rank), kTimeout);
        cluster::Worker worker(link, *model, *backend, introduce(own, placing, rank));
        load(*model, *backend, placing);
        worker.serve(MemoryBudget::kUnlimited);
      });
    }
    link_.emplace(std::make_unique<LocalWire>(boxes, 0), kTimeout);
    leader_.emplace(*link_, *model_, *backend_, introduce(checkpoint, placing, 0), placing.split)
        .divide(run_config);
  }
  load(*model_, *backend_, placing);
  if (leader_) leader_->await_workers(kMinMicrobatch);
}

Runner PlacedModel::runner(const MemoryBudget& budget) {
  return {*model_,
          *backend_,
          run_config_.chunk,
          run_config_.draft_rows,
          budget,
          leader_ ? leader_->stages() : nullptr};
}

Logits PlacedModel::logits(std::span<const Token> tokens) {
  Runner own = runner();
  Logits rows;
  Sequence sequence = own.new_sequence();
  // A prompt, and then single tokens.
  const std::size_t prompt = tokens.size() - std::min<std::size_t>(tokens.size() - 1, 12);
  own.feed({&sequence, tokens.first(prompt), prompt, collect(rows)});
  for (std::size_t i = prompt; i < tokens.size(); ++i)
    own.feed({&sequence, tokens.subspan(i, 1), 1, collect(rows)});
  return rows;
}

}  // namespace sluice::test
