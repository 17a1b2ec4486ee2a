#include <cmath>

#include "ops/rig.h"

namespace sluice::test {
namespace {

struct DeltaInputs {
  DeltaShape shape;
  std::array<Floats, 3> streams;
  std::array<Floats, 3> conv_weights;
  Floats decay, decay_bias, decay_rate, beta, gate, weight;
  float epsilon = 1e-5F;
  float bound = 0;
  DeltaRuleArgs::Gate gate_kind = DeltaRuleArgs::Gate::kSigmoid;
};

// Runs one sequence, cut into pieces of the given lengths.
Floats run(Rig rig, const DeltaInputs& in, const std::vector<std::size_t>& pieces) {
  constexpr std::size_t kOffset = 32;
  const std::size_t width = in.shape.value_width();
  const auto stream = [&](std::size_t i, std::size_t cols) {
    return DeltaRuleArgs::Input{rig.tensor(cols, in.streams[i]), rig.tensor(cols, in.conv_weights[i])};
  };
  const DeltaRuleArgs op{
      in.shape,
      kOffset,
      stream(0, in.shape.key_width()),
      stream(1, in.shape.key_width()),
      stream(2, width),
      {rig.tensor(in.decay_bias.size(), in.decay), rig.tensor(in.decay_bias.size(), in.decay_bias),
       rig.tensor(in.shape.heads, in.decay_rate), in.bound},
      rig.tensor(in.shape.heads, in.beta),
      rig.tensor(width, in.gate),
      in.gate_kind,
      rig.tensor(in.shape.value_dim, in.weight),
      in.epsilon,
      rig.output(in.gate.size() / width, width)};
  SpanState span{0, 0, 0, rig.zeroed((kOffset + in.shape.state_floats()) * sizeof(float)), {}};
  for (const std::size_t rows : pieces) {
    span.first_row = span.position = span.position + span.rows;
    span.rows = rows;
    rig->delta_rule(op, {&span, 1});
  }
  return rig.read(op.out);
}

class Delta : public BackendTest {
 protected:
  DeltaInputs random_inputs(const DeltaShape& shape, std::size_t tokens, bool decays_by_head = false) {
    const std::size_t width = shape.value_width();
    DeltaInputs in;
    in.shape = shape;
    for (std::size_t i = 0; i < 3; ++i) {
      in.streams[i] = normal(tokens * (i < 2 ? shape.key_width() : width));
      in.conv_weights[i] = normal(shape.conv_size * (i < 2 ? shape.key_width() : width), 0.5);
    }
    in.decay_bias = normal(shape.heads * (decays_by_head ? 1 : shape.key_dim), 1, -4);
    in.decay = normal(tokens * in.decay_bias.size(), 2);
    in.decay_rate = normal(shape.heads, 0.3F, -2);
    in.beta = normal(tokens * shape.heads, 2);
    in.gate = normal(tokens * width);
    in.weight = normal(shape.value_dim, 0.2F, 1);
    return in;
  }
};

// Two tokens in two channels, worked out in f64: q = (1, 0), (1, 1); k = (3, 4), (0, 2); v = (1, 2),
// (-1, 1); z = (0, 0), (1, -1); rate 2; beta 1/2.
TEST_P(Delta, GivesTheWorkedExample) {
  const auto before_silu = [](float wanted) {
    double x = 1;
    for (int i = 0; i < 200; ++i) x -= x / (1 + std::exp(-x)) - wanted;
    return static_cast<float>(x);
  };
  const auto padded = [](std::array<float, 4> values) {
    Floats rows(64);
    for (std::size_t i = 0; i < 4; ++i) rows[i / 2 * 32 + i % 2] = values[i];
    return rows;
  };
  // silu cannot reach -1, so the values are an eighth of the example's, and so is the output.
  DeltaInputs in{
      {1, 1, 32, 32, 1},
      {padded({1, 0, 1, 1}), padded({3, 4, 0, 2}), padded({0.125F, 0.25F, -0.125F, 0.125F})},
      {Floats(32, 1), Floats(32, 1), Floats(32, 1)},
      padded({0, 0, 1, -1}),
      Floats(32),
      {-2},
      {0, 0},
      Floats(64, 50),
      // A huge epsilon makes the norm a division by 1e4. Queries shrink by sqrt(32) here, not sqrt(2).
      Floats(32, 1e4F * 8 * 4),
      1e8F};
  for (Floats& stream : in.streams) {
    for (float& value : stream) value = before_silu(value);
  }
  EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {2}),
                               padded({0.212132F, 0.424264F, -0.185706F, 0.378588F})),
            3e-6F);
  in.bound = -5;
  EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {2}),
                               padded({0.212132F, 0.424264F, -0.193065F, 0.363869F})),
            3e-6F);
}

TEST_P(Delta, MatchesThePlainTwin) {
  for (const DeltaShape& shape : {DeltaShape{3, 3, 32, 32, 4}, {2, 2, 128, 128, 4}, {1, 1, 96, 96, 2}}) {
    const DeltaInputs in = random_inputs(shape, 37);
    EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {37}), run(Rig("reference"), in, {37})), 2e-5F);
  }
}

// With so little decay and so weak an update, the state still holds the first tokens at the end.
// Rounding a decay to f32 changes it by up to 2^-25 in each step. One backend is enough for so long a test.
class LongDelta : public Delta {};

std::vector<std::string> fastest_cpu_backend() {
  std::vector<std::string> names = integer_cache_backends();
  names.resize(std::min<std::size_t>(names.size(), 1));
  return names;
}

TEST_P(LongDelta, DecaysNearOneCostNoMoreThanTheirRounding) {
  constexpr std::size_t kTokens = 100'000;
  DeltaInputs in = random_inputs({1, 1, 32, 32, 4}, kTokens);
  in.decay_bias = normal(32, 1, -14);
  in.beta = normal(kTokens, 1, -9);
  EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {kTokens}), run(Rig("reference"), in, {kTokens})),
            kTokens * 0x1p-25F);
}

TEST_P(Delta, SharedKeyHeadsAndADecayForEachHeadMatchThePlainTwin) {
  for (const bool tiled : {false, true}) {
    DeltaInputs in = random_inputs({6, 2, 32, 96, 4, tiled}, 21, true);
    in.gate_kind = DeltaRuleArgs::Gate::kSilu;
    EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {21}), run(Rig("reference"), in, {21})), 2e-5F);
  }
}

TEST_P(Delta, SurvivesExtremeDecayAndARunOfOneToken) {
  DeltaInputs in = random_inputs({2, 2, 32, 32, 4}, 200);
  for (Floats& stream : in.streams) {
    for (std::size_t i = 64; i < stream.size(); ++i) stream[i] = stream[i - 64];
  }
  for (std::size_t i = 0; i < in.decay.size(); ++i) in.decay[i] = i % 64 < 32 ? -200 : in.decay[i] * 300;
  in.beta.assign(in.beta.size(), 100);
  EXPECT_LE(largest_difference(run(Rig(GetParam()), in, {200}), run(Rig("reference"), in, {200})), 1e-4F);
}

TEST_P(Delta, AnySplitGivesTheSameBitsEvenPiecesShorterThanTheConvolution) {
  const DeltaInputs in = random_inputs({4, 2, 32, 96, 4}, 40);
  const Floats whole = run(Rig(GetParam(), 1), in, {40});
  EXPECT_EQ(run(Rig(GetParam(), 3), in, {1, 2, 1, 3, 17, 16}), whole);
  EXPECT_EQ(run(Rig(GetParam(), 2), in, std::vector<std::size_t>(40, 1)), whole);
}

INSTANTIATE_TEST_SUITE_P(Backends, Delta, testing::ValuesIn(all_backends()), BackendTest::name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(LongDelta);
INSTANTIATE_TEST_SUITE_P(Backends, LongDelta, testing::ValuesIn(fastest_cpu_backend()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
