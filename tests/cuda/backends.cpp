#include "ops/cuda/cuda_backend.h"
#include "ops/rig.h"

namespace sluice::test {

std::vector<std::string> tuned_backends() { return {"cuda_fast", "cuda_exact"}; }
std::vector<std::string> all_backends() { return tuned_backends(); }
std::vector<std::string> integer_cache_backends() { return {}; }

std::unique_ptr<Backend> make_tuned_backend(const std::string& /*kind*/, Precision precision,
                                            std::size_t threads, KvCacheType cache) {
  return make_cuda_backend({{.threads = threads, .precision = precision, .cache = cache}});
}

}  // namespace sluice::test
