#include "formats/processor_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace sluice {
namespace {

// As in transformers, the file that covers all processors wins.
Config processor_config(const Checkpoint& checkpoint) {
  if (checkpoint.is_gguf()) return checkpoint.config().prefixed("clip.vision.");
  const Path& folder = checkpoint.location().path;
  const Config all = Config::read_if_present(folder / "processor_config.json");
  return all.has_section("image_processor") ? all.section("image_processor")
                                            : Config::read_if_present(folder / "preprocessor_config.json");
}

Config section_or_empty(const Config& config, std::string_view key) {
  return config.has(key) ? config.section(key) : Config();
}

void read_normalization(const Config& config, Preprocessing& settings) {
  for (const auto& [key, channels] :
       {std::pair{"image_mean", &settings.mean}, {"image_std", &settings.deviation}}) {
    const auto given = config.get<std::vector<float>>(key, {channels->begin(), channels->end()});
    if (given.size() != channels->size()) config.refuse(key, "must have three numbers");
    std::ranges::copy(given, channels->begin());
  }
  if (!(std::ranges::min(settings.deviation) > 0)) config.refuse("image_std", "must be above 0");
}

void require_size(const Config& config, std::string_view key, std::size_t size) {
  if (config.size(key, size) != size)
    config.refuse(key, fmt::format("must be {}, as the tower has it", size));
}

void read_pixel_limits(const Config& config, Preprocessing& settings) {
  settings.min_pixels = config.size("image_min_pixels", settings.min_pixels);
  settings.max_pixels = config.size("image_max_pixels", settings.max_pixels);
}

Background read_background(const Config& processor, Background background) {
  const char* stage = "transparent_bg_fill_stage";
  if (processor.has(stage)) background.follows_resizing = processor.get<std::string>(stage) == "after_resize";
  if (!processor.has("transparent_bg_config")) return background;
  const Config config = processor.section("transparent_bg_config");
  const auto pattern = config.get<std::string>("pattern", "black");
  const auto shade = [&](const char* key, std::int64_t fallback) {
    const auto value = config.get<std::int64_t>(key, fallback);
    if (value < 0 || value > UINT8_MAX) config.refuse(key, "must be from 0 to 255");
    return static_cast<std::uint8_t>(value);
  };
  if (pattern == "chessboard") {
    background = {shade("chessboard_white_value", 255), shade("chessboard_gray_value", 200),
                  config.size("chessboard_square_size", 16), background.follows_resizing};
    if (!config.get<bool>("chessboard_square_on_top_left", true))
      std::swap(background.top_left, background.other);
  } else if (pattern == "white" || pattern == "gray" || pattern == "black") {
    background.top_left = background.other = pattern == "white" ? 255 : pattern == "gray" ? 128 : 0;
  } else {
    config.refuse("pattern", "must be chessboard, white, gray or black");
  }
  return background;
}

}  // namespace

Preprocessing read_qwen_processor(const Checkpoint& checkpoint, std::size_t patch, std::size_t merge) {
  constexpr std::size_t kBicubic = 3;
  const Config config = processor_config(checkpoint);
  const Config size = section_or_empty(config, "size");
  Preprocessing settings{.patch = patch,
                         .merge = merge,
                         .min_pixels = config.size("min_pixels", size.size("shortest_edge", 256 * 256)),
                         .max_pixels = config.size("max_pixels", size.size("longest_edge", 4096 * 4096))};
  read_pixel_limits(config, settings);
  read_normalization(config, settings);
  require_size(config, "patch_size", patch);
  require_size(config, "merge_size", merge);
  if (config.size("resample", kBicubic) != kBicubic) config.refuse("resample", "must be 3, which is bicubic");
  for (const char* step : {"do_resize", "do_rescale", "do_normalize"}) {
    if (!config.get<bool>(step, true)) config.refuse(step, "must be true");
  }
  if (std::abs(config.get<double>("rescale_factor", 1.0 / 255) * 255 - 1) > 1e-6)
    config.refuse("rescale_factor", "must be 1/255");
  return settings;
}

Preprocessing read_kimi_processor(const Checkpoint& checkpoint, std::size_t patch, std::size_t merge) {
  const Config file = processor_config(checkpoint);
  const Config config = file.has("media_proc_cfg") ? file.section("media_proc_cfg") : file;
  Preprocessing settings{.fit = Preprocessing::Fit::kPad,
                         .patch = patch,
                         .merge = merge,
                         .max_pixels = config.size("in_patch_limit", 65536) * patch * patch,
                         .max_side = config.size("patch_limit_on_one_side", 512) * patch,
                         .background = read_background(config, {255, 180, 8, true})};
  read_pixel_limits(config, settings);
  read_normalization(config, settings);
  require_size(config, "patch_size", patch);
  require_size(config, "merge_kernel_size", merge);
  if (config.has("fixed_output_tokens")) config.refuse("fixed_output_tokens", "is not supported");
  return settings;
}

}  // namespace sluice
