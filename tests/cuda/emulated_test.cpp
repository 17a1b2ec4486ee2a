// What only an emulated card can show: which calls the backend makes, and how it takes their failures.
#include "cuda/emulated_card.h"
#include "models/tiny_model.h"
#include "ops/check/self_test.h"
#include "ops/cuda/thresholds.h"

namespace sluice::test {
namespace {

class Emulated : public EmulatedCard {
 protected:
  // Of new sequences, which start at different positions.
  static void decode(TinyModel& tiny, std::size_t batch_size, std::size_t steps,
                     const std::function<void(std::size_t step)>& after) {
    std::vector<Sequence> sequences;
    sequences.reserve(batch_size);
    for (std::size_t i = 0; i < batch_size; ++i)
      tiny.runner.feed({&sequences.emplace_back(tiny.runner.new_sequence()), prompt(0, i == 0 ? 60 : 1 + i)});
    for (std::size_t step = 0; step < steps; ++step) {
      std::vector<Span> batch;
      batch.reserve(batch_size);
      for (Sequence& sequence : sequences)
        batch.push_back({&sequence, prompt(7 * step + batch.size(), 1), 1, [](std::span<const float>) {}});
      counters() = {};
      tiny.runner.forward(batch);
      after(step);
    }
  }
};

// All kernels are in the one graph, so every read of a row of logits comes after it.
TEST_F(Emulated, AStepOfDecodingIsOneGraphForEachBatchSize) {
  for (const char* name : {"kimi-mlx", "k3-mlx", "afmoe", "qwen3.5-moe"}) {
    TinyModel tiny(model_path(name), gpu());
    for (const auto& [size, is_new] : {std::pair{2U, true}, {1U, true}, {2U, false}}) {
      decode(tiny, size, 6, [&, size = size, is_new = is_new](std::size_t step) {
        if (is_new && step < 2) return;
        EXPECT_EQ(std::tuple(counters().launches, counters().graph_launches, counters().reads),
                  std::tuple(0U, 1U, size))
            << name << ", batch " << size << ", step " << step;
        EXPECT_TRUE(counters().captures == 0 || (is_new && step == 2));
      });
    }
  }
}

TEST_F(Emulated, AShortSpansDeltaRuleIsOneLaunch) {
  TinyModel tiny(model_path("kimi-mlx"), gpu());
  const auto runs = [&](std::size_t rows) {
    counters() = {};
    tiny.logits(prompt(0, rows));
    return std::array{counters().runs["fused"], counters().runs["prepare"], counters().runs["recur"],
                      counters().runs["finish"]};
  };
  EXPECT_EQ(runs(cuda::kMaxFusedRows), (std::array<std::size_t, 4>{2, 0, 0, 0}));  // it has two such layers
  EXPECT_EQ(runs(cuda::kMaxFusedRows + 1), (std::array<std::size_t, 4>{0, 2, 2, 2}));
}

TEST_F(Emulated, TheQuickSelfTestReachesEveryKernel) {
  check::require_self_test(*gpu(), Precision::kFast, *make_cpu_backend({.threads = 1}));
  for (const char* kernel : {"add",           "copy",         "embed",         "finish",
                             "fused",         "gate",         "merge",         "attend_to_entries",
                             "sinkhorn_read", "sinkhorn_add", "softmax_pool",  "clip",
                             "layer_norm",    "soft_cap",     "blend_message", "multiply_few",
                             "multiply_many", "norm",         "one_strand",    "plan",
                             "prepare",       "recur",        "rotate",        "route",
                             "store",         "sum_routes",   "whole",         "flag"})
    EXPECT_GT(counters().runs[kernel], 0U) << kernel;
}

TEST_F(Emulated, AFaultyCardIsRefused) {
  settings().multiplies_wrongly = true;
  EXPECT_TRUE(fails_with(
      [] { check::require_self_test(*gpu(), Precision::kFast, *make_cpu_backend({.threads = 1})); },
      {"self-test", "matrix"}));
}

TEST_F(Emulated, ACardThatRoundsDifferentlyIsRefused) {
  settings().unfuses = true;
  EXPECT_TRUE(fails_with(
      [] { check::require_self_test(*gpu(), Precision::kFast, *make_cpu_backend({.threads = 1})); },
      {"self-test", "bits of"}));
}

TEST_F(Emulated, UnfitCardsAreNamed) {
  EXPECT_TRUE(fails_with([] { make_cuda_backend({.gpu = 3}); }, {"GPU 3", "sees 3"}));
  settings().major = 7;
  EXPECT_TRUE(fails_with([] { gpu(); }, {"sm_70", "sm_80"}));
  settings().cards = 0;
  EXPECT_TRUE(fails_with([] { gpu(); }, {"driver"}));
}

TEST_F(Emulated, RunningOutOfMemoryIsAnErrorThatHarmsNoSequence) {
  TinyModel tiny(model_path("kimi-mlx"), gpu());
  const Logits expected = tiny.logits(prompt(0, 4));
  Sequence sequence = tiny.runner.new_sequence();
  tiny.runner.feed({&sequence, prompt(0, 3)});
  const Sequence snapshot = sequence.fork();
  Logits got;
  const Span last{&sequence, prompt(3, 1), 1, collect(got)};
  settings().memory = emulator::used_bytes() + 1000;
  EXPECT_TRUE(fails_with([&] { tiny.runner.feed(last); }, {"out of memory on the GPU", "1 kB free"}));
  settings() = {};
  tiny.runner.feed(last);
  EXPECT_TRUE(got.at(0) == expected.back());
}

// From opening the card to a graph's replay and a saved state.
TEST_F(Emulated, AFailureOfAnyCallIsReported) {
  std::size_t last_call = 0;
  const auto use = [&] {
    counters() = {};
    const std::unique_ptr<Backend> backend = gpu();
    check::Workbench bench(*backend);
    bench.load(std::array{check::float_matrix(1, {1})});
    const Tensor values = bench.tensor(2, {1, 2, 3, 4});
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 4; ++i) backend->assign(values.slice(0, 1), values.slice(1, 1));
      bench.read(values);
    }
    std::array<std::byte, 4> saved{};
    backend->save(values.data, saved);
    backend->restore(saved, values.data);
    backend->copy(values.data, values.data + 8, 8);
    last_call = counters().calls;
  };
  use();
  EXPECT_EQ(counters().graph_launches, 2U);
  for (std::size_t call = 1, calls = last_call; call <= calls; ++call) {
    settings().failing_call = call;
    EXPECT_TRUE(fails_with(use, {"emulated failure"})) << call;
  }
}

}  // namespace
}  // namespace sluice::test
