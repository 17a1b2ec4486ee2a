// Pipeline parallelism. Each batch goes once around the ranks in microbatches, so that the ranks also work
// concurrently on a single long prompt.
#pragma once

#include "cluster/sharded_state.h"
#include "models/stages.h"

namespace sluice::cluster {

// The leader's side of the pipeline.
class Pipeline : public Stages {
 public:
  // Every microbatch except a batch's last has at least `min_microbatch` tokens.
  Pipeline(Link& link, const Model& model, Backend& backend, const Partition& partition,
           std::size_t min_microbatch);

  StateMemory& state() override { return state_; }
  std::size_t depth() const override { return link_.ranks(); }
  Spans here(Spans spans) override { return state_.here(spans); }
  void start(const Batch& batch) override;
  void finish(const Batch& batch) override;
  void drop() override;
  void replay(const Batch& batch, Spans spans) override;

 private:
  std::vector<std::size_t> take_oldest();

  Link& link_;
  const Model& model_;
  BlockRange blocks_;
  std::size_t min_microbatch_;
  ShardedState state_;
  // For each batch in flight, the rows at which its microbatches end.
  std::deque<std::vector<std::size_t>> in_flight_batches_;
  std::size_t ended_ = 0;
};

// A worker's pipeline stage. It executes the leader's commands for forward passes and sequence state.
class Stage {
 public:
  Stage(Link& link, const Model& model, Backend& backend, const Partition& partition,
        const RunConfig& run_config);

  // The memory for the draft token records that a stage keeps in addition to a Runner's.
  static std::uint64_t record_bytes(const Model& model, std::size_t ranks, std::size_t draft_rows);

  void execute_command(Command command, Reader& arguments);

 private:
  // What is needed to replay one batch's accepted draft tokens. That may happen after later batches have run.
  struct Record {
    Tensor rows;
    // Each span's part of `rows`, keyed by the handle of its recurrent state.
    std::vector<std::pair<Address, Tensor>> spans = {};
  };

  // Reads a command's spans into `spans_`, and returns their total number of rows.
  std::size_t read_spans(Reader& arguments);
  void batch(Reader& arguments);
  void replay(Reader& arguments);

  Link& link_;
  const Model& model_;
  Backend& backend_;
  BlockRange blocks_;
  StateShard state_;
  Buffer memory_;
  Tensor scratch_;
  std::vector<Record> records_;  // a ring buffer
  std::size_t passes_ = 0;
  std::vector<SpanState> spans_;
  std::vector<std::vector<PageAddresses>> page_tables_;  // by span
  std::vector<std::vector<Address>> pages_;
};

}  // namespace sluice::cluster
