#include "loading/vision.h"

#include "base/gguf_names.h"
#include "base/system.h"
#include "engine/image_encoder.h"
#include "hub/gguf_choice.h"
#include "models/families.h"

namespace sluice {
namespace {

// The largest picture within the limit on pixels takes about this much.
constexpr std::uint64_t kMaxForDecoding = std::uint64_t{640} << 20;
// This is enough for a 4K screenshot.
constexpr std::uint64_t kMinForDecoding = std::uint64_t{56} << 20;

// Lists the files in `folder` and in the model's own folder, which may be one below it, relative to `folder`.
hub::PathSet files_around(const ModelPath& model, const Path& folder) {
  hub::PathSet paths;
  std::error_code unreadable;
  for (const Path& listed : {folder, absolute(model.path).parent_path()}) {
    for (const auto& entry : std::filesystem::directory_iterator(listed, unreadable))
      paths.insert(entry.path().lexically_relative(folder));
  }
  for (const auto& [path, file] : model.remote) {
    const Path relative = absolute(path).lexically_relative(folder);
    if (*relative.begin() != "..") paths.insert(relative);
  }
  return paths;
}

// Repositories keep a model in a folder that is named after its quantization, with the mmproj file above.
std::optional<Path> mmproj_beside(const ModelPath& model) {
  const Path file = absolute(model.path).lexically_normal();
  const Path own = file.parent_path();
  const bool is_in_subfolder = file.filename().string().find(own.filename().string()) != std::string::npos;
  for (const Path& folder : {own, is_in_subfolder ? own.parent_path() : own}) {
    const hub::PathSet paths = files_around(model, folder);
    if (std::ranges::none_of(paths, is_mmproj)) continue;
    const std::vector<std::string> found = hub::mmproj_files_for(file.lexically_relative(folder), paths);
    if (!found.empty()) return folder / found.front();
    if (folder == own)
      fail("{}: holds several models, and no mmproj file is named after this one; see --mmproj",
           folder.string());
  }
  return std::nullopt;
}

// Throws if the model would fit in memory without the tower, but not with it.
void check_room(const OpenModel& model, const Vision& vision) {
  if (model.backend->gpu() != nullptr || model.options.launch.ranks > 1) return;
  const TowerPass::Memory bytes = vision.memory();
  const MemoryAllocation without = model.plan().estimate(model.options.chunk);
  const MemoryAllocation with = model.plan({.image_bytes = bytes}).estimate(model.options.chunk);
  if (with.shortfall.empty() && with.weights.is_resident() == without.weights.is_resident()) return;
  fail("they need {} beside the weights; see --memory, --image-tokens and --vision",
       format_bytes(bytes.backend + bytes.host));
}

std::unique_ptr<Vision> open_vision(const ImageOptions& options, OpenModel& model,
                                    const Tokenizer& tokenizer) {
  const bool is_required = options.use == ImageOptions::Use::kOn || options.mmproj;
  const Family& family = family_of(model.checkpoint);
  const ModelPath& location = model.checkpoint.location();
  std::optional<Path> mmproj = options.mmproj;
  if (!mmproj && location.is_gguf && family.tower != TowerKind::kNone) mmproj = mmproj_beside(location);
  if (family.tower == TowerKind::kNone || (!mmproj && !has_own_tower(model.checkpoint))) {
    if (!is_required) return nullptr;
    if (family.tower == TowerKind::kNone)
      fail("{}: Sluice runs no vision tower for {}", model.located.name, family.title);
    fail("{}: has no vision tower; name an mmproj file with --mmproj, or fetch the hub's with `sluice pull`",
         model.located.name);
  }
  std::optional<Checkpoint> file;
  if (mmproj) file.emplace(ModelPath{*mmproj, true, location.remote});
  auto vision = std::make_unique<Vision>(std::move(file), model, options.tokens);
  if (find_image_markers(tokenizer) == nullptr)
    fail("{}: the tokenizer has no tokens that mark an image", model.located.name);
  if (!is_required) check_room(model, *vision);
  return vision;
}

}  // namespace

bool has_own_tower(const Checkpoint& checkpoint) {
  const auto is_towers = [](const auto& entry) {
    return entry.first.find(".patch_embed.") != std::string::npos;
  };
  return family_of(checkpoint).tower != TowerKind::kNone && !checkpoint.is_gguf() &&
         std::ranges::any_of(checkpoint.tensors(), is_towers);
}

std::unique_ptr<Vision> Vision::open(const ImageOptions& options, OpenModel& model,
                                     const Tokenizer& tokenizer) {
  if (options.use == ImageOptions::Use::kOff) {
    if (options.mmproj) fail("--mmproj contradicts --vision off");
    return nullptr;
  }
  try {
    return open_vision(options, model, tokenizer);
  } catch (const Error& error) {
    if (options.use == ImageOptions::Use::kOn || options.mmproj) throw;
    warn(fmt::format("images are left out: {}", error.what()));
    return nullptr;
  }
}

Vision::Vision(std::optional<Checkpoint> mmproj, OpenModel& model, std::size_t max_tokens)
    : model_(model),
      mmproj_(std::move(mmproj)),
      tower_(read_tower(mmproj_ ? *mmproj_ : model.checkpoint, family_of(model.checkpoint).tower,
                        model.model->hidden_size())),
      processor_(tower_.preprocessing,
                 {max_tokens, std::clamp(model.options.memory.value_or(available_memory_bytes()) / 32,
                                         kMinForDecoding, kMaxForDecoding)}) {
  model.backend->check_attention(tower_.attention);
}

TowerPass::Memory Vision::memory() const {
  const std::size_t tokens = processor_.limits().tokens;
  const TowerPass::Memory pass = TowerPass::memory(tower_, *model_.backend, tokens);
  return {pass.backend + tower_.loaded_bytes(*model_.backend),
          pass.host + processor_.memory_bytes() + ImageEncoder::cache_bytes(tower_, tokens)};
}

VisionOptions Vision::for_engine() {
  return {&tower_, &processor_, tower_.preprocessing.identity() + (mmproj_ ? mmproj_->fingerprint() : "")};
}

}  // namespace sluice
