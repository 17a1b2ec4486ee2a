// What offloading asks of the card: calls, waits, bytes and memory.
#include "checkpoint/gguf_types.h"
#include "cuda/emulated_card.h"
#include "engine/memory_plan.h"
#include "engine/serving_rig.h"
#include "ops/check/offloaded_experts.h"
#include "ops/check/routes.h"
#include "ops/check/workbench.h"

namespace sluice::test {
namespace {

// Layers of the smallest experts, whose routes the test chooses.
class SmallExperts {
 public:
  static constexpr std::size_t kWidth = 32;
  static constexpr std::size_t kExpertBytes = 3 * 576;  // in Q4_0
  static constexpr std::size_t kSlotBytes = 1792;

  SmallExperts(std::size_t experts, std::size_t layers, std::size_t slots, std::size_t buffered = 0) {
    card().set_limits({card().capacity(), layers * slots * kSlotBytes, buffered * kExpertBytes});
    std::mt19937 random(1);
    const std::vector stored(3 * (experts + 1),
                             check::random_matrix(*gguf_encoding(2), kWidth, kWidth, random));
    experts_.emplace(card(), stored, layers);
  }

  Gpu& card() const { return *backend->gpu(); }

  // Runs all layers with the same routes, and returns what that has added to the counts.
  GpuCounters run(const std::vector<std::uint32_t>& routes, std::size_t top_k) {
    const std::size_t tokens = routes.size() / top_k;
    const Tensor chosen = routes_.slice(0, tokens).columns(0, top_k);
    backend->upload({reinterpret_cast<const float*>(routes.data()), routes.size()}, chosen);
    const GpuCounters before = card().counters();
    counters() = {};
    for (const check::LoadedExperts& layer : experts_->layers()) {
      backend->experts({&layer,
                        {chosen.holding<std::uint32_t>(), in_.slice(0, tokens).columns(0, top_k)},
                        nullptr,
                        {},
                        in_.slice(0, tokens),
                        out_.slice(0, tokens)});
    }
    backend->wait();
    GpuCounters after = card().counters();
    for (const auto count : {&GpuCounters::bytes_to_gpu, &GpuCounters::cached_routes,
                             &GpuCounters::copied_routes, &GpuCounters::cpu_routes})
      after.*count -= before.*count;
    return after;
  }

  std::unique_ptr<Backend> backend = gpu();

 private:
  check::Workbench bench_{*backend};
  Tensor routes_ = bench_.zeros(200, kWidth);
  Tensor in_ = bench_.normal(200, kWidth);
  Tensor out_ = bench_.zeros(200, kWidth);
  std::optional<check::OffloadedExperts> experts_;
};

using Offloading = EmulatedCard;

TEST_F(Offloading, TheLeastRecentlyUsedExpertIsReplaced) {
  SmallExperts layer(8, 1, 3);
  // A copy is seen to have ended during the next batch, which here uses the same expert.
  const auto is_cached = [&](std::uint32_t expert) {
    const bool is_hit = layer.run({expert}, 1).cached_routes == 1;
    layer.run({expert}, 1);
    return is_hit;
  };
  std::vector<bool> hits;
  for (const std::uint32_t expert : {0, 1, 2, 0, 3, 0, 2, 1, 3}) hits.push_back(is_cached(expert));
  EXPECT_EQ(hits, (std::vector{false, false, false, true, false, true, true, false, false}));
}

TEST_F(Offloading, ReplayedRoutesHitAsOftenAsTheirLocalityAllows) {
  constexpr std::size_t kTopK = 10;
  constexpr std::size_t kWarmUp = 60;
  constexpr std::size_t kTokens = 200;
  for (const auto& [slots, has_locality, expected] :
       {std::tuple{64U, true, 0.67}, {128U, true, 0.81}, {128U, false, 0.25}}) {
    // The second layer's step is when the first one's copies are seen to have ended, and the other way round.
    SmallExperts layers(512, 2, slots);
    check::RouteSource source(512, kTopK, has_locality, 1);
    double hits = 0;
    for (std::size_t token = 0; token < kWarmUp + kTokens; ++token) {
      const auto cached = static_cast<double>(layers.run(source.next(), kTopK).cached_routes);
      if (token >= kWarmUp) hits += cached / (2 * kTokens * kTopK);
    }
    RecordProperty(fmt::format("{} slots, locality {}", slots, has_locality), fmt::format("{:.3f}", hits));
    EXPECT_NEAR(hits, expected, 0.03) << slots;
  }
}

TEST_F(Offloading, DecodingNeverWaitsForACopy) {
  settings().promptness = 0;
  SmallExperts layers(8, 3, 4, 4);
  layers.run({7, 6}, 2);
  for (std::uint32_t token = 0; token < 6; ++token) {
    EXPECT_EQ(layers.run({token, token + 1}, 2).cpu_routes, 6U);
    EXPECT_EQ(counters().waits, 3U + 1);  // for each layer's routes, and for the end
  }
}

TEST_F(Offloading, OnlyALongPrefillCopiesWholeLayers) {
  SmallExperts layers(16, 3, 0, 8);
  std::vector<std::uint32_t> routes(400);
  for (std::size_t i = 0; i < routes.size(); ++i) routes[i] = i % 16;
  layers.run(routes, 2);
  const GpuCounters all = layers.run(routes, 2);
  EXPECT_GE(all.copied_routes, 14 * all.cpu_routes);
  EXPECT_EQ(counters().unpinned_bytes, 0U);

  // Expert 0 has six rows, and each of the others one.
  const GpuCounters few = layers.run({0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6}, 2);
  EXPECT_EQ(std::pair(few.copied_routes, few.cpu_routes), (std::pair<std::uint64_t, std::uint64_t>(18, 18)));
  EXPECT_LT(few.bytes_to_gpu, 3 * 2 * SmallExperts::kExpertBytes);
}

TEST_F(Offloading, MemoryThatCannotBePinnedStillWorks) {
  settings().can_pin = false;
  SmallExperts layer(8, 1, 3);
  layer.run({1}, 1);
  EXPECT_GE(counters().unpinned_bytes, SmallExperts::kExpertBytes);
  layer.run({1}, 1);
  EXPECT_EQ(layer.run({1}, 1).cached_routes, 1U);
}

TEST_F(Offloading, TheCacheGivesWayAndComesBack) {
  const std::vector<std::uint32_t> all = {0, 1, 2, 3, 4, 5, 6, 7};
  SmallExperts layers(8, 2, 8);
  const auto hits = [&] {
    for (int i = 0; i < 2; ++i) layers.run(all, 8);
    return layers.run(all, 8).cached_routes;
  };
  EXPECT_EQ(hits(), 16U);
  const std::uint64_t limit = emulator::used_bytes();
  layers.card().set_limits({limit, limit});
  {
    const Buffer state = layers.backend->allocate(6 * SmallExperts::kSlotBytes);
    EXPECT_EQ(hits(), 10U);
    EXPECT_EQ(emulator::used_bytes(), limit);
  }
  EXPECT_EQ(hits(), 16U);

  // Another program takes all that is free.
  layers.card().set_limits({layers.card().capacity(), limit});
  settings().memory = limit;
  const Buffer state = layers.backend->allocate(4 * SmallExperts::kSlotBytes);
  EXPECT_EQ(hits(), 12U);
}

TEST_F(Offloading, AFailureOfAnyCallIsReported) {
  std::size_t last_call = 0;
  const auto use = [&] {
    counters() = {};
    const std::unique_ptr<Backend> backend = gpu();
    backend->gpu()->set_limits(
        {backend->gpu()->capacity(), 2 * SmallExperts::kSlotBytes, SmallExperts::kExpertBytes});
    std::mt19937 random(1);
    const std::vector stored(3 * 3, check::random_matrix(*gguf_encoding(2), 32, 32, random));
    check::Workbench bench(*backend);
    const Tensor zeros = bench.zeros(40, 32);
    const Tensor out = bench.zeros(40, 32);
    const check::OffloadedExperts experts(*backend->gpu(), stored, 2);
    for (const std::size_t tokens : {40, 1}) {
      const Tensor in = zeros.slice(0, tokens);
      for (const check::LoadedExperts& layer : experts.layers())
        backend->experts({&layer,
                          {in.columns(0, 1).holding<std::uint32_t>(), in.columns(0, 1)},
                          nullptr,
                          {},
                          in,
                          out.slice(0, tokens)});
    }
    backend->wait();
    last_call = counters().calls;
  };
  use();
  for (std::size_t call = 1, calls = last_call; call <= calls; ++call) {
    settings().failing_call = call;
    EXPECT_TRUE(fails_with(use, {"emulated failure"})) << call;
  }
}

TEST_F(Offloading, AStepOfDecodingReplaysItsGraphsWhateverTheCacheHolds) {
  PlacedModel placed(model_path("kimi-mlx"), offloaded(0.5), kTerms);
  const Placement& placement = placed.model().weights.placement();
  const std::size_t layers = placement.offloaded_expert_layers + placement.offloaded_mlps;
  const Gpu& card = *placed.backend().gpu();
  Runner runner = placed.runner();
  Sequence sequence = runner.new_sequence();
  const auto step = [&](std::size_t index) {
    counters() = {};
    runner.forward(std::array{Span{
        .sequence = &sequence, .tokens = prompt(index, 1), .logit_rows = 1, .top_sink = [](const TopLogits&) {
          return true;
        }}});
  };
  for (std::size_t i = 0; i < 4; ++i) step(i);
  const GpuCounters start = card.counters();
  for (std::size_t i = 4; i < 24; ++i) {
    const GpuCounters before = card.counters();
    step(i);
    EXPECT_EQ(std::tuple(counters().captures, counters().reads, counters().waits),
              std::tuple(0U, 0U, layers + 1));
    const std::size_t launches = counters().graph_launches + counters().launches;
    EXPECT_LE(launches, 4 * layers + 1);
    EXPECT_EQ(card.counters().launches - before.launches, launches);
    EXPECT_EQ(card.counters().waits - before.waits, counters().waits);
  }
  EXPECT_GT(card.counters().cached_routes, start.cached_routes);
  EXPECT_GT(card.counters().cpu_routes, start.cpu_routes);
}

// The running reply ends within its page, but its drafts would need another.
TEST_F(Offloading, AFullGpuFailsOnlyTheRequestThatNeedsMore) {
  ServingRig rig({.model = model_path("qwen3.5-moe"),
                  .room_for = 9,
                  .of_tokens = 128,
                  .options = {.drafts = {DraftOptions::Source::kMtp, nullptr, 4}},
                  .placing = on_gpus(),
                  .swapped = 9});
  rig.answer({.prompt = random_tokens(70, 3), .uses_cache = false, .max_tokens = 7});  // the scratch grows
  const Exchange& running =
      rig.submit({.prompt = random_tokens(54, 1), .uses_cache = false, .max_tokens = 10});
  for (int i = 0; i < 3; ++i) rig.scheduler().step();
  settings().memory = emulator::used_bytes();
  const Exchange& late = rig.answer(random_tokens(70, 2));
  settings() = {};
  EXPECT_NE(late.reply.error.find("out of memory on the GPU"), std::string::npos);
  EXPECT_TRUE(rig.is_as_if_alone(running));
}

TEST_F(Offloading, DenseMlpsThatMainMemoryCannotKeepAreCachedFromDisk) {
  Placing placing = offloaded(1);
  placing.cached = 0;
  PlacedModel placed(model_path("narrow/llama-mlx"), placing, kTerms);
  placed.logits(prompt(0, 2));
  const std::uint64_t read = placed.model().weights.bytes_read();
  EXPECT_GT(read, 0U);
  placed.logits(prompt(0, 3));
  EXPECT_EQ(placed.model().weights.bytes_read(), read);
}

TEST(OffloadedMlps, AreSpreadEvenly) {
  WeightStore weights;
  for (int layer = 0; layer < 8; ++layer) {
    for (int i = 0; i < 3; ++i) weights.add_matrix(check::float_matrix(1, {1}));
    weights.mark_dense_mlp({});
    weights.end_group(true);
  }
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(weights.offload_mlp());
  for (std::size_t layer = 0; layer < 8; ++layer)
    EXPECT_EQ(weights.groups()[layer].is_offloaded, layer % 2 == 0);
}

TEST_F(Offloading, APlanNeverPromisesMoreThanTheCardHas) {
  for (const bool offloads : {false, true}) {
    const std::unique_ptr<Backend> backend = gpu();
    Checkpoint checkpoint(ModelPath::locate(model_path("kimi-mlx")));
    const std::unique_ptr<Model> model = read_model(checkpoint, {});
    if (offloads) model->weights.offload_experts();
    const std::uint64_t limit = std::uint64_t{200} << 20;
    MemoryPlan plan({.device = limit});
    plan.add(*model, *backend);
    const MemoryAllocation allocation = plan.allocate(std::nullopt);
    EXPECT_EQ(allocation.weights.resident_bytes,
              offloads ? model->weights.expert_bytes(backend->gpu()->host()) : 0);
    EXPECT_EQ(allocation.expert_cache_bytes, allocation.weights.resident_bytes);

    backend->gpu()->set_limits(allocation.gpu);
    model->weights.load(*backend, {}, allocation.weights);
    Runner runner(*model, *backend, allocation.chunk, 0, MemoryBudget(allocation.state_bytes));
    Sequence sequence = runner.new_sequence();
    runner.feed({&sequence, prompt(0, 40)});
    EXPECT_LE(emulator::used_bytes() - runner.budget().used() + allocation.state_bytes, limit);
    EXPECT_GT(allocation.state_bytes, limit / 10);
  }
}

}  // namespace
}  // namespace sluice::test
