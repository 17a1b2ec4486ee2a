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

// A NaN counts as 0, and so does -0.
Ints sortable(Floats scores) {
  const Ints bits = Ints(((scores < 0) | (scores > 0)) ? scores : Floats{});
  return bits ^ Ints(Words(bits >> 31) >> 1);
}

void score_token(const IndexerArgs& op, std::size_t row, const KeyVectors& keys, std::int32_t* scores) {
  const IndexerShape& shape = op.shape;
  const float* queries = op.queries.row(row);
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
      const std::size_t head = first + i / kKeyVectors;
      if (head >= shape.heads) break;
      const float weight = op.head_weights.empty() ? 1 : op.head_weights.row(row)[head];
      totals[i % kKeyVectors] += larger(sums[i], Floats{}) * weight;
    }
  }
  SLUICE_UNROLL for (std::size_t i = 0; i < kKeyVectors; ++i) store(sortable(totals[i]), scores + i * kLanes);
}

void score(const IndexerTile& tile) {
  const IndexerArgs& op = *tile.op;
  const std::size_t last_vector = (tile.end_group - 1) / kLanes * kLanes;
  for (std::size_t group = tile.first_group; group < tile.end_group; group += kKeyVectors * kLanes) {
    KeyVectors keys;
    SLUICE_UNROLL for (std::size_t i = 0; i < kKeyVectors; ++i) keys[i] =
        op.key(*tile.span, smaller(group + i * kLanes, last_vector));
    for (std::size_t row = 0; row < tile.rows; ++row)
      score_token(op, tile.first_row + row, keys, tile.scores + row * tile.stride + group);
  }
}

std::size_t count_from(std::int32_t least, const std::int32_t* scores, std::size_t count) {
  Ints counts{};
  for (std::size_t i = 0; i < count; i += kScoreUnit) {
    SLUICE_UNROLL for (std::size_t lane = 0; lane < kScoreUnit; lane += kLanes) counts -=
        load<Ints>(scores + i + lane) > least - 1;
  }
  return sum_of(counts);
}

// Finds the lowest selected score bit by bit, and stops early once a prefix of it divides the scores rightly.
void select(std::int32_t* scores, std::size_t count, std::size_t top_k, std::uint32_t* out) {
  for (std::size_t i = count; i % kScoreUnit != 0; ++i) scores[i] = INT32_MIN;
  std::int32_t least = INT32_MIN;
  std::size_t reached = count;  // the number of scores from `least` up
  for (std::int64_t bit = std::int64_t{1} << 31; bit != 0 && reached != top_k; bit /= 2) {
    const auto higher = static_cast<std::int32_t>(least + bit);
    if (const std::size_t found = count_from(higher, scores, count); found >= top_k) {
      least = higher;
      reached = found;
    }
  }
  std::size_t ties = reached == top_k ? top_k : top_k - count_from(least + 1, scores, count);
  for (std::size_t i = 0, taken = 0; taken < top_k; ++i) {
    out[taken] = static_cast<std::uint32_t>(i);
    taken += scores[i] > least ? 1 : 0;
    if (scores[i] == least && ties > 0) {
      --ties;
      ++taken;
    }
  }
}

}  // namespace

IndexerKernels indexer_kernels() { return {score, select}; }

}  // namespace sluice::cpu::SLUICE_ISA
