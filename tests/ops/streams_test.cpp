// The operations of hyper-connections, message gates, convolutions and the n-gram embedding.
#include <cmath>

#include "ops/rig.h"

namespace sluice::test {
namespace {

class Streams : public BackendTest {};

// sigmoid(ln 3) is 3/4.
TEST_P(Streams, MixingAddingAndGatingGiveTheWorkedExamples) {
  const float ln3 = std::log(3.0F);
  Rig rig(GetParam());
  const Tensor streams = rig.tensor(4, {4, 8, 12, 16});
  const Tensor mixed = rig.output(1, 2);
  rig->mix_streams(rig.tensor(4, {0, ln3, -ln3, 0}), streams, mixed);
  EXPECT_LE(largest_difference(rig.read(mixed), {(2 + 3) / 2.0F, (6 + 8) / 2.0F}), 1e-5F);
  rig->add_to_streams(rig.tensor(2, {2, 4}), rig.tensor(2, {0, 2 * ln3}), streams);
  EXPECT_LE(largest_difference(rig.read(streams), {6, 12, 15, 22}), 1e-5F);

  const Tensor keys = rig.tensor(3, {ln3 * ln3, -ln3 * ln3, 0});
  rig->match_gate({keys, rig.tensor(3, {1, 1, 1}), rig.tensor(1, {4}), keys});
  EXPECT_LE(largest_difference(rig.read(keys), {3, 1, 2}), 1e-5F);
  const Tensor values = rig.tensor(1, {4 * ln3});
  rig->silu(0.25F, values);
  EXPECT_NEAR(rig.read(values)[0], 0.75F * ln3, 1e-6F);
}

TEST_P(Streams, AllMatchThePlainTwinAtAwkwardWidths) {
  constexpr std::size_t kRows = 2;
  constexpr std::size_t kStreams = 3;
  for (const std::size_t width : {1, 17, 300}) {
    const Floats in = normal(kRows * kStreams * width);
    const Floats weight = normal(kStreams * width);
    const Floats logits = normal(kRows * kStreams, 3);
    const auto run = [&](Rig rig) {
      const Tensor streams = rig.tensor(kStreams * width, in);
      const Tensor normed = rig.output(kRows, kStreams * width);
      const Tensor single = rig.output(kRows, width);
      rig->rms_norm(streams, rig.tensor(width, weight), 0.1F, normed);
      rig->mix_streams(streams, normed, single);
      rig->silu(0.5F, single);
      rig->match_gate({normed, streams, single, normed});
      rig->add_to_streams(single, rig.tensor(kStreams, logits), normed);
      return rig.read(normed);
    };
    EXPECT_LE(largest_difference(run(Rig(GetParam())), run(Rig("reference"))), 1e-5F) << width;
  }
}

// The streams' RMS is 2. The softmax of the matrix's rows is (3/4, 1/4) and (1/2, 1/2), and dividing that by
// its columns' sums gives (3/5, 1/3) and (2/5, 2/3).
TEST_P(Streams, SinkhornAndMessagesGiveTheWorkedExamples) {
  const float ln3 = std::log(3.0F);
  Rig rig(GetParam());
  const Tensor streams = rig.tensor(2, {2, -2});
  const Tensor mixing = rig.output(1, 6);
  const Tensor read = rig.output(1, 1);
  rig->sinkhorn_read({streams, rig.tensor(8, {2 * ln3, 0, 0, ln3, 0, 0, 0, 0}),
                      rig.tensor(8, {0, 0, 0, 0, ln3, 0, 0, 0}), rig.tensor(3, {1, 2, 3}), 1, 1e-9F, 0,
                      mixing, read});
  EXPECT_NEAR(rig.read(read)[0], 0.75F * 2 - 0.5F * 2, 1e-6F);
  rig->sinkhorn_add(rig.tensor(1, {10}), mixing, streams);
  EXPECT_LE(largest_difference(rig.read(streams), {10 + 0.4F, 15 - 2 / 3.0F}), 1e-5F);

  const Tensor value = rig.tensor(1, {5});
  rig->blend_message(rig.tensor(1, {std::log(2.0F)}), rig.tensor(1, {-ln3}), rig.tensor(1, {10}), value);
  EXPECT_NEAR(rig.read(value)[0], 0.4F * 5 - 0.8F * 10, 1e-5F);
}

TEST_P(Streams, SinkhornAndMessagesMatchThePlainTwinForAnyNumberOfStreams) {
  constexpr std::size_t kRows = 2;
  for (std::size_t count = 1; count <= SinkhornArgs::kMaxStreams; ++count) {
    const std::size_t width = std::array{1, 300, 17, 40}[count - 1];
    const std::size_t logit_count = count * (2 + count);
    const Floats in = normal(kRows * count * width);
    const Floats logits = normal((kRows + 1) * logit_count, 2);
    const auto run = [&](Rig rig) {
      const Tensor streams = rig.tensor(count * width, in);
      const Tensor all_logits = rig.tensor(logit_count, logits);
      const Tensor mixing = rig.output(kRows, count * (1 + count));
      const Tensor read = rig.output(kRows, width);
      rig->sinkhorn_read({streams, all_logits.slice(0, kRows), all_logits.slice(kRows, 1),
                          rig.tensor(3, {0.5F, 1, 2}), 5 * count, 0.01F, 0.1F, mixing, read});
      rig->blend_message(streams.part(0, count), streams.part(count - 1, count), streams.part(0, count),
                         read);
      rig->sinkhorn_add(read, mixing, streams);
      return rig.read(streams);
    };
    EXPECT_LE(largest_difference(run(Rig(GetParam())), run(Rig("reference"))), 1e-5F) << count;
  }
}

// Two sequences share the batch, and the second has the first row's input at position 2.
TEST_P(Streams, DynamicTapsAndPoolingGiveTheWorkedExamples) {
  Rig rig(GetParam());
  const RowHistory history{0, 1, 2};
  const auto spans_after = [&](const auto& run) {
    const std::array spans = {SpanState{0, 2, 0, rig.zeroed(history.floats() * sizeof(float)), {}},
                              SpanState{2, 1, 3, rig.zeroed(history.floats() * sizeof(float)), {}}};
    run(std::array{SpanState{0, 1, 2, spans[1].recurrent, {}}});
    run(spans);
  };
  ConvolutionArgs op{rig.tensor(2, {1, 0, 3, 0, 5, std::log(3.0F)}),
                     rig.tensor(2, {10, 0, 1, 0}),
                     1,
                     history,
                     rig.output(3, 2),
                     rig.tensor(4, {2, 9, 0, 0, 4, 6, 0, 0, 0, 2, 2, 0}),
                     0.5F};
  spans_after([&](Spans spans) { rig->convolve(op, spans); });
  EXPECT_LE(largest_difference(rig.read(op.out), {2, 0, 13 + 3 * 3, 0, 11 + 5, std::log(3.0F)}), 1e-5F);

  op = {op.in, rig.tensor(1, {std::log(3.0F), 0}), 1, history, rig.tensor(1, {-1, -1, -1})};
  spans_after([&](Spans spans) { rig->softmax_pool(op, spans); });
  EXPECT_LE(largest_difference(rig.read(op.out), {-1, 0.75F + 0.25F * 3, 0.5F + 0.5F * 5}), 1e-5F);
}

// Between any two pieces comes a span of one right token and the most drafts, all of them wrong.
TEST_P(Streams, AConvolutionIsTheSameInAnyPiecesAndForgetsRejectedDrafts) {
  constexpr std::size_t kTokens = 90;
  constexpr std::size_t kWidth = 19;
  constexpr std::size_t kTaps = 4;
  constexpr std::size_t kDilation = 3;
  const Floats in = normal(kTokens * kWidth);
  const Floats weight = normal(kTaps * kWidth);
  const auto run = [&](const std::vector<std::size_t>& pieces) {
    Rig rig(GetParam());
    const RowHistory history{16, (kTaps - 1) * kDilation, kWidth};
    const ConvolutionArgs op{rig.tensor(kWidth, in), rig.tensor(kWidth, weight), kDilation, history,
                             rig.output(kTokens, kWidth)};
    ConvolutionArgs wrong = op;
    wrong.in = rig.output(1 + kMaxDrafts, kWidth);
    wrong.out = rig.output(1 + kMaxDrafts, kWidth);
    const Address state = rig.zeroed((16 + history.floats()) * sizeof(float));
    std::size_t position = 0;
    for (const std::size_t count : pieces) {
      rig->convolve(op, std::array{SpanState{position, count, position, state, {}}});
      position += count;
      rig->assign(op.in.slice(position - 1, 1), wrong.in.slice(0, 1));
      rig->convolve(wrong, std::array{SpanState{0, 1 + kMaxDrafts, position - 1, state, {}, kMaxDrafts}});
    }
    return rig.read(op.out);
  };

  Floats expected(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    for (std::size_t back = 0; back < kTaps && back * kDilation * kWidth <= i; ++back)
      expected[i] += weight[(kTaps - 1 - back) * kWidth + i % kWidth] * in[i - back * kDilation * kWidth];
  }
  EXPECT_LE(largest_difference(run({kTokens}), expected), 1e-5F);
  EXPECT_EQ(run({1, 1, 5, 40, 1, 2, 26, 14}), run({kTokens}));
}

TEST_P(Streams, ATablesRowsAreLookedUpSideBySide) {
  constexpr std::size_t kTokens = 300;
  for (const Encoding& encoding : {all_encodings().front(), all_encodings().back()}) {
    const StoredMatrix table = random_matrix(encoding, 7, 256, random);
    const Floats all = table.read_floats();
    std::vector<std::size_t> rows(2 * kTokens);
    Floats expected;
    for (std::size_t& row : rows) {
      row = random() % table.rows;
      std::copy_n(&all[row * table.cols], table.cols, std::back_inserter(expected));
    }
    Rig rig(GetParam());
    const Tensor out = rig.output(kTokens, 2 * table.cols);
    rig->look_up(table, rows, out);
    EXPECT_EQ(rig.read(out), expected) << encoding.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Streams, testing::ValuesIn(all_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
