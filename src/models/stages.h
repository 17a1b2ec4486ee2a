#pragma once

#include "models/model.h"
#include "state/swap_space.h"

namespace sluice {

// Runs batches through a model's blocks up to Model::stateful_end(), locally or on a pipeline of ranks.
// Batches are finished in the order in which they were started. The spans' memory must come from state().
class Stages {
 public:
  virtual ~Stages() = default;

  virtual StateMemory& state() = 0;
  // The most batches that may be in flight: started and not finished.
  virtual std::size_t depth() const = 0;

  // Translates the spans to the addresses that this rank's backend needs in a Batch. The result is valid
  // until the next call.
  virtual Spans here(Spans spans) = 0;

  // The batch's spans are the original ones, and not those that here() returns.
  virtual void start(const Batch& batch) = 0;
  // Finishes the oldest batch in flight, whose spans and tokens `batch` must have. It leaves in the scratch
  // what Model::final_hidden_states() needs. The batch is over even if this throws.
  virtual void finish(const Batch& batch) = 0;
  // Abandons the oldest batch in flight, instead of finishing it.
  virtual void drop() = 0;
  // Replays the accepted draft tokens of the batch that was just finished. Each span has the record that it
  // had in that batch. `batch` has here(spans).
  virtual void replay(const Batch& batch, Spans spans) = 0;
};

// Runs all stages on one backend, without pipeline parallelism.
class LocalStages : public Stages {
 public:
  // Without a swap space, state lies in the backend's memory.
  LocalStages(const Model& model, Backend& backend, SwapSpace* swap_space = nullptr)
      : model_(model), backend_(backend), swap_space_(swap_space) {}

  StateMemory& state() override {
    return swap_space_ != nullptr ? static_cast<StateMemory&>(*swap_space_) : backend_;
  }
  std::size_t depth() const override { return 1; }
  Spans here(Spans spans) override { return swap_space_ != nullptr ? swap_space_->here(spans) : spans; }
  void start(const Batch& /*batch*/) override {}
  void finish(const Batch& batch) override {
    model_.embed(batch);
    model_.run(batch, {0, model_.stateful_end()});
  }
  void drop() override {}
  void replay(const Batch& batch, Spans /*spans*/) override {
    model_.replay(batch, {0, model_.stateful_end()});
  }

 private:
  const Model& model_;
  Backend& backend_;
  SwapSpace* swap_space_;
};

}  // namespace sluice
