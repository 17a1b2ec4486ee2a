#include <cmath>

#include "ops/rig.h"

namespace sluice::test {
namespace {

class Rows : public BackendTest {
 protected:
  // Through an MLP whose matrices only pass the pairs on.
  Floats activate(Activation activation, const Floats& gate_and_up) const {
    Rig rig(GetParam());
    const Mlp mlp{rig.load(float_matrix(2, {1, 0})), rig.load(float_matrix(2, {0, 1})),
                  rig.load(float_matrix(1, {1})), activation};
    const Tensor out = rig.output(gate_and_up.size() / 2, 1);
    rig->mlp(mlp, rig.tensor(2, gate_and_up), out);
    return rig.read(out);
  }
};

TEST_P(Rows, NormGateAndSumMatchThePlainTwinAtAwkwardWidths) {
  for (const std::size_t width : {1, 15, 16, 17, 100}) {
    const Floats in = normal(3 * 2 * width);
    const Floats weight = normal(width);
    const auto run = [&](Rig rig) {
      const Tensor out = rig.output(3, 2 * width);
      rig->rms_norm(rig.tensor(2 * width, in), rig.tensor(width, weight), 0.1F, out);
      rig->gate(rig.tensor(2 * width, in), out);
      rig->add(rig.tensor(2 * width, in), out);
      return rig.read(out);
    };
    EXPECT_LE(largest_difference(run(Rig(GetParam())), run(Rig("reference"))), 1e-5F);
  }
}

// Worked out in f64.
TEST_P(Rows, SituGivesTheWorkedExamplesAndIsBounded) {
  EXPECT_LE(largest_difference(activate({4, 25}, {1, 2, 10, 50, -2, 3, 1e6F, -1e6F}),
                               {1.429351F, 95.108022F, -0.657874F, -100}),
            3e-5F);
}

// sigmoid(2) is 0.880797, and sigmoid(-3) is 0.047426.
TEST_P(Rows, LimitsClampTheGateFromAboveAndUpOnBothSides) {
  EXPECT_LE(largest_difference(activate({.gate_limit = 2, .up_limit = 5}, {9, 7, 2, -7, -3, 1}),
                               {8.807971F, -8.807971F, -0.142278F}),
            3e-6F);
  EXPECT_TRUE(std::isnan(activate({.gate_limit = 2, .up_limit = 5}, {NAN, 1})[0]));
}

// tanh(ln 2) is 0.6.
TEST_P(Rows, LayerNormClippingAndSoftCapsGiveTheWorkedExamples) {
  Rig rig(GetParam());
  const Tensor values = rig.tensor(2, {1, 7});
  rig->layer_norm(rig.tensor(2, {5, 10}), rig.tensor(2, {1, 2}), 16, values);
  EXPECT_LE(largest_difference(rig.read(values), {-2, 8}), 3e-6F);

  const Tensor heads = rig.tensor(4, {3, 4, 3, 4, 3, 4, 3, 4});
  rig->clip_heads({2, 5, rig.tensor(2, {2, 2, 1, 0.5F}), 1 / std::log(2.0F), 10},
                  std::array<Position, 2>{3, 39}, heads);
  EXPECT_LE(largest_difference(rig.read(heads), {3, 4, 3, 2, 9, 12, 9, 6}), 1e-5F);

  Floats logits(5000, -1e9F);
  logits.back() = 30 * std::log(2.0F);
  const Tensor capped = rig.tensor(logits.size(), logits);
  rig->soft_cap(30, capped);
  Floats expected(logits.size(), -30);
  expected.back() = 18;
  EXPECT_LE(largest_difference(rig.read(capped), expected), 1e-5F);
}

TEST_P(Rows, LayerNormAndClippingMatchThePlainTwinAtAwkwardWidths) {
  for (const std::size_t dim : {3, 17, 150}) {
    const Floats in = normal(3 * 2 * dim, 1, 2);
    const Floats weight = normal(2 * dim);
    const auto run = [&](Rig rig) {
      const Tensor values = rig.tensor(2 * dim, in);
      rig->layer_norm(rig.tensor(2 * dim, weight), values.slice(2, 1), 0.1F, values.slice(0, 2));
      rig->clip_heads({dim, 4}, std::array<Position, 3>{0, 1, 2}, values);
      rig->clip_heads({dim, 3, rig.tensor(dim, weight), 0.3F, 2}, std::array<Position, 3>{0, 5, 900}, values);
      return rig.read(values);
    };
    EXPECT_LE(largest_difference(run(Rig(GetParam())), run(Rig("reference"))), 1e-5F) << dim;
  }
}

// The expected values are PyTorch's, in f64.
TEST_P(Rows, BothGelusGiveTheWorkedExamples) {
  Rig rig(GetParam());
  const Floats in = {-1e4F, -3, -1, 0, 0.5F, 2, 1e4F};
  for (const auto& [kind, expected] :
       {std::pair{Gelu::kErf, Floats{0, -0.00404969F, -0.15865525F, 0, 0.34573123F, 1.95449974F, 1e4F}},
        {Gelu::kTanh, {0, -0.00363739F, -0.15880801F, 0, 0.34571401F, 1.95459769F, 1e4F}}}) {
    const Tensor values = rig.tensor(in.size(), in);
    rig->gelu(kind, values);
    EXPECT_LE(largest_difference(rig.read(values), expected), 6e-7F);
  }
}

TEST_P(Rows, SituKeepsItsRelativePrecisionAtEveryScale) {
  for (float x = 1e-6F; x < 100; x *= 1.3F) {
    const double expected = 4 * std::tanh(x / 4.0) / (1 + std::exp(-double{x})) * 25 * std::tanh(-x / 25.0);
    EXPECT_NEAR(activate({4, 25}, {x, -x})[0] / expected, 1, 2e-6) << x;
  }
}

// Worked out in f64: the weights are 0.154852 and 0.845148, and the mixture (1.309704, 0.619408).
TEST_P(Rows, ResidualsAreRatedNormalizedButMixedRaw) {
  Rig rig(GetParam());
  const Tensor out = rig.output(1, 2);
  rig->attention_residual({rig.tensor(4, {3, 4, 1, 0}), rig.tensor(2, {1, -1}), 1e-5F, out});
  EXPECT_LE(largest_difference(rig.read(out), {1.309704F, 0.619408F}), 3e-6F);
}

TEST_P(Rows, ResidualMixturesMatchThePlainTwin) {
  constexpr std::size_t kWidth = 53;
  for (const std::size_t count : {1, 2, 9, 17}) {
    const Floats entries = normal(3 * count * kWidth, 5);
    const Floats score = normal(kWidth, 0.3F);
    const auto run = [&](Rig rig) {
      const Tensor out = rig.output(3, kWidth);
      rig->attention_residual({rig.tensor(count * kWidth, entries), rig.tensor(kWidth, score), 1e-5F, out,
                               count > 2 ? 0.5F : 1, count > 2});
      return rig.read(out);
    };
    EXPECT_LE(largest_difference(run(Rig(GetParam())), run(Rig("reference"))), 1e-5F);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Rows, testing::ValuesIn(all_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
