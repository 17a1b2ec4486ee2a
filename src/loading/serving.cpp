#include "loading/serving.h"

#include <bit>
#include <cstdlib>
#include <utility>

#include "engine/scheduler.h"
#include "loading/devices.h"
#include "loading/mtp_file.h"
#include "loading/ranks.h"

namespace sluice {
namespace {

using Source = DraftOptions::Source;

Source source_of(const std::string& name) {
  if (name == "off") return Source::kNone;
  if (name == "ngram" || name == "auto") return Source::kContext;
  return name == "mtp" ? Source::kMtp : Source::kModel;
}

ServingOptions with_mtp_file(ServingOptions options) {
  if (names_mtp_file(options.speculate)) options.model.mtp_file = std::exchange(options.speculate, "mtp");
  return options;
}

// Whether the head's memory is to spare: all weights stay where they were, and the longest context still
// fits.
bool head_displaces_nothing(const OpenModel& with_head, const OpenModel& without) {
  const LoadRequirements requirements{.draft_rows = Scheduler::kDraftRows};
  const MemoryAllocation after = with_head.plan(requirements).estimate(with_head.options.chunk);
  const Placement before = without.model->weights.placement();
  return after.shortfall.empty() && after.weights.is_resident() &&
         after.weights.offloaded_mlps == before.offloaded_mlps &&
         (after.weights.offloaded_expert_layers == 0 || before.offloaded_expert_layers != 0) &&
         after.state_bytes >= with_head.needs(with_head.model->context_length, after.chunk).state;
}

std::unique_ptr<OpenModel> open_for(const ServingOptions& options) {
  const bool wants_mmproj = options.images.use != ImageOptions::Use::kOff && !options.images.mmproj;
  LocatedModel located = locate(options.model.model, options.model.display,
                                wants_mmproj ? hub::Parts::kWithVision : hub::Parts::kWholeModel);
  auto open = std::make_unique<OpenModel>(options.model, std::move(located),
                                          source_of(options.speculate) == Source::kMtp);
  // Ranks must agree on the head, and none knows the others' memory yet.
  if (options.speculate != "auto" || options.model.launch.ranks > 1 || !has_mtp_head(open->checkpoint) ||
      open->model->pooling.mode != Pooling::Mode::kNone)
    return open;
  try {
    auto with_head = std::make_unique<OpenModel>(open->options, open->located, true, open->backend);
    if (head_displaces_nothing(*with_head, *open)) return with_head;
  } catch (const Error& error) {
    warn(fmt::format("the MTP head is not used: {}", error.what()));
  }
  return open;
}

std::string identity_of(const OpenModel& open) {
  std::string identity = fmt::format("{}\nrecipe {}", open.checkpoint.fingerprint(),
                                     open.recipe ? std::to_string(open.recipe->file_type()) : "none");
  if (open.mtp_file) identity += "\n" + open.mtp_file->fingerprint();
  if (open.ranks) {
    for (const std::string& fingerprint : open.ranks->leader().other_fingerprints())
      identity += "\n" + fingerprint;
  }
  return identity;
}

std::optional<DiskOptions> disk_options(const ServingOptions& options, const OpenModel& open,
                                        const std::optional<OpenModel>& draft) {
  if (options.cache_size == 0) return std::nullopt;
  const std::optional<Path> folder = cache_folder(options.cache_dir);
  if (!folder) {
    warn("the disk cache is off: give it a folder with --cache-dir, or set HOME");
    return std::nullopt;
  }
  return DiskOptions{*folder, identity_of(open), options.cache_size, draft ? identity_of(*draft) : ""};
}

}  // namespace

bool names_draft_model(const std::string& speculate) { return source_of(speculate) == Source::kModel; }

std::optional<Path> user_folder(const char* variable, const char* below_home) {
  if (const char* value = std::getenv(variable); value != nullptr && *value == '/')
    return Path(value) / "sluice";
  if (const char* home = std::getenv("HOME"); home != nullptr && *home == '/')
    return Path(home) / below_home / "sluice";
  return std::nullopt;
}

std::optional<Path> cache_folder(const std::optional<std::string>& chosen) {
  return chosen ? Path(*chosen) : user_folder("XDG_CACHE_HOME", ".cache");
}

bool work_for_leader(const ServingOptions& options) {
  const ServingOptions resolved = with_mtp_file(options);
  return work_for_leader(resolved.model, source_of(resolved.speculate) == Source::kMtp);
}

Serving::Serving(const ServingOptions& options)
    : options_(with_mtp_file(options)), open_(open_for(options_)) {
  if (!names_draft_model(options_.speculate)) return;
  ModelOptions draft = options.model;
  draft.model = options.speculate;
  draft.context.reset();
  draft.max_context.reset();
  draft.pooling.reset();
  try {
    draft_.emplace(draft, false, open_->backend);
    draft_->model->pooling.require_lm_head();
  } catch (const Error& error) {
    fail("--speculate takes auto, off, ngram, mtp or a draft model: {}", error.what());
  }
}

void Serving::check_draft_model(const Tokenizer& tokenizer) const {
  if (!draft_) return;
  const TextModel text = read_text_model(draft_->checkpoint, std::nullopt);
  const std::size_t both = std::min(tokenizer.size(), text.tokenizer().size());
  std::size_t different = 0;
  for (Token token = 0; static_cast<std::size_t>(token) < both; ++token)
    different += tokenizer.bytes(token) == text.tokenizer().bytes(token) ? 0 : 1;
  // Related models often differ in a few added tokens.
  if (different > both / 20) {
    fail("{}: cannot draft for {}, since {} of their {} tokens differ", options_.speculate,
         options_.model.model, different, both);
  }
}

ImageProcessor* Serving::open_vision(const Tokenizer& tokenizer) {
  vision_ = Vision::open(options_.images, *open_, tokenizer);
  return vision_ ? &vision_->processor() : nullptr;
}

Source Serving::draft_source() const {
  if (!open_->model->pooling.keeps_lm_head()) return Source::kNone;
  return open_->model->mtp_head ? Source::kMtp : source_of(options_.speculate);
}

LoadRequirements Serving::requirements(std::size_t sequences, std::uint64_t request_bytes) const {
  const std::size_t draft_rows =
      draft_source() == Source::kNone ? 0 : std::min(Scheduler::kDraftRows, sequences * kMaxDrafts);
  return {draft_rows, sequences, draft_ ? &*draft_ : nullptr, request_bytes,
          vision_ ? vision_->memory() : TowerPass::Memory()};
}

void Serving::download() const {
  if (draft_) draft_->located.finish_download(options_.model.display);
  open_->located.finish_download(options_.model.display);
}

MemoryShare Serving::plan_share(std::size_t context, std::size_t sequences,
                                const std::function<std::uint64_t(std::uint64_t)>& request_bytes) {
  constexpr std::uint64_t kSnapshots = 16;
  // Another process, which loads the model, starts with a slightly different size.
  constexpr std::uint64_t kMargin = std::uint64_t{8} << 20;
  const std::uint64_t limit = open_->options.memory.value();
  const auto plan_within = [&](std::uint64_t bytes) {
    open_->options.memory = saturating_sub(bytes, kMargin);
    MemoryPlan plan = open_->plan(requirements(sequences, request_bytes(bytes)));
    open_->options.memory = limit;
    return plan;
  };
  const MemoryAllocation whole = plan_within(limit).allocate(options_.model.chunk);
  const Sequence blank(*open_->backend, open_->model->state, MemoryBudget());
  const std::uint64_t wanted =
      blank.cost_at(context, whole.chunk) + kSnapshots * blank.cost_at(kPageTokens, whole.chunk);
  const Gpu* gpu = open_->backend->gpu();
  const auto suffices = [&](std::uint64_t bytes) {
    const MemoryAllocation within = plan_within(bytes).estimate(whole.chunk);
    const bool swaps = gpu != nullptr && !gpu->has_unified_memory();
    return within.shortfall.empty() && within.weights.resident_bytes >= whole.weights.resident_bytes &&
           (swaps ? within.swap_bytes : within.state_bytes) >= wanted;
  };
  MemoryShare share{limit, whole.chunk, 0};
  for (std::uint64_t step = std::bit_floor(limit); step >= kMargin / 8; step /= 2) {
    if (step < share.bytes && suffices(share.bytes - step)) share.bytes -= step;
  }
  share.context = blank.longest_within(whole.state_bytes, context, whole.chunk);
  check_context(share.context);
  return share;
}

void Serving::check_context(std::size_t longest) const {
  if (const std::size_t wanted = options_.model.context.value_or(0); longest < wanted) {
    fail("--context is {}, but memory holds only {} tokens; see --memory, --resident and --cache-type",
         wanted, longest);
  }
}

Engine& Serving::start(std::size_t sequences, std::uint64_t request_bytes) {
  mention_unused_gpu(options_.model);
  const Source source = draft_source();
  runner_.emplace(open_->load(requirements(sequences, request_bytes)));
  EngineOptions options{.sequences = sequences, .disk = disk_options(options_, *open_, draft_)};
  // Every snapshot ends a forward pass, so a shorter interval would shrink the chunks.
  options.snapshot_interval = std::max(options.snapshot_interval, runner_->chunk());
  // With offloaded weights, each pass of a long prefill copies nearly all of them to the GPU.
  if (open_->model->weights.placement().movable_bytes != 0)
    options.message_gap = std::max(options.message_gap, runner_->chunk() / 2);
  options.drafts = {source, draft_ ? &draft_runner_.emplace(draft_->load_beside(*runner_)) : nullptr,
                    options_.draft_tokens, options_.speculate == "auto"};
  if (vision_) options.vision = vision_->for_engine();
  Engine& engine = engine_.emplace(*runner_, options);
  check_context(engine.longest_prompt());
  return engine;
}

}  // namespace sluice
