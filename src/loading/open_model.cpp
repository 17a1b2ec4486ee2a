#include "loading/open_model.h"

#include <cmath>

#include "loading/devices.h"
#include "loading/mtp_file.h"
#include "loading/ranks.h"
#include "loading/vision.h"
#include "models/families.h"

namespace sluice {
namespace {

ModelOptions with_own_cores(ModelOptions options) {
  if (options.launch.ranks > 1) {
    const std::size_t cores = options.launch.claim_cores();
    if (options.cpu.threads == 0) options.cpu.threads = cores;
  }
  return options;
}

// Chooses the weights that stay in main memory beside a GPU: first the routed experts, and then dense MLPs.
// Those that the GPU may cache cost little there, so they make room for a long context. Others would always
// take the CPU's time, and are offloaded only if they must be.
void choose_offloading(const OpenModel& open, const LoadRequirements& requirements) {
  constexpr std::size_t kUsualContext = 32768;
  const ModelOptions& options = open.options;
  const std::size_t wanted_context = options.context.value_or(kUsualContext);
  const Gpu* gpu = open.backend->gpu();
  if (gpu == nullptr || options.experts == ExpertPlace::kGpu) return;
  WeightStore& weights = open.model->weights;
  const auto fits = [&](std::unique_ptr<RoutedExperts> WeightGroup::*kind, std::size_t context) {
    const bool is_movable = std::ranges::all_of(
        weights.groups(), [&](const WeightGroup& group) { return !(group.*kind) || group.is_movable(*gpu); });
    const std::size_t sharers = options.split == cluster::Split::kLayers ? options.launch.ranks : 1;
    const std::size_t tokens = is_movable ? std::min(context, open.model->context_length) / sharers : 0;
    return open.plan(requirements).has_room_on_gpu(options.chunk, options.launch.ranks, tokens);
  };
  if (options.experts == ExpertPlace::kCpu || !fits(&WeightGroup::experts, wanted_context))
    weights.offload_experts();
  if (fits(&WeightGroup::mlp, wanted_context)) return;
  while (weights.offload_mlp() && !fits(&WeightGroup::mlp, open.model->context_length)) {
  }
}

void warn_of_placement(const OpenModel& open, const MemoryAllocation& allocation) {
  const Placement& weights = allocation.weights;
  const bool has_unasked_experts =
      weights.offloaded_expert_layers != 0 && open.options.experts == ExpertPlace::kAuto;
  if (has_unasked_experts || weights.offloaded_mlps != 0) {
    warn(fmt::format(
        "the {} do not fit on the GPU, so {}", has_unasked_experts ? "routed experts" : "MLPs",
        weights.movable_bytes == 0
            ? "the CPU computes those that are in main memory"
            : fmt::format("it caches up to {} of their {}, and the CPU helps",
                          format_bytes(allocation.expert_cache_bytes), format_bytes(weights.movable_bytes))));
  }
  if (!weights.is_resident() && !open.options.resident) {
    warn(fmt::format("the weights do not fit in {} of memory, so about {} a token is read from disk",
                     format_bytes(allocation.total),
                     format_bytes(std::llround(weights.disk_bytes_per_token))));
  }
}

void download_weights(const OpenModel& open, const LoadRequirements& requirements) {
  const OpenModel* draft_model = requirements.draft_model;
  if (!open.located.download && (draft_model == nullptr || !draft_model->located.download)) return;
  // This refuses a model that memory cannot hold even in part. A rank does not know its share yet.
  if (open.options.launch.ranks == 1) open.plan(requirements).allocate(open.options.chunk);
  // The draft model is usually the smaller. It comes first, so that the larger model's check for disk space
  // counts it.
  if (draft_model != nullptr) draft_model->located.finish_download(open.options.display);
  open.located.finish_download(open.options.display);
}

void read_weights(const OpenModel& open, const Placement& placement) {
  for (const std::string& remark : warnings_for(open.checkpoint)) warn(remark);
  const ProgressDisplay& display = open.options.display;
  open.model->weights.load(*open.backend, display ? display("Loading") : nullptr, placement);
}

}  // namespace

TextModel read_text_model(const Checkpoint& checkpoint, const std::optional<std::string>& chat_template) {
  return checkpoint.is_gguf() ? TextModel::from_gguf(checkpoint.config(), chat_template)
                              : TextModel::from_folder(checkpoint.location().path, chat_template);
}

Pooling with_labels(Pooling pooling, const Tokenizer& tokenizer, std::size_t vocabulary) {
  if (!pooling.ranks()) return pooling;
  const auto token_of = [&](std::string_view word) {
    const std::vector<Token> ids = tokenizer.encode(word, SpecialStrings::kPlainText);
    if (ids.size() != 1) fail("the reranker's vocabulary has no token '{}'", word);
    return static_cast<std::size_t>(ids.front());
  };
  const Pooling::Labels labels =
      pooling.labels ? *pooling.labels : Pooling::Labels{token_of("yes"), token_of("no")};
  if (const std::size_t last = std::max(labels.relevant, labels.irrelevant.value_or(0)); last >= vocabulary)
    fail("the reranker's token {} is outside its vocabulary of {}", last, vocabulary);
  pooling.labels = labels;
  return pooling;
}

OpenModel::OpenModel(const ModelOptions& chosen, bool mtp_head, std::shared_ptr<Backend> shared)
    : OpenModel(chosen, locate(chosen.model, chosen.display), mtp_head, std::move(shared)) {}

OpenModel::OpenModel(ModelOptions chosen, LocatedModel found, bool mtp_head, std::shared_ptr<Backend> shared)
    : options(shared ? std::move(chosen) : with_own_cores(std::move(chosen))),
      backend(shared ? std::move(shared) : make_checked_backend(options)),
      located(std::move(found)),
      checkpoint(located.path),
      mtp_file(mtp_head ? open_mtp_file(options, checkpoint) : std::nullopt),
      recipe(options.quantize ? std::optional(Recipe(*options.quantize)) : std::nullopt),
      model(read_model(checkpoint, {.recipe = recipe ? &*recipe : nullptr,
                                    .mtp_head = mtp_head,
                                    .mtp_file = mtp_file ? &*mtp_file : nullptr,
                                    .pooling = options.pooling})) {
  model->check_supported(*backend);
  if (options.context > model->context_length)
    fail("--context is {}, but the model's context holds {}", options.context.value_or(0),
         model->context_length);
  if (options.max_context && !options.context)
    options.context = std::min(*options.max_context, model->context_length);
  model->context_length = options.context.value_or(model->context_length);
  choose_offloading(*this, {});
}

std::vector<std::string> warnings_for(const Checkpoint& checkpoint) {
  std::vector<std::string> remarks;
  if (checkpoint.tally().contains(Checkpoint::Role::kVision) && !has_own_tower(checkpoint))
    remarks.emplace_back("images are not supported with this vision tower, so its tensors are skipped");
  if (const std::string& scheme = checkpoint.quantization().cache_scheme; !scheme.empty()) {
    remarks.push_back(fmt::format(
        "the declared kv_cache_scheme ({}) is not applied; the weights do not depend on it", scheme));
  }
  return remarks;
}

OpenModel::~OpenModel() = default;

std::string OpenModel::numerics_id() const {
  return fmt::format("{}, recipe {}, draft head {}", model->weights.numerics_id(*backend),
                     recipe ? std::to_string(recipe->file_type()) : "none", model->mtp_head != nullptr);
}

MemoryPlan OpenModel::plan(const LoadRequirements& requirements) const {
  MemoryPlan plan({options.memory, options.resident, options.launch.ranks_here, options.device_memory,
                   options.expert_cache});
  plan.add(*model, *backend, requirements.draft_rows, requirements.sequences);
  plan.set_aside_for_requests(requirements.request_bytes);
  plan.set_aside_for_images(requirements.image_bytes);
  if (requirements.draft_model != nullptr)
    plan.add(*requirements.draft_model->model, *requirements.draft_model->backend);
  return plan;
}

MemoryNeeds OpenModel::needs(std::optional<std::size_t> context, std::size_t chunk) const {
  constexpr std::size_t kDefaultContext = 32768;
  MemoryNeeds result{context.value_or(std::min(kDefaultContext, model->context_length))};
  result.weights = model->weights.loaded_bytes(*backend);
  result.cache_per_token = model->state.full_attention_page_bytes(*backend) / kPageTokens;
  for (const CacheGroup& group : model->state.groups()) {
    // A sliding window seldom starts at a page boundary, and its pages must last through a whole chunk.
    const std::size_t held = std::min(result.context, group.shape.window + chunk + kPageTokens);
    if (group.is_sliding()) result.window += ceil_div(held, kPageTokens) * group.page_bytes(*backend);
  }
  result.state = model->state.recurrent_bytes() + result.window +
                 round_up(result.context, kPageTokens) * result.cache_per_token;
  result.scratch = MemoryPlan::scratch_bytes(*model, *backend, chunk, 0, result.context);
  return result;
}

Runner OpenModel::load(const LoadRequirements& requirements) {
  const bool has_ranks = options.launch.ranks > 1;
  if (!has_ranks)
    // This is for a single process only: ranks must agree, and only rank 0 knows the requirements.
    choose_offloading(*this, requirements);
  download_weights(*this, requirements);
  if (has_ranks) ranks = std::make_unique<Ranks>(*this, requirements);
  MemoryAllocation allocation = ranks ? ranks->allocation() : plan(requirements).allocate(options.chunk);
  warn_of_placement(*this, allocation);
  if (Gpu* gpu = backend->gpu()) gpu->set_limits(allocation.gpu);
  read_weights(*this, allocation.weights);
  if (ranks) allocation.state_bytes = std::min(allocation.state_bytes, ranks->leader().await_workers());
  Stages* stages = ranks ? ranks->leader().stages() : nullptr;
  // A pipeline's state lies on several GPUs, and is not swapped.
  const SwapSpace::Limits swapping{allocation.state_bytes, allocation.swap_bytes,
                                   allocation.expert_cache_bytes != 0};
  const MemoryBudget budget = swapping.host != 0 && stages == nullptr
                                  ? MemoryBudget(std::make_shared<SwapSpace>(*backend, swapping))
                                  : MemoryBudget(allocation.state_bytes);
  return {*model, *backend, allocation.chunk, requirements.draft_rows, budget, stages};
}

Runner OpenModel::load_beside(const Runner& first) const {
  read_weights(*this, {});
  return {*model, *backend, first.chunk(), 0, first.budget()};
}

}  // namespace sluice
