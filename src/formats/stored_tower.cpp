#include "formats/stored_tower.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "formats/processor_config.h"

namespace sluice {
namespace {

constexpr std::size_t kChannels = 3;
constexpr std::size_t kMaxPatch = 64;
constexpr std::size_t kMaxMerge = 4;
constexpr std::size_t kMaxWidth = 65536;
constexpr std::size_t kWidthUnit = 8;

// What a folder calls a tower's keys, and what an mmproj file calls them after "clip.vision.".
struct TowerKeys {
  const char* layers;
  const char* hidden;
  const char* intermediate;
  const char* heads;
};
constexpr TowerKeys kMmprojKeys = {"block_count", "embedding_length", "feed_forward_length",
                                   "attention.head_count"};

// The names of a tower's modules.
struct TowerNames {
  std::string blocks;
  std::array<const char*, 6> in_block;  // in the order of StoredTower::Block
  std::string patch_embed;
  std::string position_table;
  std::string final_norm;
  std::string projector_fc1;
  std::string projector_fc2;
};

TowerNames mmproj_names(const char* projector_fc1) {
  return {"v.blk.",       {"ln1", "attn_qkv", "attn_out", "ln2", "ffn_up", "ffn_down"},
          "v.patch_embd", "v.position_embd",
          "v.post_ln",    projector_fc1,
          "mm.2"};
}

struct TowerShape {
  std::size_t layers = 0;
  std::size_t hidden = 0;
  std::size_t intermediate = 0;
  std::size_t heads = 0;
  std::size_t patch = 0;
  std::size_t head_dim = 0;
  std::size_t frames = 1;  // how often the patch embedding takes a still picture
};

// The coordinate of a position with which a pair turns, and the index of its frequency.
struct PairUse {
  enum Axis { kRow = 1, kColumn = 2 };
  Axis axis;
  std::size_t frequency;
};

// Each of the two axes has half of a head's pairs.
StoredMatrix axial_frequencies(std::size_t head_dim, float theta,
                               const std::function<PairUse(std::size_t pair)>& use_of) {
  const std::size_t pairs = head_dim / 2;
  std::vector<float> rows(3 * pairs);
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const PairUse use = use_of(pair);
    rows[use.axis * pairs + pair] = static_cast<float>(
        std::pow(theta, -2.0 * static_cast<double>(use.frequency) / static_cast<double>(pairs)));
  }
  return computed_floats(3, pairs, [rows] { return rows; });
}

class TowerReader {
 public:
  TowerReader(Checkpoint& checkpoint, std::size_t decoder_width)
      : files_(checkpoint),
        is_mmproj_(checkpoint.is_gguf()),
        config_(is_mmproj_ ? checkpoint.config().prefixed("clip.vision.")
                           : checkpoint.config().section("vision_config")),
        decoder_width_(decoder_width) {
    if (const std::size_t width = config_.size("projection_dim", decoder_width); width != decoder_width)
      config_.refuse("projection_dim", fmt::format("is {}, so it is not for this model, whose width is {}",
                                                   width, decoder_width));
  }

  StoredTower read_qwen() {
    require_projector("qwen3vl_merger");
    has_biases_ = true;
    read_shape({"depth", "hidden_size", "intermediate_size", "num_heads"}, {27, 1152, 4304, 16, 16});
    set_head_dim(shape_.hidden / shape_.heads);
    require_text("hidden_act", "gelu_pytorch_tanh");
    const auto deepstack = config_.get<std::vector<std::int64_t>>("deepstack_visual_indexes", {});
    if (!deepstack.empty()) config_.refuse("deepstack_visual_indexes", "is not supported");
    if (!is_mmproj_) shape_.frames = bounded("temporal_patch_size", 2, kMaxMerge);
    const TowerNames names = is_mmproj_ ? mmproj_names("mm.0") : qwen_names();
    const std::size_t points = files_.shape_of(names.position_table + ".weight").front();
    const auto side = static_cast<std::size_t>(std::sqrt(static_cast<double>(points)));
    const Config rope =
        config_.has_section("rope_parameters") ? config_.section("rope_parameters") : Config();
    const std::size_t half = shape_.head_dim / 4;

    StoredTower tower = read_modules(
        names, read_qwen_processor(files_, shape_.patch, bounded("spatial_merge_size", 2, kMaxMerge)));
    // llama.cpp's converter states the decoder's epsilon, but the tower always has this one.
    tower.epsilon = 1e-6F;
    tower.rope.inv_freq =
        axial_frequencies(shape_.head_dim, rope.positive("rope_theta", 10000), [&](std::size_t pair) {
          return PairUse{pair < half ? PairUse::kRow : PairUse::kColumn, pair % half};
        });
    tower.position_table = files_.matrix(names.position_table, {side * side, shape_.hidden});
    tower.position_grid = {side, side};
    tower.aligns_corners = true;
    return tower;
  }

  StoredTower read_kimi() {
    require_projector("kimik31");
    read_shape({"vt_num_hidden_layers", "vt_hidden_size", "vt_intermediate_size", "vt_num_attention_heads"},
               {27, 1024, 4096, 12, 14});
    set_head_dim(is_mmproj_ ? config_.size("attention.head_dim")
                            : config_.size("qkv_hidden_size", 1536) / shape_.heads);
    for (const auto& [key, value] : {std::pair{"norm_type", "rmsnorm"},
                                     {"mlp_type", "mlp2"},
                                     {"activation_func", "gelu_pytorch_tanh"},
                                     {"pos_emb_type", "divided_fixed"},
                                     {"pos_emb_interpolation_mode", "bilinear"},
                                     {"merge_type", "sd2_tpool"},
                                     {"mm_projector_type", "patchmergerv2"},
                                     {"projector_hidden_act", "gelu"}})
      require_text(key, value);
    const TowerNames names = is_mmproj_ ? mmproj_names("mm.1") : kimi_names();
    const Config table = is_mmproj_ ? files_.config().prefixed("vision.") : config_.prefixed("init_");
    const Size grid{table.size("pos_emb_width", 64), table.size("pos_emb_height", 64)};
    const std::size_t half = shape_.head_dim / 4;

    StoredTower tower = read_modules(names, read_kimi_processor(files_, shape_.patch, kimi_merge()));
    tower.epsilon = config_.positive("attention.layer_norm_epsilon", 0x1p-23F);
    // The converter moves the columns' pairs before the rows'.
    tower.rope.inv_freq = axial_frequencies(shape_.head_dim, 10000, [&](std::size_t pair) {
      if (is_mmproj_) return PairUse{pair < half ? PairUse::kColumn : PairUse::kRow, pair % half};
      return PairUse{pair % 2 == 0 ? PairUse::kColumn : PairUse::kRow, pair / 2};
    });
    tower.rope.is_interleaved = true;
    tower.position_table = files_.matrix(names.position_table, {grid.height, grid.width, shape_.hidden});
    tower.position_grid = grid;
    tower.post_norm = norm(is_mmproj_ ? "mm.post_norm" : "mm_projector.post_norm", decoder_width_);
    tower.post_norm_epsilon = config_.positive("projector_ln_eps", 1e-5F);
    return tower;
  }

 private:
  TowerNames qwen_names() const {
    std::string prefix = "model.visual.";
    for (const char* other : {"vision_tower.", "visual.", "model.language_model.visual."}) {
      if (files_.has_module(std::string(other) + "pos_embed")) prefix = other;
    }
    return {prefix + "blocks.",
            {"norm1", "attn.qkv", "attn.proj", "norm2", "mlp.linear_fc1", "mlp.linear_fc2"},
            prefix + "patch_embed.proj",
            prefix + "pos_embed",
            prefix + "merger.norm",
            prefix + "merger.linear_fc1",
            prefix + "merger.linear_fc2"};
  }

  static TowerNames kimi_names() {
    return {"vision_tower.encoder.blocks.",
            {"norm0", "wqkv", "wo", "norm1", "mlp.fc0", "mlp.fc1"},
            "vision_tower.patch_embed.proj",
            "vision_tower.patch_embed.pos_emb",
            "vision_tower.encoder.final_layernorm",
            "mm_projector.proj.0",
            "mm_projector.proj.2"};
  }

  std::size_t kimi_merge() const {
    if (is_mmproj_) return bounded("projector.scale_factor", 2, kMaxMerge);
    const auto sides = config_.get<std::vector<std::int64_t>>("merge_kernel_size", {2, 2});
    if (sides.size() != 2 || sides[0] != sides[1] || sides[0] < 1 || std::cmp_greater(sides[0], kMaxMerge))
      config_.refuse("merge_kernel_size",
                     fmt::format("must be a square of up to {} patches on a side", kMaxMerge));
    return sides[0];
  }

  void require_projector(std::string_view type) const {
    if (!is_mmproj_) return;
    const Config& all = files_.config();
    const char* key =
        all.has("clip.vision.projector_type") ? "clip.vision.projector_type" : "clip.projector_type";
    if (const auto stated = all.get<std::string>(key); stated != type)
      all.refuse(key, fmt::format("is '{}', but this model needs '{}'", stated, type));
  }

  void require_text(std::string_view key, const std::string& value) const {
    if (config_.get<std::string>(key, value) != value)
      config_.refuse(key, fmt::format("must be '{}'", value));
  }

  std::size_t bounded(std::string_view key, std::size_t fallback, std::size_t most) const {
    const std::size_t size = config_.size(key, fallback);
    if (size > most) config_.refuse(key, fmt::format("must be at most {}", most));
    return size;
  }

  void read_shape(const TowerKeys& folder_keys, const TowerShape& defaults) {
    const TowerKeys& keys = is_mmproj_ ? kMmprojKeys : folder_keys;
    shape_ = {config_.size(keys.layers, defaults.layers), bounded(keys.hidden, defaults.hidden, kMaxWidth),
              bounded(keys.intermediate, defaults.intermediate, kMaxWidth),
              bounded(keys.heads, defaults.heads, kMaxWidth),
              bounded("patch_size", defaults.patch, kMaxPatch)};
    if (shape_.hidden % kWidthUnit != 0)
      config_.refuse(keys.hidden, fmt::format("must be a multiple of {}", kWidthUnit));
  }

  void set_head_dim(std::size_t size) {
    if (size == 0 || size % kWidthUnit != 0 || size > kMaxWidth)
      fail("{}: the vision tower's heads are {} wide, which is no multiple of {}", config_.source(), size,
           kWidthUnit);
    shape_.head_dim = size;
  }

  std::optional<StoredMatrix> bias(const std::string& module, std::size_t size) {
    return has_biases_ ? std::optional(files_.tensor(module + ".bias", {size})) : std::nullopt;
  }
  StoredTower::Module norm(const std::string& name, std::size_t size) {
    return {files_.tensor(name + ".weight", {size}), bias(name, size)};
  }
  StoredTower::Module linear(const std::string& name, std::size_t rows, std::size_t cols) {
    return {files_.matrix(name, {rows, cols}), bias(name, rows)};
  }

  // A still picture is the same in every frame, so the frames' kernels are added. An mmproj file has a tensor
  // for each frame, and MLX has the channels last.
  StoredMatrix patch_kernel(const std::string& module) {
    const TowerShape shape = shape_;
    const std::string name = module + ".weight";
    const bool has_channels_last = files_.shape_of(name).back() == kChannels && shape.patch != kChannels;
    const Shape axes = has_channels_last
                           ? Shape{shape.hidden, shape.frames, shape.patch, shape.patch, kChannels}
                           : Shape{shape.hidden, kChannels, shape.frames, shape.patch, shape.patch};
    std::vector<StoredMatrix> parts = {files_.tensor(name, axes)};
    if (files_.has(name + ".1")) parts.push_back(files_.tensor(name + ".1", axes));
    const std::size_t area = shape.patch * shape.patch;
    const std::size_t cols = kChannels * area;
    const auto compute = [=](std::size_t first, std::size_t count, std::span<std::uint8_t> out) {
      std::vector<float> sums(count * cols);
      for (const StoredMatrix& part : parts) {
        const std::size_t per_row = part.rows / shape.hidden;
        const std::vector<float> values = part.slice(first * per_row, count * per_row).read_floats();
        for (std::size_t i = 0; i < values.size(); ++i) {
          const std::size_t channel = (has_channels_last ? i : i / area / shape.frames) % kChannels;
          const std::size_t pixel = (has_channels_last ? i / kChannels : i) % area;
          sums[i / (shape.frames * cols) * cols + channel * area + pixel] += values[i];
        }
      }
      std::memcpy(out.data(), sums.data(), out.size());
    };
    return {shape.hidden, cols, plain_encoding(Scalar::kF32),
            computed_rows(shape.hidden, cols * sizeof(float), compute)};
  }

  StoredTower read_modules(const TowerNames& names, const Preprocessing& preprocessing) {
    const std::size_t hidden = shape_.hidden;
    const std::size_t attended = shape_.heads * shape_.head_dim;
    const std::size_t merged = preprocessing.merge * preprocessing.merge * hidden;
    StoredTower tower;
    tower.preprocessing = preprocessing;
    tower.heads = shape_.heads;
    tower.patch_embed = {patch_kernel(names.patch_embed), bias(names.patch_embed, hidden)};
    for (std::size_t index = 0; index < shape_.layers; ++index) {
      const auto name = [&](std::size_t module) {
        return fmt::format("{}{}.{}", names.blocks, index, names.in_block.at(module));
      };
      tower.blocks.push_back({norm(name(0), hidden), linear(name(1), 3 * attended, hidden),
                              linear(name(2), hidden, attended), norm(name(3), hidden),
                              linear(name(4), shape_.intermediate, hidden),
                              linear(name(5), hidden, shape_.intermediate)});
    }
    tower.final_norm = norm(names.final_norm, hidden);
    tower.projector_fc1 = linear(names.projector_fc1, merged, merged);
    tower.projector_fc2 = linear(names.projector_fc2, decoder_width_, merged);
    return tower;
  }

  Checkpoint& files_;
  bool is_mmproj_;
  Config config_;
  std::size_t decoder_width_;
  bool has_biases_ = false;
  TowerShape shape_;
};

}  // namespace

StoredTower read_tower(Checkpoint& checkpoint, TowerKind kind, std::size_t decoder_width) {
  TowerReader reader(checkpoint, decoder_width);
  StoredTower tower = kind == TowerKind::kQwen ? reader.read_qwen() : reader.read_kimi();
  // In a folder, reading the decoder has marked the tower's tensors.
  checkpoint.check_all_used(Checkpoint::Role::kVision);
  return tower;
}

}  // namespace sluice
