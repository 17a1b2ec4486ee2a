#pragma once

#include "base/thread_pool.h"
#include "ops/backend.h"

namespace sluice {

// The base of backends that work in main memory. It implements allocation, and the operations that are too
// cheap to need an optimized kernel.
class HostBackend : public Backend {
 public:
  HostBackend(std::size_t threads, const Topology& topology) : pool_(threads, topology, &profile()) {}

  Buffer allocate(std::size_t bytes) override;
  void copy(Address from, Address to, std::size_t bytes) override;
  void upload(std::span<const float> from, Tensor to) override;
  void download(Tensor from, std::span<float> to) override;
  std::span<const float> host_row(Tensor row, std::span<float> /*staging*/) override {
    return {row.row(0), row.cols};
  }
  void run_on_host(std::size_t tasks, const std::function<void(std::size_t)>& body) override;
  void adopt_loader_thread() const override;
  void save(Address from, std::span<std::byte> to) const override;
  void restore(std::span<const std::byte> from, Address to) override;

  void look_up(const StoredMatrix& table, std::span<const std::size_t> rows, Tensor out) override;
  void assign(Tensor from, Tensor to) override;
  void assign_head_suffixes(std::size_t heads, std::size_t width, Tensor from, Tensor to) override;
  void find_non_finite(Tensor values, std::vector<std::size_t>& rows) override;
  void rope(const RopeArgs& op, std::span<const Position> positions, Tensor heads) override;

 protected:
  // Returns the input of a convolution's tap for one of a span's tokens, or null if that lies before position
  // 0.
  static const float* tap_input(const ConvolutionArgs& op, const SpanState& span, std::size_t token,
                                std::size_t tap);
  // Returns what a token adds to one tap's weights in one head.
  static float dynamic_tap(const ConvolutionArgs& op, std::size_t row, std::size_t head, std::size_t tap) {
    return op.dynamic_scale * op.dynamic_taps.row(row)[(head + 1) * op.weight.rows - 1 - tap];
  }
  // Copies the spans' last inputs into their histories.
  void advance_history(const ConvolutionArgs& op, Spans spans);
  static void store_group_keys(const IndexerArgs& op, Spans spans);

  ThreadPool& pool() { return pool_; }
  std::size_t threads() const { return pool_.size(); }

 private:
  ThreadPool pool_;
  std::vector<RowReader> readers_{pool_.size()};  // one for each thread
};

}  // namespace sluice
