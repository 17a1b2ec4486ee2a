#include <bit>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/numeric.h"
#include "ops/rig.h"
#include "support/support.h"

namespace sluice::test {
namespace {

struct AttentionInputs {
  AttentionShape shape;
  Floats queries, keys, values;
  Floats key_scales = {};
  float scale = 0.25;
  Floats selection = {};  // the bits of each token's groups
  std::size_t bias_dim = 0;
  Floats bias_states = {}, bias_table = {}, sinks = {};
  bool is_bidirectional = false;
};

// Runs one sequence, cut into pieces of the given lengths.
Floats run(Rig rig, const AttentionInputs& in, const std::vector<std::size_t>& pieces) {
  constexpr std::size_t kLayer = 2;
  const AttentionShape& shape = in.shape;
  const std::size_t tokens = in.keys.size() / (shape.kv_heads * shape.key_dim);
  // The layer is in the second cache group, and the first has no pages.
  const KvCacheSlot slot{shape, 1, kLayer,
                         in.key_scales.empty() ? Tensor() : rig.tensor(shape.key_dim, in.key_scales)};
  AttentionArgs op{slot, in.scale, rig.tensor(shape.heads * shape.key_dim, in.queries),
                   rig.output(tokens, shape.heads * shape.value_dim),
                   in.selection.empty()
                       ? Selection()
                       : rig.tensor(shape.indexer.top_k, in.selection).holding<std::uint32_t>()};
  if (in.bias_dim != 0) {
    op.bias = {rig.tensor(shape.heads * in.bias_dim, in.bias_states), rig.tensor(in.bias_dim, in.bias_table)};
    op.sinks = rig.tensor(shape.heads, in.sinks);
  }
  const KvAppendArgs rows{
      slot, rig.tensor(shape.kv_heads * shape.key_dim, in.keys),
      shape.values_in_keys ? Tensor() : rig.tensor(shape.kv_heads * shape.value_dim, in.values)};
  std::vector<Address> pages(ceil_div(tokens, kPageTokens));
  for (Address& page : pages) page = rig.zeroed((kLayer + 1) * rig->page_bytes(shape));
  const std::array<PageAddresses, 2> tables = {PageAddresses(), pages};
  if (in.is_bidirectional) {
    op.bidirectional_length = tokens;
    rig->append_kv(rows, std::array{SpanState{0, tokens, 0, {}, tables}});
  }
  SpanState span{0, 0, 0, {}, tables};
  for (const std::size_t count : pieces) {
    span.first_row = span.position = span.position + span.rows;
    span.rows = count;
    rig->append_kv(rows, {&span, 1});
    rig->attention(op, {&span, 1});
  }
  return rig.read(op.out);
}

class Attend : public BackendTest {
 protected:
  AttentionInputs random_inputs(const AttentionShape& shape, std::size_t tokens) {
    return {shape,
            normal(tokens * shape.heads * shape.key_dim),
            normal(tokens * shape.kv_heads * shape.key_dim),
            normal(tokens * shape.kv_heads * shape.value_dim),
            {},
            0.25F,
            random_selection(shape.indexer, tokens)};
  }

  AttentionInputs biased_inputs(const AttentionShape& shape, std::size_t tokens, std::size_t distances) {
    AttentionInputs in = random_inputs(shape, tokens);
    in.bias_dim = 5;
    in.bias_states = normal(tokens * shape.heads * in.bias_dim);
    in.bias_table = normal(distances * in.bias_dim, 0.5F);
    in.sinks = normal(tokens * shape.heads, 3, 3);
    return in;
  }

  Floats random_selection(const IndexerShape& indexer, std::size_t tokens) {
    Floats selection;
    for (std::size_t position = 0; position < tokens; ++position) {
      std::vector<std::uint32_t> all(std::max((position + 1) / indexer.group, indexer.top_k));
      std::iota(all.begin(), all.end(), 0);
      std::vector<std::uint32_t> chosen;
      if (indexer.top_k != 0)
        std::sample(all.begin(), all.end(), std::back_inserter(chosen), indexer.top_k, random);
      for (const std::uint32_t group : chosen) selection.push_back(std::bit_cast<float>(group));
    }
    return selection;
  }

  // A sparse token's output must have the bits of dense attention over a context of only its own positions.
  void expect_sparse_to_be_dense_over_the_selection(const std::string& backend, KvCacheType cache) {
    constexpr std::size_t kTokens = 330;
    // The first two attend to more than one segment. The second has more heads than any block.
    for (const AttentionShape& shape : {AttentionShape{4, 2, 40, 24, false, 0, false, {1, 1, 4, 66}},
                                        {33, 1, 16, 8, true, 0, false, {1, 1, 1, 300}},
                                        {2, 1, 8, 8, false, 0, true, {1, 1, 2, 140}}}) {
      AttentionInputs in = random_inputs(shape, kTokens);
      for (std::size_t i = 0; i < in.values.size(); i += 61) in.keys[i] = in.values[i] = 40;  // outliers
      const Floats out = run(Rig(backend, 2, cache), in, {250, 70, 1, 8, 1});
      for (const std::size_t position : {std::size_t{319}, kTokens - 1}) {
        const AttentionInputs own = selected_by(position, in);
        const std::size_t count = own.keys.size() / (shape.kv_heads * shape.key_dim);
        const Floats dense = run(Rig(backend, 2, cache), own, {count});
        const std::size_t width = shape.heads * shape.value_dim;
        EXPECT_TRUE(
            std::ranges::equal(std::span(out).subspan(position * width, width), std::span(dense).last(width)))
            << shape.heads << " heads, position " << position;
      }
    }
  }

  static AttentionInputs selected_by(std::size_t position, const AttentionInputs& in) {
    const IndexerShape& indexer = in.shape.indexer;
    const std::span<const float> groups =
        std::span(in.selection).subspan(position * indexer.top_k, indexer.top_k);
    const auto has = [&](std::size_t group) {
      return std::ranges::count(groups, group,
                                [](float bits) { return std::bit_cast<std::uint32_t>(bits); }) != 0;
    };
    AttentionInputs own{in.shape, {}, {}, {}};
    own.shape.indexer = {};
    own.shape.skips_first = in.shape.skips_first && has(0);
    for (std::size_t at = 0; at <= position; ++at) {
      if (!has(at / indexer.group) && at / indexer.group != (position + 1) / indexer.group) continue;
      const auto add = [](const Floats& from, std::size_t row, std::size_t width, Floats& to) {
        std::copy_n(&from[row * width], width, std::back_inserter(to));
      };
      add(in.queries, position, in.shape.heads * in.shape.key_dim, own.queries);
      add(in.keys, at, in.shape.kv_heads * in.shape.key_dim, own.keys);
      add(in.values, at, in.shape.kv_heads * in.shape.value_dim, own.values);
    }
    return own;
  }
};

constexpr AttentionShape kLatent{5, 1, 40, 32, true};
constexpr AttentionShape kGrouped{6, 2, 24, 8};
constexpr AttentionShape kSliding{4, 2, 16, 16, false, 70};

// With equal scores and position p's value a one in column p, the output lists the keys that were seen.
void expect_each_position_to_see_its_window(const std::string& backend, KvCacheType cache, double tolerance) {
  constexpr std::size_t kTokens = 272;
  for (const std::size_t window : {0, 1, 5, 64, 257}) {
    AttentionInputs in{{3, 1, 8, kTokens, false, window},
                       Floats(kTokens * 3 * 8),
                       Floats(kTokens * 8, 1),
                       Floats(kTokens * kTokens)};
    for (std::size_t position = 0; position < kTokens; ++position)
      in.values[position * kTokens + position] = 1;
    const Floats out = run(Rig(backend, 2, cache), in, {3, 1, 61, 190, 1, 1, 15});
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::size_t position = i / (3 * kTokens);
      const std::size_t key = i % kTokens;
      const std::size_t seen = window == 0 ? position + 1 : std::min(position + 1, window);
      const double weight = key <= position && key + seen > position ? 1 / static_cast<double>(seen) : 0;
      ASSERT_NEAR(out[i], weight, tolerance * weight)
          << "window " << window << ", position " << position << ", key " << key;
    }
  }
}

TEST_P(Attend, EachPositionSeesItselfAndThoseBeforeItInItsWindowAndNothingElse) {
  expect_each_position_to_see_its_window(GetParam(), KvCacheType::kF32, 1e-6);
}

TEST_P(Attend, AThreeTokenLatentPrefillIsFiniteAndStartsWithTheFirstValue) {
  const AttentionInputs in = random_inputs({32, 1, 576, 512, true}, 3);
  const Floats out = run(Rig(GetParam()), in, {3});
  EXPECT_LE(largest_magnitude(out), largest_magnitude(in.keys) * 1.0001F);
  EXPECT_TRUE(std::equal(in.keys.begin(), in.keys.begin() + 512, out.begin()));
}

TEST_P(Attend, MatchesThePlainTwinAlsoWithHugeScores) {
  for (const AttentionShape& shape : {kLatent, kGrouped, kSliding}) {
    AttentionInputs in = random_inputs(shape, 300);
    EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {300}), run(Rig("reference"), in, {300})), 1e-5F);
    for (float& value : in.queries) value *= 100;
    EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {300}), run(Rig("reference"), in, {300})), 1e-3F);
  }
}

TEST_P(Attend, AnySplitAndAnyThreadsGiveTheSameBits) {
  for (const AttentionShape& shape : {kLatent, kGrouped, kSliding}) {
    const AttentionInputs in = random_inputs(shape, 540);
    EXPECT_EQ(run(Rig(GetParam(), 3), in, {1, 2, 250, 2, 1, 1, 250, 7, 1, 24, 1}),
              run(Rig(GetParam(), 1), in, {540}));
  }
}

// The last token's weights are 1 beyond the table, 3 and 2 within it, and 4 for the sink.
TEST_P(Attend, ABiasAndASinkGiveTheWorkedExample) {
  AttentionInputs in{{1, 1, 8, 8}, Floats(3 * 8), Floats(3 * 8), Floats(3 * 8)};
  for (std::size_t position = 0; position < 3; ++position) in.values[position * 8 + position] = 10;
  in.bias_dim = 1;
  in.bias_states = {0, 0, 2};
  in.bias_table = {std::log(2.0F) / 2, std::log(3.0F) / 2};
  in.sinks = {0, -1e9F, std::log(4.0F)};
  EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {3}),
                               {5, 0, 0, 0, 0, 0, 0, 0, 5, 5, 0, 0, 0, 0, 0, 0, 1, 3, 2, 0, 0, 0, 0, 0}),
            1e-5F);
}

TEST_P(Attend, BiasesAndSinksMatchThePlainTwinInAnySplit) {
  for (const auto& [shape, distances] : {std::pair{kGrouped, 37}, {kSliding, 70}}) {
    const AttentionInputs in = biased_inputs(shape, 300, distances);
    const Floats whole = run(Rig(GetParam(), 1), in, {300});
    EXPECT_LE(largest_difference(whole, run(Rig("reference"), in, {300})), 1e-5F);
    EXPECT_EQ(run(Rig(GetParam(), 3), in, {1, 2, 250, 2, 1, 1, 42, 1}), whole);
  }
}

TEST_P(Attend, SparseAttentionIsDenseAttentionOverTheSelectedPositions) {
  expect_sparse_to_be_dense_over_the_selection(GetParam(), KvCacheType::kF32);
}

TEST_P(Attend, RotationTurnsEitherKindOfPairAndLeavesTheRest) {
  constexpr float kQuarter = std::numbers::pi_v<float> / 2;
  for (const bool adjacent : {false, true}) {
    Rig rig(GetParam());
    const Tensor head = rig.tensor(6, {1, 2, 3, 4, 5, 6});
    rig->rope({6, rig.tensor(2, {kQuarter / 2, kQuarter}), adjacent, 10}, std::array<Position, 1>{2}, head);
    EXPECT_LE(largest_difference(rig.read(head), adjacent ? Floats{-20, 10, -30, -40, 5, 6}
                                                          : Floats{-30, -20, 10, -40, 5, 6}),
              1e-4F);
  }
}

TEST_P(Attend, EachPairTurnsWithItsOwnCoordinate) {
  constexpr float kQuarter = std::numbers::pi_v<float> / 2;
  Rig rig(GetParam());
  const Tensor head = rig.tensor(6, {1, 2, 3, 4, 5, 6});
  rig->rope({6, rig.tensor(3, {kQuarter, 0, 0, 0, kQuarter, 0, 0, 0, kQuarter}), true},
            std::array{Position(1, 2, 3)}, head);
  EXPECT_LE(largest_difference(rig.read(head), {-2, 1, -3, -4, 6, -5}), 1e-5F);
}

// The last token of causal attention sees every position too.
TEST_P(Attend, ABidirectionalQueryHasTheBitsOfTheLastCausalOne) {
  constexpr std::size_t kTokens = 270;
  constexpr std::size_t kWidth = 2 * 24;
  AttentionInputs in = random_inputs({2, 2, 24, 24}, kTokens);
  for (std::size_t i = kWidth; i < in.queries.size(); ++i) in.queries[i] = in.queries[i % kWidth];
  const Floats causal = run(Rig(GetParam()), in, {kTokens});
  in.is_bidirectional = true;
  const Floats all = run(Rig(GetParam()), in, {100, 1, 169});
  for (std::size_t token = 0; token < kTokens; ++token)
    ASSERT_TRUE(
        std::ranges::equal(std::span(all).subspan(token * kWidth, kWidth), std::span(causal).last(kWidth)))
        << token;
}

class AttendIntegers : public Attend {
 protected:
  Rig rig(KvCacheType cache, std::size_t threads = 2) const {
    return Rig(GetParam() + "_fast", threads, cache);
  }
};

constexpr std::array kIntegerCaches = {KvCacheType::kQ16, KvCacheType::kQ8, KvCacheType::kInt8};

double relative_error(const Floats& values, const Floats& expected) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(values[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

// Scores here have a deviation under 2, so outputs are off by a few times the rows' own rounding. That is
// 2^-11 at most in a 16-bit float, and 0.6% for 32 normal values in 8 bits. int8 rounds four operands, not
// two.
double tolerance_of(KvCacheType cache) {
  return cache == KvCacheType::kQ16 ? 0x1p-11 : cache == KvCacheType::kQ8 ? 0.02 : 0.02 * std::numbers::sqrt2;
}

TEST_P(AttendIntegers, EachPositionSeesItsWindowAndNothingElse) {
  // Equal weights in a page are codes of at least 1,000.
  for (const KvCacheType cache : kIntegerCaches)
    expect_each_position_to_see_its_window(GetParam(), cache, 0.5 / 1000);
}

TEST_P(AttendIntegers, SparseAttentionIsDenseAttentionOverTheSelectedPositions) {
  for (const KvCacheType cache : kIntegerCaches)
    expect_sparse_to_be_dense_over_the_selection(GetParam() + "_fast", cache);
}

TEST_P(AttendIntegers, StaysWithinItsRoundingOfThePlainTwin) {
  for (const AttentionShape& shape : {kLatent, kGrouped, kSliding, AttentionShape{3, 1, 72, 72, true}}) {
    const AttentionInputs in = random_inputs(shape, 300);
    const Floats expected = run(Rig("reference"), in, {300});
    for (const KvCacheType cache : kIntegerCaches)
      EXPECT_LE(relative_error(run(rig(cache), in, {300}), expected), tolerance_of(cache));
  }
}

TEST_P(AttendIntegers, BiasesAndSinksStayWithinItsRoundingInAnySplit) {
  const AttentionInputs in = biased_inputs(kGrouped, 270, 37);
  const Floats expected = run(Rig("reference"), in, {270});
  for (const KvCacheType cache : kIntegerCaches) {
    const Floats whole = run(rig(cache), in, {270});
    EXPECT_LE(relative_error(whole, expected), tolerance_of(cache));
    EXPECT_EQ(run(rig(cache, 3), in, {2, 255, 1, 11, 1}), whole);
  }
}

TEST_P(AttendIntegers, Int8TakesHeadsUpToItsLimitAndRefusesWiderOnes) {
  AttentionInputs in = random_inputs({1, 1, 1024, 1024}, 9);
  in.scale = 1.0F / 32;
  in.values[1023] = 1000;
  EXPECT_LE(relative_error(run(rig(KvCacheType::kInt8), in, {9}), run(Rig("reference"), in, {9})),
            tolerance_of(KvCacheType::kInt8));
  EXPECT_TRUE(fails_with(
      [&] {
        rig(KvCacheType::kInt8)->check_attention({1, 1, 1032, 8});
      },
      {"--cache-type q16"}));
}

TEST_P(AttendIntegers, AHugeSharedKeyDoesNotCoarsenTheLatent) {
  AttentionInputs in = random_inputs(kLatent, 100);
  for (std::size_t i = 0; i < in.queries.size(); ++i) {
    if (i % kLatent.key_dim < kLatent.value_dim) continue;
    in.queries[i] /= 1e4F;
    if (i < in.keys.size()) in.keys[i] *= 1e4F;
  }
  for (const KvCacheType cache : kIntegerCaches)
    EXPECT_LE(relative_error(run(rig(cache), in, {100}), run(Rig("reference"), in, {100})),
              tolerance_of(cache));
}

void scale_channels(Floats& rows, std::size_t dim, std::initializer_list<std::size_t> channels,
                    float factor) {
  for (std::size_t row = 0; row < rows.size(); row += dim) {
    for (const std::size_t channel : channels) rows[row + channel] *= factor;
  }
}

// Trained models have outlier channels and attention sinks.
class AttendPlanted : public AttendIntegers {
 protected:
  static constexpr std::size_t kTokens = 140;
  // The heads of Kimi Linear, Qwen3.5 and Trinity, but fewer.
  static constexpr AttentionShape kShapes[] = {
      {2, 1, 576, 512, true}, {2, 1, 256, 256}, {2, 1, 128, 128, false, 100}};

  AttentionInputs unit_scores(const AttentionShape& shape) {
    AttentionInputs in = random_inputs(shape, kTokens);
    in.scale = 1 / std::sqrt(static_cast<float>(shape.key_dim));
    return in;
  }

  // Runs whole and in pieces, which must agree.
  Floats run_int8(const AttentionInputs& in) const {
    Floats whole = run(rig(KvCacheType::kInt8), in, {kTokens});
    EXPECT_EQ(run(rig(KvCacheType::kInt8, 5), in, {1, 70, 1, 1, kTokens - 73}), whole);
    return whole;
  }
};

// Each change of the inputs is undone in the queries and the outputs, so the exact result stays the same.
TEST_P(AttendPlanted, ChannelsAThousandTimesLargerOrSmallerCostInt8NoPrecision) {
  const auto channels = std::initializer_list<std::size_t>{0, 1, 5, 35, 64, 99, 126, 127};
  for (const AttentionShape& shape : kShapes) {
    const AttentionInputs plain = unit_scores(shape);
    const Floats expected = run(Rig("reference"), plain, {kTokens});
    for (const float factor : {1000.0F, 0.001F}) {
      AttentionInputs in = plain;
      scale_channels(in.keys, shape.key_dim, channels, factor);
      scale_channels(in.queries, shape.key_dim, channels, 1 / factor);
      const float value_factor = shape.values_in_keys ? factor : 1000;
      scale_channels(in.values, shape.value_dim, channels, value_factor);
      if (factor < 1) {
        in.key_scales.assign(shape.key_dim, 1);
        scale_channels(in.key_scales, shape.key_dim, channels, 4 * factor);
      }
      Floats out = run_int8(in);
      scale_channels(out, shape.value_dim, channels, 1 / value_factor);
      EXPECT_LE(relative_error(out, expected), tolerance_of(KvCacheType::kInt8))
          << shape.key_dim << " " << factor;
    }
  }
}

// A key's bias adds the same to all of a query's scores.
TEST_P(AttendPlanted, ABiasInBothQueriesAndKeysCostsInt8NoPrecision) {
  for (const AttentionShape& shape : kShapes) {
    AttentionInputs in = unit_scores(shape);
    for (std::size_t i = shape.key_dim - 1; i < in.queries.size(); i += shape.key_dim) in.queries[i] += 200;
    for (std::size_t i = shape.key_dim - 1; i < in.keys.size(); i += shape.key_dim) in.keys[i] = 200;
    EXPECT_LE(relative_error(run_int8(in), run(Rig("reference"), in, {kTokens})),
              tolerance_of(KvCacheType::kInt8));
  }
}

// The first token scores 9 more than the others, which gives it nearly all the weight, and its value is tiny.
TEST_P(AttendPlanted, ASinkDoesNotHideTheOtherTokens) {
  for (const AttentionShape& shape : kShapes) {
    AttentionInputs in = unit_scores(shape);
    for (std::size_t i = shape.key_dim - 1; i < in.queries.size(); i += shape.key_dim) in.queries[i] = 3;
    in.keys[shape.key_dim - 1] = 3 / in.scale;
    for (std::size_t i = 0; i < shape.value_dim; ++i) (shape.values_in_keys ? in.keys : in.values)[i] /= 1000;
    const Floats expected = run(Rig("reference"), in, {kTokens});
    EXPECT_LE(relative_error(run_int8(in), expected), tolerance_of(KvCacheType::kInt8)) << shape.key_dim;
    // The other types round the sink's key with the rest, so their error grows with its score.
    for (const KvCacheType cache : {KvCacheType::kQ16, KvCacheType::kQ8})
      EXPECT_LE(relative_error(run(rig(cache), in, {kTokens}), expected), 9.0 / 2 * tolerance_of(cache));
  }
}

// Keys that equal the query, or its opposite, give the largest sums. An overflow would swap their ranks.
TEST_P(AttendIntegers, TheLargestSumsDoNotOverflow) {
  constexpr AttentionShape kShape{1, 1, 576, 512, true};
  constexpr std::size_t kTokens = 70;
  for (const std::size_t filled : {1, 2, 33, 576}) {
    AttentionInputs in{kShape, Floats(kTokens * 576), Floats(kTokens * 576), {}};
    for (std::size_t token = 0; token < kTokens; ++token) {
      std::fill_n(&in.queries[token * 576], filled, 1e6F);
      std::fill_n(&in.keys[token * 576], filled, token == 1 ? -3e4F : 3e4F);
    }
    for (const KvCacheType cache : kIntegerCaches) {
      const Floats out = run(rig(cache), in, {kTokens});
      for (std::size_t token = 0; token < kTokens; ++token)
        ASSERT_NEAR(out[token * 512], 3e4, 3e4 / 127) << filled;
    }
  }
}

TEST_P(AttendIntegers, ANaNReachesTheTokensThatSeeItAndNoOthers) {
  for (Floats AttentionInputs::*rows : {&AttentionInputs::keys, &AttentionInputs::values}) {
    AttentionInputs in = random_inputs({2, 1, 16, 16}, 5);
    (in.*rows)[3 * 16 + 5] = NAN;
    for (const KvCacheType cache : kIntegerCaches) {
      const Floats out = run(rig(cache), in, {5});
      for (std::size_t i = 0; i < out.size(); ++i) ASSERT_EQ(std::isnan(out[i]), i / 32 >= 3) << i;
    }
  }
}

TEST_P(AttendIntegers, AnySplitAndAnyThreadsGiveTheSameBits) {
  for (const AttentionShape& shape : {kLatent, kGrouped, kSliding, AttentionShape{32, 1, 16, 8, true}}) {
    const AttentionInputs in = random_inputs(shape, 540);
    for (const KvCacheType cache : kIntegerCaches) {
      const Floats whole = run(rig(cache, 1), in, {540});
      for (const std::size_t threads : {3, 13})
        EXPECT_EQ(run(rig(cache, threads), in, {1, 2, 250, 2, 1, 1, 250, 7, 1, 24, 1}), whole);
    }
  }
}

// Sequences fork from a trunk at several depths, and then each takes a few rows in one batch.
TEST_P(AttendIntegers, SequencesThatSharePagesGetTheBitsThatEachGetsAlone) {
  struct Fork {
    std::size_t shared_pages, position, rows;
  };
  constexpr Fork kForks[] = {{13, 840, 1}, {0, 300, 1}, {13, 1100, 2}, {9, 576, 1}, {12, 768, 1},
                             {13, 835, 3}, {4, 600, 1}, {8, 520, 20},  {13, 900, 1}};
  constexpr std::size_t kPages = 18;
  constexpr std::size_t kTokens = kPages * kPageTokens;
  for (const auto& [each_shape, cache, threads] :
       {std::tuple(kGrouped, KvCacheType::kQ16, 1),
        {kGrouped, KvCacheType::kQ8, 40},
        {kGrouped, KvCacheType::kInt8, 3},
        {kLatent, KvCacheType::kInt8, 2},
        {kLatent, KvCacheType::kF32, 5},
        {AttentionShape{1, 1, 8, 8, false, 0, true}, KvCacheType::kQ16, 2},
        {kSliding, KvCacheType::kQ16, 2}}) {
    const AttentionShape shape = each_shape;  // Clang 14 cannot capture a structured binding
    Rig rig(GetParam() + "_fast", threads, cache);
    const KvCacheSlot slot{shape};
    std::deque<std::vector<Address>> pages;
    std::deque<std::array<PageAddresses, 1>> tables;
    // Makes a sequence of random rows, which takes its first pages from the first sequence.
    const auto fork = [&](std::size_t shared_pages) {
      std::vector<Address>& own = pages.emplace_back(kPages);
      for (Address& page : own) page = rig.zeroed(rig->page_bytes(shape));
      const SpanState all{0, kTokens, 0, {}, tables.emplace_back(std::array<PageAddresses, 1>{own})};
      const std::size_t keys = shape.kv_heads * shape.key_dim;
      const std::size_t values = shape.kv_heads * shape.value_dim;
      rig->append_kv(
          {slot, rig.tensor(keys, normal(kTokens * keys)), rig.tensor(values, normal(kTokens * values))},
          {&all, 1});
      std::copy_n(pages.front().begin(), shared_pages, own.begin());
      return all.page_tables;
    };
    fork(0);
    std::vector<SpanState> spans;
    std::size_t rows = 0;
    for (const Fork& each : kForks) {
      spans.push_back({rows, each.rows, each.position, {}, fork(each.shared_pages)});
      rows += each.rows;
    }
    const Tensor queries =
        rig.tensor(shape.heads * shape.key_dim, normal(rows * shape.heads * shape.key_dim));
    const AttentionArgs together{slot, 0.25, queries, rig.output(rows, shape.heads * shape.value_dim)};
    const AttentionArgs alone{slot, 0.25, queries, rig.output(rows, shape.heads * shape.value_dim)};
    rig->attention(together, spans);
    for (const SpanState& span : spans) rig->attention(alone, {&span, 1});
    EXPECT_EQ(rig.read(together.out), rig.read(alone.out));
  }
}

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(AttendIntegers);
INSTANTIATE_TEST_SUITE_P(Backends, AttendIntegers, testing::ValuesIn(integer_cache_backends()),
                         BackendTest::name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(AttendPlanted);
INSTANTIATE_TEST_SUITE_P(Backends, AttendPlanted, testing::ValuesIn(integer_cache_backends()),
                         BackendTest::name);
INSTANTIATE_TEST_SUITE_P(Backends, Attend, testing::ValuesIn(all_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
