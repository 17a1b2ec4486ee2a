#include "ops/cpu/matmul_driver.h"

#include <atomic>
#include <cstring>
#include <numeric>

#include "ops/arithmetic.h"

namespace sluice::cpu {
namespace {

// Calls visit(first, count) for the fewest panels that hold `tokens`, of even size.
template <class Visit>
void for_each_panel(std::size_t tokens, Visit visit) {
  const std::size_t panels = ceil_div(tokens, kPanelTokens);
  for (std::size_t panel = 0; panel < panels; ++panel) {
    const std::size_t first = tokens * panel / panels;
    visit(first, tokens * (panel + 1) / panels - first);
  }
}

template <class Job>
std::size_t tiles_in(const std::vector<Job>& jobs) {
  std::size_t tiles = 0;
  for (const Job& job : jobs) tiles += tile_count(*job.factor.matrix);
  return tiles;
}

}  // namespace

MatmulDriver::MatmulOperand MatmulDriver::factor(const Matrix& matrix, std::size_t input, bool exact) {
  assert(matrix.cols == inputs_[input].cols);
  const bool rounds = precision_ == Precision::kFast && !exact && matrix.scheme.is_integral();
  (rounds ? inputs_[input].needs_codes : inputs_[input].needs_floats) = true;
  return {&matrix, input, rounds, rounds ? arithmetic::slice_cols(matrix.cols) : matrix.cols};
}

MatmulDriver::MatmulOperand MatmulDriver::factor(const MatmulArgs& product, std::size_t input) {
  const Matrix& matrix = *product.matrix;
  const bool uses_shorts = product.may_round_floats && precision_ == Precision::kFast &&
                           matrix.scheme.is_plain() && workers_.kernels().short_matrix.multiply != nullptr;
  if (!uses_shorts) return factor(matrix, input, product.exact);
  inputs_[input].needs_shorts = true;
  return {&matrix, input, false, matrix.cols, true};
}

void MatmulDriver::slice_float_matmuls(std::size_t tiles) {
  constexpr std::size_t kWantedTasks = 128;
  constexpr std::size_t kMinCols = 128;
  if (tiles >= kWantedTasks) return;
  for (MatmulJob& job : matmuls_) {
    if (job.factor.rounds || job.factor.uses_shorts) continue;
    const Matrix& matrix = *job.factor.matrix;
    const std::size_t unit = std::lcm(matrix.scheme.block, kMinCols);
    job.factor.slice_cols = std::max(unit, matrix.cols / ceil_div(kWantedTasks, tiles) / unit * unit);
  }
}

void MatmulDriver::matmul(std::span<const MatmulArgs> products) {
  inputs_.clear();
  gates_.clear();
  matmuls_.clear();
  rows_.clear();
  std::size_t rows = 0;
  std::size_t tiles = 0;
  for (const MatmulArgs& product : products) {
    rows += 2 * product.in.rows;
    tiles += tile_count(*product.matrix);
  }
  rows_.reserve(rows);  // jobs point into it
  const auto list_rows = [&](Tensor tensor, std::size_t first, std::size_t count) {
    for (std::size_t row = first; row < first + count; ++row) rows_.push_back(tensor.row(row));
    return &rows_[rows_.size() - count];
  };

  for (std::size_t begin = 0, end = 0; begin < products.size(); begin = end) {
    const Tensor in = products[begin].in;
    while (end < products.size() && products[end].in == in) ++end;
    for_each_panel(in.rows, [&](std::size_t first, std::size_t count) {
      inputs_.push_back({in.cols, count, list_rows(in, first, count)});
      for (const MatmulArgs& product : products.subspan(begin, end - begin)) {
        assert(product.out.rows == in.rows && product.out.cols == product.matrix->rows);
        matmuls_.push_back({factor(product, inputs_.size() - 1), list_rows(product.out, first, count)});
      }
    });
  }
  slice_float_matmuls(tiles);
  run();
}

void MatmulDriver::mlp(const Mlp& weights, Tensor in, Tensor out) {
  rows_.clear();
  for (const Tensor& tensor : {in, out}) {
    for (std::size_t row = 0; row < tensor.rows; ++row) rows_.push_back(tensor.row(row));
  }
  list_mlps(std::array{MlpRows{weights, {rows_.data(), in.rows}, std::span(rows_).last(out.rows)}});
  slice_float_matmuls(tile_count(*weights.down));
  run();
}

// Float matmuls are not sliced here, since the number of experts depends on the batch.
void MatmulDriver::mlps(std::span<const MlpRows> mlps) {
  list_mlps(mlps);
  run();
}

void MatmulDriver::list_mlps(std::span<const MlpRows> mlps) {
  inputs_.clear();
  gates_.clear();
  matmuls_.clear();
  for (const MlpRows& mlp : mlps) {
    for_each_panel(mlp.in.size(), [&](std::size_t first, std::size_t count) {
      // Experts that have the same tokens, as in decoding, share their quantized input.
      std::size_t in = gates_.empty() ? 0 : gates_.back().factor.input;
      if (gates_.empty() || !std::ranges::equal(mlp.in.subspan(first, count),
                                                std::span(inputs_[in].rows, inputs_[in].tokens))) {
        in = inputs_.size();
        inputs_.push_back({mlp.weights.gate->cols, count, &mlp.in[first]});
      }
      const std::size_t hidden = inputs_.size();
      inputs_.push_back({mlp.weights.down->cols, count});
      gates_.push_back({factor(*mlp.weights.gate, in, false), factor(*mlp.weights.up, in, false),
                        mlp.weights.activation, hidden});
      matmuls_.push_back({factor(*mlp.weights.down, hidden, false), &mlp.out[first]});
    });
  }
}

void MatmulDriver::place_inputs() {
  // Sixteen blocks are whole cache lines, so threads that fill different panels share none.
  const auto blocks = [](const Input& input) {
    return round_up(ceil_div(input.cols, kGroup) * input.tokens, 16);
  };
  const auto wide_blocks = [](const Input& input) {
    return round_up(ceil_div(input.cols, Int16Block::kCols) * input.tokens, 16);
  };
  std::size_t code_blocks = 0;
  std::size_t float_blocks = 0;
  std::size_t short_blocks = 0;
  for (const Input& input : inputs_) {
    if (input.needs_codes) code_blocks += blocks(input);
    if (input.needs_floats) float_blocks += blocks(input);
    if (input.needs_shorts) short_blocks += wide_blocks(input);
  }
  auto* codes = codes_.take<Int8Block>(code_blocks);
  auto* floats = floats_.take<FloatBlock>(float_blocks);
  auto* shorts = shorts_.take<Int16Block>(short_blocks);
  for (Input& input : inputs_) {
    if (input.needs_codes) input.codes = {std::exchange(codes, codes + blocks(input)), input.tokens};
    if (input.needs_floats) input.floats = {std::exchange(floats, floats + blocks(input)), input.tokens};
    if (input.needs_shorts) input.shorts = {std::exchange(shorts, shorts + wide_blocks(input)), input.tokens};
  }
}

void MatmulDriver::fill(const Input& input, std::size_t token, std::size_t first_group,
                        std::span<const float> values) const {
  const std::size_t first = first_group * input.tokens + token;
  if (input.needs_codes) {
    workers_.kernels().matrix.quantize(values.data(), values.size() / kGroup, input.codes.blocks + first,
                                       input.tokens);
  }
  // Only whole rows come as shorts.
  if (input.needs_shorts)
    workers_.kernels().short_matrix.quantize(values.data(), values.size(), input.shorts.blocks + token,
                                             input.tokens);
  if (!input.needs_floats) return;
  FloatBlock* blocks = input.floats.blocks + first;
  const std::size_t whole = values.size() / kGroup;
  for (std::size_t group = 0; group < whole; ++group) {
    std::memcpy(&blocks[group * input.tokens], &values[group * kGroup], sizeof(FloatBlock));
  }
  if (const std::size_t rest = values.size() % kGroup; rest != 0) {
    blocks[whole * input.tokens] = {};
    std::copy_n(&values[whole * kGroup], rest, blocks[whole * input.tokens].values);
  }
}

void MatmulDriver::fill_inputs() {
  constexpr std::size_t kFillTokens = 8;
  const auto parts = [](const Input& input) {
    return input.rows == nullptr ? 0 : ceil_div(input.tokens, kFillTokens);
  };
  const auto fill_part = [&](const Input& input, std::size_t part, WorkArea& /*area*/) {
    for (std::size_t token = part * kFillTokens; token < std::min(input.tokens, (part + 1) * kFillTokens);
         ++token)
      fill(input, token, 0, {input.rows[token], input.cols});
  };
  std::size_t floats = 0;
  for (const Input& input : inputs_) floats += input.rows == nullptr ? 0 : input.tokens * input.cols;
  if (floats > kLightFloats) return workers_.run_parts(inputs_, parts, fill_part);
  workers_.run(1, [&](std::size_t /*task*/, WorkArea& area) {
    for (const Input& input : inputs_) {
      for (std::size_t part = 0; part < parts(input); ++part) fill_part(input, part, area);
    }
  });
}

Tile MatmulDriver::weights_of(const MatmulOperand& factor, Tiles tiles) const {
  Tile weights = workers_.tile_of(*factor.matrix, tiles.first);
  weights.count = tiles.count;
  weights.prefetch_bytes = kPrefetchBytes / streams_;
  return weights;
}

void MatmulDriver::multiply_slice(const MatmulOperand& factor, Tile weights, std::size_t first_col,
                                  WorkArea& area, TileSums& sums) const {
  const MatrixKernels& kernels = workers_.kernels().matrix;
  const Input& input = inputs_[factor.input];
  if (factor.uses_shorts) return workers_.kernels().short_matrix.multiply(weights, input.shorts, sums);
  weights.cols = std::min(first_col + factor.slice_cols, weights.cols);
  if (factor.rounds) {
    weights.first_col = first_col;
    return kernels.multiply_codes(weights, input.codes, sums);
  }
  weights.bytes += tile_bytes(weights.scheme, first_col);
  weights.cols -= first_col;
  if (weights.scheme.is_integral()) {
    const std::size_t floats = weights.cols * kTileRows;
    auto* widened = area.take<float>(weights.count * floats);
    for (std::size_t i = 0; i < weights.count; ++i)
      kernels.dequantize({weights.scheme, weights.cols, weights.bytes + i * weights.stride}, 0, kTileRows,
                         widened + i * floats);
    weights = {Scheme(), weights.cols, reinterpret_cast<const std::uint8_t*>(widened), weights.count,
               floats * sizeof(float)};
  }
  kernels.multiply_floats(weights, {input.floats.blocks + first_col / kGroup * input.tokens, input.tokens},
                          sums);
}

void MatmulDriver::multiply(const MatmulOperand& factor, Tiles tiles, WorkArea& area, TileSums& sums) const {
  const Tile weights = weights_of(factor, tiles);
  const std::size_t floats = inputs_[factor.input].tokens * tiles.count * kTileRows;
  multiply_slice(factor, weights, 0, area, sums);
  for (std::size_t col = factor.slice_cols; col < weights.cols; col += factor.slice_cols) {
    TileSums more;
    multiply_slice(factor, weights, col, area, more);
    workers_.kernels().row.add(more.values, floats, sums.values);
  }
}

void MatmulDriver::write(const MatmulJob& job, Tiles tiles, const float* sums) const {
  const std::size_t first = tiles.first * kTileRows;
  const std::size_t rows = std::min(tiles.count * kTileRows, job.factor.matrix->rows - first);
  for (std::size_t token = 0; token < inputs_[job.factor.input].tokens; ++token) {
    if (rows == kTileRows) {
      std::memcpy(job.out[token] + first, sums + token * kTileRows, kTileRows * sizeof(float));
    } else {
      std::copy_n(sums + token * kTileRows, rows, job.out[token] + first);
    }
  }
}

template <class Job, class Body>
void MatmulDriver::run_tiles(const std::vector<Job>& jobs, const Body& body) {
  const std::size_t most =
      std::clamp<std::size_t>(tiles_in(jobs) / (kTasksPerThread * workers_.count()), 1, streams_);
  const auto per_task = [&](const Job& job) {
    return inputs_[job.factor.input].tokens == 1 && !job.factor.uses_shorts ? most : 1;
  };
  workers_.run_numa_local(
      jobs, [](const Job& job) { return tile_count(*job.factor.matrix); },
      [&](const Job& job, ThreadPool::Range own) { return ceil_div(own.end - own.first, per_task(job)); },
      [&](const Job& job, ThreadPool::Range own, std::size_t part, WorkArea& area) {
        const std::size_t first = own.first + part * per_task(job);
        body(job, Tiles{first, std::min(per_task(job), own.end - first)}, area);
      });
}

void MatmulDriver::run_gates() {
  run_tiles(gates_, [&](const GateJob& job, Tiles tiles, WorkArea& area) {
    const Input& hidden = inputs_[job.hidden];
    const std::size_t rows = tiles.count * kTileRows;
    TileSums gate;
    TileSums up;
    multiply(job.factor, tiles, area, gate);
    multiply(job.up, tiles, area, up);
    workers_.kernels().row.activate(job.activation, gate.values, up.values, hidden.tokens * rows);
    for (std::size_t token = 0; token < hidden.tokens; ++token)
      fill(hidden, token, tiles.first, {gate.values + token * rows, rows});
  });
}

void MatmulDriver::run_matmuls() {
  run_tiles(matmuls_, [&](const MatmulJob& job, Tiles tiles, WorkArea& area) {
    TileSums sums;
    multiply(job.factor, tiles, area, sums);
    write(job, tiles, sums.values);
  });
}

// Works like run_matmuls(), but each slice is a task. The last of a tile's tasks to end adds up its slices.
void MatmulDriver::run_slices() {
  const auto tiles = [](const MatmulJob& job) { return tile_count(*job.factor.matrix); };
  const auto floats = [&](const MatmulJob& job) { return inputs_[job.factor.input].tokens * kTileRows; };
  std::size_t all_floats = 0;
  for (const MatmulJob& job : matmuls_) all_floats += tiles(job) * job.factor.slices() * floats(job);
  auto* next_sums = slice_sums_.take<float>(all_floats);
  slices_left_.resize(tiles_in(matmuls_));
  std::size_t* next_left = slices_left_.data();
  for (MatmulJob& job : matmuls_) {
    job.slice_sums = std::exchange(next_sums, next_sums + tiles(job) * job.factor.slices() * floats(job));
    job.slices_left = std::exchange(next_left, std::fill_n(next_left, tiles(job), job.factor.slices()));
  }

  workers_.run_numa_local(
      matmuls_, tiles,
      [](const MatmulJob& job, ThreadPool::Range own) { return (own.end - own.first) * job.factor.slices(); },
      [&](const MatmulJob& job, ThreadPool::Range own, std::size_t part, WorkArea& area) {
        const std::size_t slices = job.factor.slices();
        const Tiles tile{own.first + part / slices, 1};
        float* parts = job.slice_sums + tile.first * slices * floats(job);
        TileSums sums;
        multiply_slice(job.factor, weights_of(job.factor, tile), part % slices * job.factor.slice_cols, area,
                       sums);
        std::copy_n(sums.values, floats(job), parts + part % slices * floats(job));
        if (--std::atomic_ref(job.slices_left[tile.first]) != 0) return;
        for (std::size_t slice = 1; slice < slices; ++slice)
          workers_.kernels().row.add(parts + slice * floats(job), floats(job), parts);
        write(job, tile, parts);
      });
}

void MatmulDriver::run() {
  place_inputs();
  fill_inputs();
  run_gates();
  const bool sliced =
      std::ranges::any_of(matmuls_, [](const MatmulJob& job) { return job.factor.slices() > 1; });
  if (sliced && tiles_in(matmuls_) < kTasksPerThread * workers_.count()) return run_slices();
  run_matmuls();
}

}  // namespace sluice::cpu
