#include "ops/cpu/multiplier.h"

#include <cstring>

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

std::size_t tile_count(const Matrix& matrix) { return ceil_div(matrix.rows, kTileRows); }

}  // namespace

Tile tile_of(const Matrix& matrix, std::size_t index) {
  return {matrix.scheme, matrix.cols,
          matrix.data.as<std::uint8_t>() + index * tile_bytes(matrix.scheme, matrix.cols)};
}

Multiplier::Factor Multiplier::factor(const Matrix& matrix, std::size_t input, bool exact) {
  assert(matrix.cols == inputs_[input].cols);
  const bool rounds = precision_ == Precision::kFast && !exact && matrix.scheme.is_integral();
  (rounds ? inputs_[input].needs_codes : inputs_[input].needs_floats) = true;
  return {&matrix, input, rounds};
}

void Multiplier::matmul(std::span<const Product> products) {
  inputs_.clear();
  gates_.clear();
  products_.clear();
  rows_.clear();
  std::size_t rows = 0;
  for (const Product& product : products) rows += 2 * product.in.rows;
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
      for (const Product& product : products.subspan(begin, end - begin)) {
        assert(product.out.rows == in.rows && product.out.cols == product.matrix->rows);
        products_.push_back({factor(*product.matrix, inputs_.size() - 1, product.exact),
                             list_rows(product.out, first, count)});
      }
    });
  }
  run();
}

void Multiplier::mlp(const Mlp& weights, Tensor in, Tensor out) {
  rows_.clear();
  for (const Tensor& tensor : {in, out}) {
    for (std::size_t row = 0; row < tensor.rows; ++row) rows_.push_back(tensor.row(row));
  }
  mlps(std::array{MlpRows{weights, {rows_.data(), in.rows}, std::span(rows_).last(out.rows)}});
}

void Multiplier::mlps(std::span<const MlpRows> mlps) {
  inputs_.clear();
  gates_.clear();
  products_.clear();
  for (const MlpRows& mlp : mlps) {
    for_each_panel(mlp.in.size(), [&](std::size_t first, std::size_t count) {
      const std::size_t in = inputs_.size();
      const std::size_t hidden = in + 1;
      inputs_.push_back({mlp.weights.gate->cols, count, &mlp.in[first]});
      inputs_.push_back({mlp.weights.down->cols, count});
      gates_.push_back({factor(*mlp.weights.gate, in, false), factor(*mlp.weights.up, in, false),
                        mlp.weights.activation, hidden});
      products_.push_back({factor(*mlp.weights.down, hidden, false), &mlp.out[first]});
    });
  }
  run();
}

void Multiplier::place_inputs() {
  // Sixteen blocks are whole cache lines, so threads that fill different panels share none.
  const auto blocks = [](const Input& input) {
    return round_up(ceil_div(input.cols, kGroup) * input.tokens, 16);
  };
  std::size_t code_blocks = 0;
  std::size_t float_blocks = 0;
  for (const Input& input : inputs_) {
    if (input.needs_codes) code_blocks += blocks(input);
    if (input.needs_floats) float_blocks += blocks(input);
  }
  auto* codes = codes_.take<Int8Block>(code_blocks);
  auto* floats = floats_.take<FloatBlock>(float_blocks);
  for (Input& input : inputs_) {
    if (input.needs_codes) input.codes = {std::exchange(codes, codes + blocks(input)), input.tokens};
    if (input.needs_floats) input.floats = {std::exchange(floats, floats + blocks(input)), input.tokens};
  }
}

void Multiplier::fill(const Input& input, std::size_t token, std::size_t first_group,
                      std::span<const float> values) const {
  const std::size_t first = first_group * input.tokens + token;
  if (input.needs_codes) {
    workers_.kernels().matrix.quantise(values.data(), values.size() / kGroup, input.codes.blocks + first,
                                       input.tokens);
  }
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

void Multiplier::multiply(const Factor& factor, std::size_t tile, std::size_t count, WorkArea& area,
                          TileSums& sums) const {
  const MatrixKernels& kernels = workers_.kernels().matrix;
  const Input& input = inputs_[factor.input];
  Tile weights = tile_of(*factor.matrix, tile);
  weights.count = count;
  if (factor.rounds) return kernels.multiply_codes(weights, input.codes, sums);
  if (weights.scheme.is_integral()) {
    const std::size_t floats = weights.cols * kTileRows;
    auto* widened = area.take<float>(count * floats);
    for (std::size_t i = 0; i < count; ++i)
      kernels.widen(tile_of(*factor.matrix, tile + i), 0, kTileRows, widened + i * floats);
    weights = {Scheme(), weights.cols, reinterpret_cast<const std::uint8_t*>(widened), count};
  }
  kernels.multiply_floats(weights, input.floats, sums);
}

template <class Job, class Body>
void Multiplier::run_tiles(const std::vector<Job>& jobs, const Body& body) {
  std::size_t tiles = 0;
  for (const Job& job : jobs) tiles += tile_count(*job.factor.matrix);
  const std::size_t most =
      std::clamp<std::size_t>(tiles / (kTasksPerThread * workers_.count()), 1, kMaxTiles);
  const auto per_task = [&](const Job& job) { return inputs_[job.factor.input].tokens == 1 ? most : 1; };
  workers_.run_parts(
      jobs, [&](const Job& job) { return ceil_div(tile_count(*job.factor.matrix), per_task(job)); },
      [&](const Job& job, std::size_t part, WorkArea& area) {
        const std::size_t first = part * per_task(job);
        body(job, first, std::min(per_task(job), tile_count(*job.factor.matrix) - first), area);
      });
}

void Multiplier::run() {
  place_inputs();
  constexpr std::size_t kFillTokens = 8;
  workers_.run_parts(
      inputs_,
      [](const Input& input) { return input.rows == nullptr ? 0 : ceil_div(input.tokens, kFillTokens); },
      [&](const Input& input, std::size_t part, WorkArea& /*area*/) {
        const std::size_t end = std::min(input.tokens, (part + 1) * kFillTokens);
        for (std::size_t token = part * kFillTokens; token < end; ++token) {
          fill(input, token, 0, {input.rows[token], input.cols});
        }
      });

  run_tiles(gates_, [&](const GateJob& job, std::size_t tile, std::size_t count, WorkArea& area) {
    const Input& hidden = inputs_[job.hidden];
    const std::size_t rows = count * kTileRows;
    TileSums gate;
    TileSums up;
    multiply(job.factor, tile, count, area, gate);
    multiply(job.up, tile, count, area, up);
    workers_.kernels().row.activate(job.activation, gate.values, up.values, hidden.tokens * rows);
    for (std::size_t token = 0; token < hidden.tokens; ++token)
      fill(hidden, token, tile, {gate.values + token * rows, rows});
  });

  run_tiles(products_, [&](const ProductJob& job, std::size_t tile, std::size_t count, WorkArea& area) {
    TileSums sums;
    multiply(job.factor, tile, count, area, sums);
    const std::size_t first = tile * kTileRows;
    const std::size_t rows = std::min(count * kTileRows, job.factor.matrix->rows - first);
    for (std::size_t token = 0; token < inputs_[job.factor.input].tokens; ++token) {
      if (rows == kTileRows) {
        std::memcpy(job.out[token] + first, sums.values + token * kTileRows, kTileRows * sizeof(float));
      } else {
        std::copy_n(sums.values + token * kTileRows, rows, job.out[token] + first);
      }
    }
  });
}

}  // namespace sluice::cpu
