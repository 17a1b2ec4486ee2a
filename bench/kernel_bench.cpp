// Times each CPU kernel through the backend, at the shapes of real models, on every usable core.
// $SLUICE_ISA chooses the instruction set.
#include <benchmark/benchmark.h>

#include <cstdlib>
#include <deque>

#include "base/numeric.h"
#include "base/read_rate.h"
#include "checkpoint/derived.h"
#include "engine/sampler.h"
#include "ops/check/random_weights.h"
#include "ops/cpu/cpu_backend.h"

namespace sluice {
namespace {

using benchmark::Counter;
using benchmark::State;

constexpr std::size_t kWidth = 2304;

// A backend, with operands that live as long as it does.
class Bench {
 public:
  explicit Bench(std::optional<KvCacheType> cache = {}) {
    const char* isa = std::getenv("SLUICE_ISA");
    backend_ = make_cpu_backend({.isa = isa != nullptr ? isa : "auto", .cache = cache});
  }

  Backend* operator->() const { return backend_.get(); }

  Address zeroed(std::size_t bytes) { return buffers_.emplace_back(backend_->allocate(bytes)).address(); }

  std::vector<float> normal(std::size_t count, float mean = 0) {
    std::vector<float> values(count);
    std::normal_distribution<float> distribution(mean);
    for (float& value : values) value = distribution(random_);
    return values;
  }

  Tensor tensor(std::size_t rows, std::size_t cols, float mean = 0) {
    const std::size_t stride = (ceil_div(cols, 16) | 1) * 16;
    const Tensor result{zeroed(rows * stride * sizeof(float)), rows, cols, stride};
    backend_->upload(normal(rows * cols, mean), result);
    return result;
  }

  // Repeats a few random rows.
  StoredMatrix stored(const Encoding& encoding, std::size_t rows) {
    constexpr std::size_t kDistinct = 64;
    StoredMatrix piece = check::random_matrix(encoding, kDistinct, kWidth, random_);
    if (encoding.name == "FP8") piece.scales.stored_share = 1.0 / 128;  // as in files
    if (encoding.scheme.has_zero_point)
      piece.offsets.stored_share = static_cast<double>(encoding.scheme.bits) / 8;
    return stacked(std::vector(ceil_div(rows, kDistinct), piece));
  }

  const Matrix* load(const StoredMatrix& matrix) {
    return matrices_.emplace_back(backend_->load({&matrix, 1}, {})).matrices.data();
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::vector<Buffer> buffers_;
  std::deque<LoadedMatrices> matrices_;
  std::mt19937 random_;
};

template <class Body>
void repeat(State& state, Body body) {
  while (state.KeepRunning()) body();
}

Counter rate(double per_iteration) { return {per_iteration, Counter::kIsIterationInvariantRate}; }

// The encodings as files usually have them.
std::vector<Encoding> formats() {
  std::vector<Encoding> encodings = check::all_encodings();
  for (Encoding& encoding : encodings) {
    Scheme& scheme = encoding.scheme;
    if (encoding.name.starts_with("MLX") && scheme.has_offset)
      scheme = {scheme.bits, Scalar::kBF16, scheme.levels, true, 64};
    if (encoding.name.starts_with("int4")) scheme.block = 32;
    if (encoding.name == "FP8") scheme.block = 128;
    if (encoding.name == "ModelOpt NVFP4") scheme.block = kWidth;
    // A GGUF's rows of these have one scale each, as in the two encodings above.
    if (encoding.name == "NVFP4" || encoding.name == "F8_E4M3") encoding.name.clear();
  }
  std::erase_if(encodings, [](const Encoding& encoding) { return encoding.name.empty(); });
  return encodings;
}

// One token through a matrix far larger than the caches. Sizes are those in a file. The machine's rate
// is that of its best pass, so the kernel's is too.
void matrix_vector(State& state, const Encoding& encoding) {
  constexpr std::size_t kBytes = std::size_t{1} << 30;
  Bench bench;
  const StoredMatrix stored = bench.stored(encoding, kBytes / bench.stored(encoding, 64).stored_bytes() * 64);
  const std::array product{
      MatmulArgs{bench.tensor(1, kWidth), bench.load(stored), bench.tensor(1, stored.rows)}};
  const auto bytes = static_cast<double>(stored.stored_bytes());
  const double read_rate = measure_read_rate(0);
  double best = 0;
  repeat(state, [&] {
    const Stopwatch stopwatch;
    bench->matmul(product);
    best = std::max(best, bytes / stopwatch.seconds());
  });
  state.counters["bytes_per_s"] = best;
  state.counters["share_of_read_rate"] = best / read_rate;
  state.counters["resident_over_file"] = static_cast<double>(bench->loaded_bytes(stored)) / bytes;
}

// From the bytes of a file to the backend's layout, on one core. This bounds loading and streaming.
void repack(State& state, const Encoding& encoding) {
  Bench bench;
  const StoredMatrix stored = bench.stored(encoding, 16384);
  const Matrix* matrix = bench.load(stored);
  RowReader reader;
  repeat(state, [&] { bench->fill(stored, reader, *matrix, 0); });
  state.counters["bytes_per_s"] = rate(static_cast<double>(stored.stored_bytes()));
}

void matrix_product(State& state, const Encoding& encoding) {
  constexpr std::size_t kRows = 4096;
  const auto tokens = static_cast<std::size_t>(state.range(0));
  Bench bench;
  const std::array product{MatmulArgs{bench.tensor(tokens, kWidth), bench.load(bench.stored(encoding, kRows)),
                                      bench.tensor(tokens, kRows)}};
  repeat(state, [&] { bench->matmul(product); });
  state.counters["multiply_adds"] = rate(static_cast<double>(tokens * kRows * kWidth));
}

AttentionArgs random_attention(Bench& bench, const AttentionShape& shape, std::size_t tokens) {
  return {{shape},
          0.1F,
          bench.tensor(tokens, shape.heads * shape.key_dim),
          bench.tensor(tokens, shape.heads * shape.value_dim)};
}

KvAppendArgs random_kv_rows(Bench& bench, const AttentionShape& shape, std::size_t tokens) {
  return {{shape},
          bench.tensor(tokens, shape.kv_heads * shape.key_dim),
          bench.tensor(tokens, shape.kv_heads * shape.value_dim)};
}

// Returns KV cache pages that each hold the first of `rows`. Untouched pages would all be the system's one
// page of zeros, which stays in the caches.
std::vector<Address> filled_pages(Bench& bench, const KvAppendArgs& rows, std::size_t count) {
  const std::size_t bytes = bench->page_bytes(rows.shape);
  std::vector<Address> pages(count);
  for (Address& page : pages) page = bench.zeroed(bytes);
  const std::array<PageAddresses, 1> tables = {pages};
  const SpanState first{0, std::min(rows.keys.rows, kPageTokens), 0, {}, tables};
  bench->append_kv(rows, {&first, 1});
  for (const Address page : std::span(pages).subspan(1)) bench->copy(pages[0], page, bytes);
  return pages;
}

void attention(State& state, AttentionShape shape, KvCacheType cache) {
  const auto tokens = static_cast<std::size_t>(state.range(0));
  const auto depth = static_cast<std::size_t>(state.range(1));
  Bench bench(cache);
  const AttentionArgs op = random_attention(bench, shape, tokens);
  const KvAppendArgs rows = random_kv_rows(bench, shape, tokens);
  const std::vector<Address> pages = filled_pages(bench, rows, ceil_div(depth + tokens, kPageTokens));
  const std::array<PageAddresses, 1> tables = {pages};
  const SpanState span{0, tokens, depth, {}, tables};
  repeat(state, [&] {
    bench->append_kv(rows, {&span, 1});
    bench->attention(op, {&span, 1});
  });
  const std::size_t pairs = tokens * (depth + tokens / 2);
  state.counters["multiply_adds"] =
      rate(static_cast<double>(pairs * shape.heads * (shape.key_dim + shape.value_dim)));
}

void delta_rule(State& state) {
  constexpr DeltaShape kShape{32, 32, 128, 128, 4};
  const auto tokens = static_cast<std::size_t>(state.range(0));
  Bench bench;
  const auto rows = [&](std::size_t count) { return bench.tensor(count, kShape.value_width()); };
  const DeltaRuleArgs op{.shape = kShape,
                         .query = {rows(tokens), rows(4)},
                         .key = {rows(tokens), rows(4)},
                         .value = {rows(tokens), rows(4)},
                         .decay = {rows(tokens), rows(1), bench.tensor(1, kShape.heads, -5)},
                         .beta = bench.tensor(tokens, kShape.heads),
                         .output_gate = rows(tokens),
                         .norm_weight = bench.tensor(1, kShape.value_dim),
                         .norm_epsilon = 1e-5F,
                         .out = rows(tokens)};
  const SpanState span{0, tokens, 0, bench.zeroed(kShape.state_floats() * sizeof(float)), {}};
  repeat(state, [&] { bench->delta_rule(op, {&span, 1}); });
  state.counters["tokens"] = rate(static_cast<double>(tokens));
}

void route(State& state) {
  Bench bench;
  const Routes routes{bench.tensor(1, 16).holding<std::uint32_t>(), bench.tensor(1, 16)};
  const Tensor logits = bench.tensor(1, 896);
  repeat(state, [&] { bench->route({.top_k = 16}, logits, logits, routes); });
}

void norm(State& state) {
  Bench bench;
  const Tensor row = bench.tensor(1, kWidth);
  const Tensor out = bench.tensor(1, kWidth);
  repeat(state, [&] { bench->rms_norm(row, row, 1e-5F, out); });
}

// Eight sequences decode after 16,384 tokens, in the same pages if range(0) is 1.
void eight_sequences(State& state, AttentionShape shape) {
  constexpr std::size_t kSequences = 8;
  constexpr std::size_t kDepth = 16384;
  constexpr std::size_t kPages = kDepth / kPageTokens + 1;
  Bench bench;
  const AttentionArgs op = random_attention(bench, shape, kSequences);
  std::vector<Address> pages =
      filled_pages(bench, random_kv_rows(bench, shape, kPageTokens), kSequences * kPages);
  std::vector<PageAddresses> tables;
  for (std::size_t i = 0; i < kSequences; ++i) tables.emplace_back(&pages[i * kPages], kPages);
  std::vector<SpanState> spans;
  for (std::size_t i = 0; i < kSequences; ++i) {
    if (i > 0 && state.range(0) == 1) std::copy_n(pages.data(), kPages - 1, &pages[i * kPages]);
    spans.push_back({i, 1, kDepth, {}, {&tables[i], 1}});
  }
  repeat(state, [&] { bench->attention(op, spans); });
}

void attention_residual(State& state) {
  constexpr std::size_t kK3Width = 7168;
  Bench bench;
  const AttentionResidualArgs op{bench.tensor(1, 9 * kK3Width), bench.tensor(1, kK3Width), 1e-5F,
                                 bench.tensor(1, kK3Width)};
  repeat(state, [&] { bench->attention_residual(op); });
}

void sample(State& state, Sampling settings) {
  std::vector<float> logits = Bench().normal(163840);
  for (float& logit : logits) logit *= 3;
  Sampler sampler(settings, {});
  repeat(state, [&] { benchmark::DoNotOptimize(sampler.next(logits)); });
}

template <class... Arguments>
auto* add(const std::string& name, const Arguments&... arguments) {
  return benchmark::RegisterBenchmark(name.c_str(), arguments...)
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void register_all() {
  for (const Encoding& encoding : formats())
    add("matrix_vector/" + encoding.name, matrix_vector, encoding)->Iterations(20);
  for (const Encoding& encoding : formats())
    add("matrix_product/" + encoding.name, matrix_product, encoding)->Arg(1)->Arg(4)->Arg(16)->Arg(512);
  for (const Encoding& encoding : formats()) add("repack/" + encoding.name, repack, encoding);
  // "expanded" is latent attention as it would be with keys and values made for each head.
  for (const auto& [name, shape] : {std::pair{"latent", AttentionShape{32, 1, 576, 512, true}},
                                    {"expanded", {32, 32, 192, 128}},
                                    {"grouped", {16, 2, 256, 256}}}) {
    for (const auto& [type, cache] : {std::pair{"f32", KvCacheType::kF32},
                                      {"q16", KvCacheType::kQ16},
                                      {"q8", KvCacheType::kQ8},
                                      {"int8", KvCacheType::kInt8}}) {
      add(std::string("attention/") + name + "/" + type, attention, shape, cache)
          ->Args({1, 8192})
          ->Args({512, 0})
          ->Args({512, 8192})
          ->Args({1, 32768})
          ->Args({128, 32768});
    }
  }
  add("eight_sequences/grouped", eight_sequences, AttentionShape{16, 2, 256, 256})
      ->ArgName("shared")
      ->Arg(0)
      ->Arg(1);
  add("delta_rule", delta_rule)->Arg(1)->Arg(512);
  add("route", route);
  add("norm", norm);
  add("mix_residuals", attention_residual);
  add("sample/greedy", sample, Sampling{.temperature = 0});
  add("sample/all", sample, Sampling{.temperature = 1});
  add("sample/top_k", sample, Sampling{.temperature = 0.7F, .top_k = 20, .top_p = 0.8F});
  add("sample/top_p", sample, Sampling{.temperature = 1, .top_p = 0.95F});
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  sluice::register_all();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}
