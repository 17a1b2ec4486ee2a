// Where a quantized weight is changes no bit.
#include "checkpoint/gguf_types.h"
#include "cuda/placings.h"
#include "cuda/timing.h"
#include "engine/serving_rig.h"
#include "models/published.h"
#include "ops/check/offloaded_experts.h"
#include "ops/check/workbench.h"
#include "ops/packed/packing.h"
#include "ops/rig.h"

namespace sluice::test {
namespace {

// Runs the same batches through layers of experts, and returns all outputs. Every token takes the first
// expert.
Floats run_batches(Backend& backend, std::span<const LoadedExperts> layers,
                   std::span<const std::size_t> sizes) {
  const Mlp& shape = layers.front().weights(0);
  Workbench bench(backend);
  Floats bias(layers.front().count());
  bias[0] = 1;
  Floats all;
  for (const std::size_t tokens : sizes) {
    std::vector<Tensor> outputs;
    for (const LoadedExperts& layer : layers) {
      const Routes routes{bench.zeros(tokens, 2).holding<std::uint32_t>(), bench.zeros(tokens, 2)};
      backend.route({.top_k = 2}, bench.normal(tokens, layer.count()), bench.tensor(layer.count(), bias),
                    routes);
      outputs.push_back(bench.zeros(tokens, shape.down->rows));
      backend.experts({&layer, routes, nullptr, {}, bench.normal(tokens, shape.gate->cols), outputs.back()});
    }
    for (const Tensor& out : outputs) std::ranges::copy(bench.read(out), std::back_inserter(all));
  }
  return all;
}

class OffloadedLayers : public testing::Test {
 protected:
  void draw(const Encoding& encoding, std::size_t experts) {
    const std::size_t width = std::max<std::size_t>(encoding.scheme.block, 32);
    stored.clear();
    for (std::size_t i = 0; i < 3 * (experts + 1); ++i)
      stored.push_back(random_matrix(encoding, i % 3 == 2 ? 16 : width, width, random));
  }

  std::size_t expert_bytes() const {
    return 2 * round_up(packed::packed_bytes(stored[0]), 64) + round_up(packed::packed_bytes(stored[2]), 64);
  }

  Floats on_the_gpu(std::size_t layers, std::span<const std::size_t> sizes) const {
    const std::unique_ptr<Backend> backend = gpu();
    Workbench bench(*backend);
    return run_batches(*backend, std::vector(layers, LoadedExperts(bench.load(stored), {})), sizes);
  }

  // Returns the outputs, and what has served the routes.
  std::pair<Floats, GpuCounters> in_main_memory(std::size_t layers, std::span<const std::size_t> sizes,
                                                std::size_t slots,
                                                const CpuOptions& cpu = {.threads = 1}) const {
    // The bus takes as long for an expert as the CPU does for two and a third rows.
    const auto weights = static_cast<double>(stored[0].cols * (2 * stored[0].rows + stored[2].rows));
    const auto packed = static_cast<double>(expert_bytes());
    const std::unique_ptr<Backend> backend =
        make_cuda_backend({.cpu = cpu, .rates = {{packed / 2.5, packed, weights}}});
    Gpu& card = *backend->gpu();
    card.set_limits({card.capacity(), slots * round_up(expert_bytes(), 256), 2 * expert_bytes()});
    const OffloadedExperts experts(card, stored, layers);
    Floats out = run_batches(*backend, experts.layers(), sizes);
    return {std::move(out), card.counters()};
  }

  std::mt19937 random{1};
  std::vector<StoredMatrix> stored;
};

TEST_F(OffloadedLayers, EveryQuantizedEncodingHasTheSameBitsCachedCopiedAndOnTheCpu) {
  constexpr std::array<std::size_t, 3> kSizes = {4, 1, 1};
  for (const Encoding& encoding : all_encodings()) {
    if (!encoding.scheme.is_integral()) continue;
    draw(encoding, 3);
    const auto [out, counts] = in_main_memory(1, kSizes, 3);
    EXPECT_TRUE(out == on_the_gpu(1, kSizes)) << encoding.name;
    EXPECT_GT(std::min({counts.cached_routes, counts.copied_routes, counts.cpu_routes}), 0U) << encoding.name;
  }
}

TEST_F(OffloadedLayers, NoSizeOfCacheAndNoTimingChangesABit) {
  constexpr std::array<std::size_t, 12> kSizes = {1, 1, 70, 1, 2, 1, 70, 70, 1, 9, 1, 1};
  draw(*gguf_encoding(2), 12);
  const Floats expected = on_the_gpu(3, kSizes);
  for (const std::size_t slots : {0, 1, 7, 20, 36}) {
    for_each_timing([&] {
      const auto [out, counts] = in_main_memory(3, kSizes, slots);
      EXPECT_TRUE(out == expected) << slots << " slots";
      EXPECT_GT(counts.copied_routes, 0U);
      EXPECT_GT(counts.cpu_routes, 0U);
      EXPECT_TRUE(slots != 0 || counts.cached_routes == 0);
    });
  }
}

TEST_F(OffloadedLayers, WeightsThatAreDividedAmongNumaNodesAreCopiedWhole) {
  constexpr std::array<std::size_t, 4> kSizes = {30, 1, 1, 1};
  draw(*gguf_encoding(12), 3);
  Topology topology = Topology::read();
  topology.nodes = {topology.nodes.front(), topology.nodes.front()};
  const auto [out, counts] = in_main_memory(1, kSizes, 1, {.threads = 2, .topology = topology});
  EXPECT_TRUE(out == on_the_gpu(1, kSizes));
  EXPECT_GT(counts.copied_routes, 0U);
}

// Gives the experts' matrices random weights, in each of one third of the quantized encodings in turn.
void mix_encodings(Model& model, std::size_t third) {
  std::vector<Encoding> encodings = all_encodings();
  std::erase_if(encodings, [](const Encoding& encoding) { return !encoding.scheme.is_integral(); });
  std::mt19937 random(1);
  std::size_t count = 0;
  for (const WeightGroup& group : model.weights.groups()) {
    for (const WeightList& expert : group.experts ? group.experts->all() : std::span<const WeightList>()) {
      for (WeightHandle* handle : expert) {
        const Encoding& encoding =
            encodings[(third * ceil_div(encodings.size(), 3) + count++) % encodings.size()];
        *handle = WeightHandle(random_matrix(encoding, handle->stored.rows, handle->stored.cols, random));
      }
    }
  }
  ASSERT_GE(3 * count, encodings.size());
}

struct Quantized {
  std::string name;
  bool has_experts = true;
  std::optional<std::size_t> mixed_third = {};
};

std::ostream& operator<<(std::ostream& out, const Quantized& model) { return out << model.name; }

class OffloadedModel : public testing::TestWithParam<Quantized> {
 protected:
  OffloadedModel() { write_as_gguf(model_path(GetParam().name), "q4_0", path()); }

  Path path() const { return folder.path() / "model.gguf"; }

  static Placing edited(Placing placing) {
    if (const auto third = GetParam().mixed_third)
      placing.edit = [third = *third](Model& model) { mix_encodings(model, third); };
    return placing;
  }

  TempDir folder;
};

TEST_P(OffloadedModel, EveryPlacementGivesTheLogitsOfTheGpu) {
  const auto logits = [&](const Placing& placing) {
    return PlacedModel(path(), edited(placing), kTerms).logits(prompt(0, 34));
  };
  const Logits expected = logits(on_gpus());
  const UnsteadyTiming timing;
  for (const double cached : {0.0, 0.4}) EXPECT_TRUE(logits(offloaded(cached)) == expected) << cached;
  Placing from_disk = offloaded(0.3);
  from_disk.cached = 0.4;
  EXPECT_TRUE(logits(from_disk) == expected);
  const cluster::Split split = GetParam().has_experts ? cluster::Split::kExperts : cluster::Split::kLayers;
  EXPECT_TRUE(logits(offloaded(0.5, on_gpus(2, split))) == expected);
}

// The state is saved with all weights on the GPU, and taken up with most of them in main memory.
TEST_P(OffloadedModel, BatchesDraftsSwappingAndARestartChangeNoLogit) {
  const TempDir cache;
  ServingRig::Setup setup{
      .model = path(),
      .chunk = 40,
      .options = {.disk = {{cache.path(), "tiny"}}, .drafts = {DraftOptions::Source::kContext, nullptr, 2}},
      .placing = edited(on_gpus())};
  if (GetParam().name == "qwen3.5-moe.gguf") setup.options.drafts.source = DraftOptions::Source::kMtp;
  const Tokens start = joined(random_tokens(10, 1), random_tokens(10, 1));
  const Tokens history = ServingRig(setup).answer(start, 2).tokens();

  const UnsteadyTiming timing;
  setup.placing = edited(offloaded(0.5));
  setup.room_for = 2;
  setup.of_tokens = 128;
  setup.swapped = 10;
  ServingRig rig(setup);
  const Exchange& resumed = rig.submit(joined(history, random_tokens(6, 1)), 4);
  const Exchange& beside = rig.answer(random_tokens(18, 2), 3);
  const Exchange& third = rig.answer(random_tokens(17, 3), 2);
  const Exchange& again = rig.answer(joined(resumed.tokens(), random_tokens(2, 4)), 2);
  EXPECT_EQ(resumed.reply.reuse.tier, Tier::kDisk);
  EXPECT_EQ(again.reply.reuse.tier, Tier::kMemory);
  EXPECT_GT(rig.budget().swap_space()->host_bytes(), 0U);
  for (const Exchange* exchange : {&resumed, &beside, &third, &again})
    EXPECT_TRUE(rig.is_as_if_alone(*exchange));
}

// With a shared expert and a dense layer; latent experts and SiTU; a gated shared expert and an MTP head; no
// experts at all; hyper-connections and an n-gram table; and experts that are wide enough for every encoding.
INSTANTIATE_TEST_SUITE_P(Families, OffloadedModel,
                         testing::Values(Quantized{"kimi"}, Quantized{"k3"}, Quantized{"qwen3.5-moe.gguf"},
                                         Quantized{"qwen3.5", false}, Quantized{"qwen4-exp.gguf"},
                                         Quantized{"quantised/qwen3.5-moe.gguf", true, 0},
                                         Quantized{"quantised/qwen3.5-moe.gguf", true, 1},
                                         Quantized{"quantised/qwen3.5-moe.gguf", true, 2}));

TEST(OffloadedFloats, StayOnTheCpuAndSavedStateKnowsIt) {
  const auto open = [](const char* name, bool offloads, Precision precision = Precision::kFast) {
    const Placing placing{
        .backend = [=] { return gpu(precision); }, .offloads = offloads, .cached_on_gpu = 1};
    return std::make_unique<PlacedModel>(model_path(name), placing, kTerms);
  };
  const auto key = [](const auto& placed) { return placed->model().weights.numerics_id(placed->backend()); };
  EXPECT_EQ(key(open("kimi-mlx", true)), key(open("kimi-mlx", false)));
  EXPECT_NE(key(open("kimi", true)), key(open("kimi", false)));
  EXPECT_NE(key(open("kimi-mlx", true, Precision::kExact)), key(open("kimi-mlx", false, Precision::kExact)));
  for (const char* name : {"kimi", "qwen3.5-moe", "k3"}) {
    const auto placed = open(name, true, Precision::kExact);
    const Logits got = placed->logits(prompt(0, 15));
    const Logits expected =
        TinyModel(model_path(name), make_cpu_backend({.precision = Precision::kExact})).logits(prompt(0, 15));
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_LE(largest_difference(got[i], expected[i]), kExactTolerance) << name;
    const GpuCounters counts = placed->backend().gpu()->counters();
    EXPECT_EQ(counts.cached_routes + counts.copied_routes, 0U);
  }
}

TEST(CopyPolicy, TheBusAndTheCpuEndTogether) {
  // An expert takes 1 ms on the bus, 0.5 ms to read, and 0.1 ms for each row.
  const auto copied = [](const std::vector<double>& rows) {
    std::vector<cuda::ExpertLoad> loads;
    loads.reserve(rows.size());
    for (const double count : rows) loads.push_back({loads.size(), 1'000'000, count * 1e6});
    std::vector<std::size_t> experts(cuda::choose_copies(loads, {1e9, 2e9, 1e10}));
    for (std::size_t i = 0; i < experts.size(); ++i) experts[i] = loads[i].expert;
    return experts;
  };
  EXPECT_TRUE(copied(std::vector<double>(100, 4)).empty());
  EXPECT_TRUE(copied({9}).empty());
  EXPECT_EQ(copied({1, 11, 2}), std::vector<std::size_t>{1});
  EXPECT_EQ(copied(std::vector<double>(100, 30)).size(), 75U);
  EXPECT_EQ(copied({8, 500, 1, 300}), (std::vector<std::size_t>{1, 3}));
}

}  // namespace
}  // namespace sluice::test
