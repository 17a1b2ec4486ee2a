// The indexer of sparse attention, with one group in each vector lane.
#include "ops/cpu/kernels/parts.h"
#include "ops/cpu/kernels/vector.h"

namespace sluice::cpu::SLUICE_ISA {
namespace {

constexpr std::size_t kKeyVectors = 2;
constexpr std::size_t kHeldHeads = 4;
static_assert(kScoreUnit % (kKeyVectors * kLanes) == 0 &&
              kPageTokens / IndexerShape::kMaxGroup % kLanes == 0);

using KeyVectors = const float* [kKeyVectors];

void score_token(const IndexerShape& shape, const float* queries, const KeyVectors& keys, float* scores) {
  const std::size_t stride = shape.page_groups();
  Floats totals[kKeyVectors] = {};
  for (std::size_t first = 0; first < shape.heads; first += kHeldHeads) {
    const float* heads[kHeldHeads];
    SLUICE_UNROLL for (std::size_t i = 0; i < kHeldHeads; ++i) heads[i] =
        queries + smaller(first + i, shape.heads - 1) * shape.dim;
    Floats sums[kHeldHeads * kKeyVectors] = {};
    for (std::size_t d = 0; d < shape.dim; ++d) {
      SLUICE_UNROLL for (std::size_t i = 0; i < kHeldHeads * kKeyVectors; ++i) {
        sums[i] = fma(repeat(heads[i / kKeyVectors][d]), load(keys[i % kKeyVectors] + d * stride), sums[i]);
      }
    }
    SLUICE_UNROLL for (std::size_t i = 0; i < kHeldHeads * kKeyVectors; ++i) {
      if (first + i / kKeyVectors < shape.heads) totals[i % kKeyVectors] += larger(sums[i], Floats{});
    }
  }
  SLUICE_UNROLL for (std::size_t i = 0; i < kKeyVectors; ++i) store(totals[i], scores + i * kLanes);
}

void score(const IndexerTile& tile) {
  const IndexerArgs& op = *tile.op;
  const std::size_t last_vector = (tile.end_group - 1) / kLanes * kLanes;
  for (std::size_t group = tile.first_group; group < tile.end_group; group += kKeyVectors * kLanes) {
    KeyVectors keys;
    SLUICE_UNROLL for (std::size_t i = 0; i < kKeyVectors; ++i) keys[i] =
        op.key(*tile.span, smaller(group + i * kLanes, last_vector));
    for (std::size_t row = 0; row < tile.rows; ++row)
      score_token(op.shape, op.queries.row(tile.first_row + row), keys,
                  tile.scores + row * tile.stride + group);
  }
}

// No score is negative or NaN, so scores sort as their bits do.
std::size_t count_from(std::int32_t least, const float* scores, std::size_t count) {
  Ints counts{};
  for (std::size_t i = 0; i < count; i += kScoreUnit) {
    SLUICE_UNROLL for (std::size_t lane = 0; lane < kScoreUnit; lane += kLanes) counts -=
        load<Ints>(scores + i + lane) > least - 1;
  }
  return sum_of(counts);
}

// Finds the lowest selected score bit by bit, and stops early once a prefix of it divides the scores rightly.
void select(float* scores, std::size_t count, std::size_t top_k, std::uint32_t* out) {
  for (std::size_t i = count; i % kScoreUnit != 0; ++i) scores[i] = -1;
  std::int32_t least = 0;
  std::size_t reached = count;  // the number of scores from `least` up
  for (std::int32_t bit = 1 << 30; bit != 0 && reached != top_k; bit /= 2) {
    if (const std::size_t found = count_from(least | bit, scores, count); found >= top_k) {
      least |= bit;
      reached = found;
    }
  }
  std::size_t ties = reached == top_k ? top_k : top_k - count_from(least + 1, scores, count);
  for (std::size_t i = 0, taken = 0; taken < top_k; ++i) {
    const auto bits = load<std::int32_t>(scores + i);
    out[taken] = static_cast<std::uint32_t>(i);
    taken += bits > least ? 1 : 0;
    if (bits == least && ties > 0) {
      --ties;
      ++taken;
    }
  }
}

}  // namespace

IndexerKernels indexer_kernels() { return {score, select}; }

}  // namespace sluice::cpu::SLUICE_ISA
