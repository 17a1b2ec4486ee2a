#include "loading/sizes.h"

#include <algorithm>
#include <cmath>

#include "engine/sampling.h"
#include "hub/gguf_choice.h"
#include "hub/repository.h"
#include "loading/decode_speed.h"
#include "loading/devices.h"

namespace sluice {
namespace {

double bits_per_weight(const WeightStore& weights) {
  WeightStore::EncodingUse all;
  for (const auto& [name, use] : weights.encodings())
    all = {all.weights + use.weights, all.bytes + use.bytes};
  return 8 * static_cast<double>(all.bytes) / static_cast<double>(all.weights);
}

// Throws what `run` would throw before loading.
void assess(const OpenModel& open, std::optional<std::size_t> context, DecodePredictor& predictor,
            GgufSize& size) {
  size.bits_per_weight = bits_per_weight(open.model->weights);
  read_text_model(open.checkpoint, open.options.chat_template);
  Sampling::defaults_of(open.checkpoint);
  const MemoryAllocation allocation = open.plan().allocate(open.options.chunk);
  const MemoryNeeds needs = open.needs(context, allocation.chunk);
  size.context = needs.context;
  size.memory_bytes = needs.total();
  if (!allocation.weights.is_resident()) {
    size.fit = Fit::kStreamed;
    size.disk_bytes_per_token = std::llround(allocation.weights.disk_bytes_per_token);
    return;
  }
  size.tokens_per_second = predictor.tokens_per_second(open, allocation);
  size.fit = needs.state <= allocation.state_bytes ? Fit::kMemory : Fit::kShorterContext;
}

// The snapshot's folder would be the same long text in every refusal.
std::string without_folder(std::string message, const Path& folder) {
  const std::string prefix = folder.string() + "/";
  for (std::size_t at = message.find(prefix); at != std::string::npos; at = message.find(prefix, at))
    message.erase(at, prefix.size());
  return message;
}

}  // namespace

std::vector<GgufSize> survey_sizes(const std::shared_ptr<hub::Repository>& repository, ModelOptions options,
                                   std::optional<std::size_t> context, const Progress& on_progress) {
  const std::set<std::string> tags = hub::gguf_tags(repository->paths());
  if (tags.empty()) fail("{}: the repository has no GGUF model", repository->name());
  DecodePredictor predictor;
  std::vector<GgufSize> sizes;
  for (const std::string& tag : tags) {
    GgufSize& size = sizes.emplace_back(GgufSize{tag});
    // A backend that cannot start is no fault of the file, and ends the survey.
    std::shared_ptr<Backend> backend = make_checked_backend(options);
    try {
      LocatedModel located = locate_in(repository, tag, options.display);
      size.space = located.download->space();
      options.model = located.name;
      assess(OpenModel(options, std::move(located), false, std::move(backend)), context, predictor, size);
    } catch (const hub::TransferError&) {
      throw;
    } catch (const Error& error) {
      size.refusal = without_folder(error.what(), repository->snapshot().folder());
    }
    if (on_progress) on_progress(sizes.size(), tags.size());
  }
  std::ranges::stable_sort(sizes, {}, [](const GgufSize& size) { return size.space.total; });
  return sizes;
}

const GgufSize* recommend(std::span<const GgufSize> sizes) {
  constexpr double kMinBits = 4;  // quality falls quickly below this
  constexpr double kMaxBits = 9;  // quality barely rises beyond Q8_0
  constexpr double kFastEnough = 10;
  std::vector<const GgufSize*> running;
  std::vector<const GgufSize*> fitting;
  std::vector<const GgufSize*> usual;
  for (const GgufSize& size : sizes) {
    if (size.fit == Fit::kNone || !size.space.suffices()) continue;
    running.push_back(&size);
    if (size.fit != Fit::kMemory || size.bits_per_weight > kMaxBits) continue;
    fitting.push_back(&size);
    if (size.bits_per_weight >= kMinBits) usual.push_back(&size);
  }
  const auto fast = std::find_if(usual.rbegin(), usual.rend(),
                                 [](const GgufSize* size) { return size->tokens_per_second >= kFastEnough; });
  if (fast != usual.rend()) return *fast;
  if (!usual.empty()) return *std::ranges::max_element(usual, {}, &GgufSize::tokens_per_second);
  if (!fitting.empty()) return fitting.back();
  return running.empty() ? nullptr : running.front();
}

}  // namespace sluice
