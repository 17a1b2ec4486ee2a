#pragma once

#include <span>
#include <vector>

#include "ops/cpu/isa.h"
#include "ops/cpu/workers.h"
#include "ops/offload_host.h"

namespace sluice::cpu {

// Runs many matmuls as a few parallel phases, with one task for each tile and panel. Columns are cut into
// slices, whose sums are added in order, and which are tasks of their own in a phase with few tiles. For
// batch invariance, the cuts depend only on the matrices, not on the tokens or the threads.
class MatmulDriver {
 public:
  MatmulDriver(Workers& workers, Precision precision) : workers_(workers), precision_(precision) {}

  void matmul(std::span<const MatmulArgs> products);
  void mlp(const Mlp& weights, Tensor in, Tensor out);
  void mlps(std::span<const MlpRows> mlps);

 private:
  // Up to kPanelTokens rows, in the forms that the matrices which read them need.
  struct Input {
    std::size_t cols = 0;
    std::size_t tokens = 0;
    const float* const* rows = nullptr;  // null if a job fills the panels
    bool needs_codes = false;
    bool needs_floats = false;
    bool needs_shorts = false;
    Panel<Int8Block> codes = {};
    Panel<FloatBlock> floats = {};
    Panel<Int16Block> shorts = {};
  };

  // A weight matrix and the index of the input that it multiplies.
  struct MatmulOperand {
    const Matrix* matrix = nullptr;
    std::size_t input = 0;
    bool rounds = false;
    std::size_t slice_cols = 0;
    bool uses_shorts = false;

    std::size_t slices() const { return ceil_div(matrix->cols, slice_cols); }
  };

  struct MatmulJob {
    MatmulOperand factor;
    float* const* out = nullptr;
    // The next two members are used only while each slice is a separate task.
    float* slice_sums = nullptr;         // [tile][slice][token][row]
    std::size_t* slices_left = nullptr;  // for each tile
  };

  // An MLP's gate and up projections. A tile's 32 activated outputs are exactly one input group of the down
  // projection.
  struct GateJob {
    MatmulOperand factor;  // the gate
    MatmulOperand up;
    Activation activation;
    std::size_t hidden = 0;
  };

  // A range of consecutive tiles.
  struct Tiles {
    std::size_t first = 0;
    std::size_t count = 0;
  };

  void list_mlps(std::span<const MlpRows> mlps);
  MatmulOperand factor(const Matrix& matrix, std::size_t input, bool exact);
  MatmulOperand factor(const MatmulArgs& product, std::size_t input);
  // Cuts the float matmuls into slices if `tiles`, the number of tiles in the phase's matrices, is small.
  void slice_float_matmuls(std::size_t tiles);
  void run();
  void place_inputs();
  void fill_inputs();
  void fill(const Input& input, std::size_t token, std::size_t first_group,
            std::span<const float> values) const;
  void run_gates();
  void run_matmuls();
  void run_slices();
  Tile weights_of(const MatmulOperand& factor, Tiles tiles) const;
  void multiply_slice(const MatmulOperand& factor, Tile weights, std::size_t first_col, WorkArea& area,
                      TileSums& sums) const;
  void multiply(const MatmulOperand& factor, Tiles tiles, WorkArea& area, TileSums& sums) const;
  void write(const MatmulJob& job, Tiles tiles, const float* sums) const;
  // Calls body(job, tiles, area) for all tiles of the jobs, in one parallel phase.
  template <class Job, class Body>
  void run_tiles(const std::vector<Job>& jobs, const Body& body);

  Workers& workers_;
  Precision precision_;
  std::size_t streams_ = read_streams();
  std::vector<float*> rows_;
  std::vector<Input> inputs_;
  std::vector<GateJob> gates_;
  std::vector<MatmulJob> matmuls_;
  WorkArea codes_;
  WorkArea floats_;
  WorkArea shorts_;
  WorkArea slice_sums_;
  std::vector<std::size_t> slices_left_;
};

}  // namespace sluice::cpu
