#include <numeric>

#include "checkpoint/gguf_types.h"
#include "ops/check/loaded_experts.h"
#include "ops/check/self_test.h"
#include "ops/cpu/cpu_backend.h"
#include "ops/cuda/cuda_backend.h"
#include "ops/cuda/thresholds.h"
#include "ops/rig.h"
#include "support/support.h"

namespace sluice::test {
namespace {

// Nine groups of 256 columns give every warp's slice several batches, and the last fewer.
TEST(CudaMatrix, BothKernelsGiveTheSameBitsAtARealWidth) {
  std::mt19937 random(1);
  for (const Encoding& encoding : all_encodings()) {
    const StoredMatrix stored = random_matrix(encoding, 19, 2304, random);
    const auto run = [&](const std::string& backend, std::size_t piece) {
      const Rig rig(backend);
      Workbench bench(*rig);
      const Matrix* matrix = bench.load({&stored, 1}).data();
      const Tensor in = bench.rounded(cuda::kMaxFewTokens + 1, stored.cols);
      const Tensor out = bench.zeros(in.rows, stored.rows);
      for (std::size_t first = 0; first < in.rows; first += piece) {
        const std::size_t count = std::min(piece, in.rows - first);
        rig->matmul(std::array{MatmulArgs{in.slice(first, count), matrix, out.slice(first, count)}});
      }
      return bench.read(out);
    };
    const Floats many = run("cuda_fast", cuda::kMaxFewTokens + 1);
    const Floats expected = run("reference", 100);
    EXPECT_LE(largest_difference(many, expected), 2e-5F * largest_magnitude(expected)) << encoding.name;
    EXPECT_TRUE(run("cuda_fast", cuda::kMaxFewTokens) == many) << encoding.name;
  }
}

// The bias sends every token to the first expert, which so has several panels.
Floats mix_experts(const std::string& backend, std::size_t experts, std::size_t top_k,
                   const std::vector<std::size_t>& pieces) {
  constexpr std::size_t kWidth = 32;
  std::mt19937 random(1);
  std::vector<StoredMatrix> stored;
  for (std::size_t i = 0; i < 3 * (experts + 1); ++i)
    stored.push_back(i < 37 ? random_matrix(*gguf_encoding(i % 2 == 0 ? 2 : 8), kWidth, kWidth, random)
                            : stored[i - 37]);
  const Rig rig(backend, 1);
  Workbench bench(*rig);
  const LoadedExperts provider(bench.load(stored), {4, 25});
  const std::size_t tokens = std::accumulate(pieces.begin(), pieces.end(), std::size_t{0});
  const Routes routes{bench.zeros(tokens, top_k).holding<std::uint32_t>(), bench.zeros(tokens, top_k)};
  Floats bias(experts);
  bias[0] = 1;
  rig->route({.top_k = top_k}, bench.normal(tokens, experts), bench.tensor(experts, bias), routes);
  const Tensor in = bench.normal(tokens, kWidth);
  const Tensor out = bench.zeros(tokens, kWidth);
  for (std::size_t first = 0; const std::size_t count : pieces) {
    rig->experts({&provider,
                  {routes.experts.slice(first, count), routes.weights.slice(first, count)},
                  &provider.weights(experts),
                  {},
                  in.slice(first, count),
                  out.slice(first, count)});
    first += count;
  }
  return bench.read(out);
}

TEST(CudaExperts, SixteenOf896MatchThePlainTwin) {
  const Floats expected = mix_experts("reference", 896, 16, {10});
  EXPECT_LE(largest_difference(mix_experts("cuda_exact", 896, 16, {1, 9}), expected),
            2e-5F * largest_magnitude(expected));
}

TEST(CudaExperts, BothPanelsGiveTheSameBits) {
  constexpr std::size_t kMaxFew = cuda::kMaxFewRoutes * 20 / 2;
  const Floats expected = mix_experts("reference", 20, 2, {kMaxFew + 1});
  EXPECT_LE(largest_difference(mix_experts("cuda_exact", 20, 2, {kMaxFew + 1}), expected),
            2e-5F * largest_magnitude(expected));
  EXPECT_TRUE(mix_experts("cuda_fast", 20, 2, {kMaxFew + 1}) ==
              mix_experts("cuda_fast", 20, 2, {kMaxFew, 1}));
}

TEST(CudaSelfTest, TheQuickFormPassesWithEverySetting) {
  for (const auto& [precision, cache] : {std::pair{Precision::kFast, KvCacheType::kQ16},
                                         {Precision::kFast, KvCacheType::kQ8},
                                         {Precision::kExact, KvCacheType::kF32}})
    EXPECT_NO_THROW(require_self_test(*make_cuda_backend({{.precision = precision, .cache = cache}}),
                                      precision, *make_cpu_backend({})));
  EXPECT_TRUE(fails_with([] { make_cuda_backend({{.cache = KvCacheType::kInt8}}); }, {"--cache-type q8"}));
}

}  // namespace
}  // namespace sluice::test
