#include "formats/rope_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"

namespace sluice {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::size_t kAxes = 3;  // of M-RoPE

struct Scaling {
  enum class Kind { kLinear, kYarn, kLlama3 };

  Kind kind = Kind::kLinear;
  std::size_t width = 0;  // of the part of a head that is rotated
  double theta = 0;
  double factor = 1;
  double trained_length = 0;
  // A pair that turns this often within the trained length keeps its frequency, or is slowed in full.
  double fast_turns = 0;
  double slow_turns = 0;
  bool whole_pairs = true;  // YaRN's ramp starts and ends at a pair
  float attention_factor = 1;

  bool operator==(const Scaling&) const = default;
};

// How much of the slowing applies to a pair, from 0 to 1.
double slowed_share(const Scaling& scaling, std::size_t pair, double width, double frequency) {
  if (scaling.kind == Scaling::Kind::kLinear) return 1;
  if (scaling.kind == Scaling::Kind::kLlama3) {
    const double turns = scaling.trained_length * frequency / kTurn;
    return 1 - std::clamp((turns - scaling.slow_turns) / (scaling.fast_turns - scaling.slow_turns), 0.0, 1.0);
  }
  const auto pair_that_turns = [&](double turns) {
    return width * std::log(scaling.trained_length / (kTurn * turns)) / (2 * std::log(scaling.theta));
  };
  double low = pair_that_turns(scaling.fast_turns);
  double high = pair_that_turns(scaling.slow_turns);
  low = std::max(scaling.whole_pairs ? std::floor(low) : low, 0.0);
  high = std::min(scaling.whole_pairs ? std::ceil(high) : high, width - 1);
  return std::clamp((static_cast<double>(pair) - low) / std::max(high - low, 1e-3), 0.0, 1.0);
}

double frequency(const Scaling& scaling, std::size_t pair) {
  const auto width = static_cast<double>(scaling.width);
  const double plain = std::pow(scaling.theta, -2.0 * static_cast<double>(pair) / width);
  const double share = slowed_share(scaling, pair, width, plain);
  return plain * (1 - share + share / scaling.factor);
}

float default_attention_factor(double factor) {
  return static_cast<float>(1 + 0.1 * std::log(std::max(factor, 1.0)));
}

// What config.json and GGUF call one of RoPE's settings. Either may be empty.
struct RopeKey {
  std::string hf;
  std::string gguf;
};

// Reads one description of the positions: a section of config.json, or a GGUF's keys under "rope.scaling.".
class ScalingReader {
 public:
  ScalingReader(const ModelConfig& model, Config section)
      : model_(model), config_(model.file()), section_(std::move(section)) {}

  Scaling read(std::size_t head_dim, RopeUse use) const {
    Scaling scaling{.width = width(head_dim, use.partial_rotary_factor), .theta = theta(use)};
    const char* kind_key = section_.has("rope_type") ? "rope_type" : "type";
    // Older GGUFs state a factor without its kind.
    const auto kind = section_.get<std::string>(kind_key, model_.is_gguf() ? "linear" : "default");
    if (kind == "linear") {
      scaling.factor = factor(1);
    } else if (kind == "yarn") {
      read_yarn(scaling);
    } else if (kind == "llama3") {
      read_llama3(scaling);
    } else if (kind != "default" && kind != "none") {
      section_.refuse(kind_key, fmt::format("is '{}'; supported are default, linear, yarn and llama3", kind));
    }
    scaling.attention_factor *= section_.positive(key_of({"", "attn_factor"}), 1);
    return scaling;
  }

 private:
  std::string key_of(const RopeKey& key) const { return model_.is_gguf() ? key.gguf : key.hf; }

  std::size_t width(std::size_t head_dim, float default_share) const {
    const RopeKey name{"partial_rotary_factor", "rope.dimension_count"};
    const float share = std::min(section_.positive(name.hf, config_.positive(name.hf, default_share)), 2.0F);
    const std::size_t dim =
        config_.size(name.gguf, static_cast<std::size_t>(static_cast<float>(head_dim) * share));
    if (default_share == 1 && dim != head_dim) config_.refuse(key_of(name), "must give the whole of a head");
    if (dim == 0 || dim % 2 != 0 || dim > head_dim)
      config_.refuse(key_of(name), "must give an even part of a head");
    return dim;
  }

  double theta(RopeUse use) const {
    const RopeKey name{"rope_theta", "rope.freq_base"};
    float value = section_.positive(name.hf, config_.positive(key_of(name), 10000));
    if (use.only_in_sliding_layers) value = config_.positive(key_of({"", "rope.freq_base_swa"}), value);
    if (value <= 1) config_.refuse(key_of(name), "must be more than 1");
    return value;
  }

  double factor(double fallback) const {
    const bool has_old_key = model_.is_gguf() && !section_.has("factor");
    const Config& holder = has_old_key ? config_ : section_;
    const char* key = has_old_key ? "rope.scale_linear" : "factor";
    if (model_.is_gguf() && holder.get<double>(key, 0) == 0) return 1;
    const float value = holder.positive(key, static_cast<float>(fallback));
    if (value < 1e-6F) holder.refuse(key, "must be at least 0.000001");
    return value;
  }

  double context_length() const {
    return static_cast<double>(config_.size(key_of({"max_position_embeddings", "context_length"}), 2048));
  }

  // As in transformers, a value outside the section wins.
  double trained_length() const {
    const RopeKey name{"original_max_position_embeddings", "original_context_length"};
    const std::size_t stated = config_.size(key_of({name.hf, ""}), section_.size(key_of(name), 0));
    return stated != 0 ? static_cast<double>(stated) : context_length();
  }

  void read_yarn(Scaling& scaling) const {
    scaling.kind = Scaling::Kind::kYarn;
    scaling.trained_length = trained_length();
    scaling.factor = factor(context_length() / scaling.trained_length);
    scaling.fast_turns = section_.positive(key_of({"beta_fast", "yarn_beta_fast"}), 32);
    scaling.slow_turns = section_.positive(key_of({"beta_slow", "yarn_beta_slow"}), 1);
    scaling.whole_pairs = section_.get<bool>(key_of({"truncate", "yarn_truncate"}), true);
    if (section_.has("mscale") && section_.has("mscale_all_dim"))
      section_.refuse("mscale", "is not supported");
    const std::string mix_key = key_of({"extrapolation_factor", "yarn_ext_factor"});
    // llama.cpp writes a negative number for the default.
    if (const auto mix = section_.get<double>(mix_key, 1); mix >= 0 && mix != 1)
      section_.refuse(mix_key, "must be 1");

    const float standard = default_attention_factor(scaling.factor);
    scaling.attention_factor = section_.positive(key_of({"attention_factor", "yarn_attn_factor"}), standard);
    // The converter also fills this key from vLLM's `attn_factor`, which configs set to the inverse of the
    // default factor. That is no factor itself, and both transformers and llama.cpp run such a model with the
    // default.
    if (model_.is_gguf() && std::abs(scaling.attention_factor * standard - 1) < 1e-4F)
      scaling.attention_factor = standard;
  }

  void read_llama3(Scaling& scaling) const {
    scaling.kind = Scaling::Kind::kLlama3;
    scaling.trained_length = trained_length();
    scaling.factor = factor(1);
    scaling.fast_turns = section_.positive("high_freq_factor", 4);
    scaling.slow_turns = section_.positive("low_freq_factor", 1);
    if (scaling.fast_turns <= scaling.slow_turns)
      section_.refuse("high_freq_factor", "must exceed low_freq_factor");
  }

  const ModelConfig& model_;
  const Config& config_;
  Config section_;
};

Scaling read_scaling(const ModelConfig& model, std::size_t head_dim, RopeUse use) {
  const Config& config = model.file();
  const auto read = [&](const Config& section) { return ScalingReader(model, section).read(head_dim, use); };
  if (model.is_gguf()) return read(config.prefixed("rope.scaling."));

  std::vector<Scaling> stated;
  for (const char* name : {"rope_scaling", "rope_parameters"}) {
    const Config section = config.has(name) ? config.section(name) : Config();
    for (const std::string& key : section.keys()) {
      if (section.has_section(key)) section.refuse(key, "is for one kind of layer, which is not supported");
    }
    if (!section.keys().empty()) stated.push_back(read(section));
  }
  if (stated.empty()) return read(Config());
  // transformers lets rope_scaling replace all of rope_parameters. That must not lose anything stated there.
  const Scaling& scaling = stated.front();
  if (stated.back() != scaling && stated.back() != Scaling{.width = scaling.width, .theta = scaling.theta}) {
    config.refuse("rope_scaling",
                  "would replace 'rope_parameters', which has other values; move its keys in there");
  }
  return scaling;
}

// GGUF has no keys for Llama 3's scaling, and holds its result instead.
void export_scaling(const ModelConfig& config, const Scaling& scaling, GgufContents& exported) {
  GgufKeys& keys = exported.keys;
  const std::size_t pairs = scaling.width / 2;
  keys["rope.freq_base"] = static_cast<float>(scaling.theta);
  keys["rope.dimension_count"] = static_cast<std::uint32_t>(scaling.width);
  if (scaling.kind == Scaling::Kind::kLlama3) {
    const auto compute = [=] {
      std::vector<float> divisors(pairs);
      for (std::size_t pair = 0; pair < pairs; ++pair) {
        divisors[pair] = static_cast<float>(
            frequency({.width = scaling.width, .theta = scaling.theta}, pair) / frequency(scaling, pair));
      }
      return divisors;
    };
    exported.tensors["rope_freqs.weight"] = {{pairs}, computed_floats(1, pairs, compute)};
  } else if (scaling.factor != 1 || scaling.attention_factor != 1) {
    const bool yarn = scaling.kind == Scaling::Kind::kYarn;
    keys["rope.scaling.type"] = std::string(yarn ? "yarn" : "linear");
    keys["rope.scaling.factor"] = static_cast<float>(scaling.factor);
    if (!yarn) return;
    config.check_exportable(
        scaling.whole_pairs && scaling.attention_factor == default_attention_factor(scaling.factor),
        "rope_scaling");
    keys["rope.scaling.original_context_length"] = static_cast<std::uint32_t>(scaling.trained_length);
    keys["rope.scaling.yarn_beta_fast"] = static_cast<float>(scaling.fast_turns);
    keys["rope.scaling.yarn_beta_slow"] = static_cast<float>(scaling.slow_turns);
  }
}

// The number of pairs for each of time, rows and columns.
std::vector<std::int64_t> read_mrope_sections(const ModelConfig& model) {
  const Config& config = model.file();
  std::vector<std::pair<Config, const char*>> places;
  if (model.is_gguf()) {
    for (const char* key : {"rope.dimension_sections", "rope.mrope_section", "mrope_sections"})
      places.emplace_back(config, key);
  }
  for (const char* name : {"rope_scaling", "rope_parameters"}) {
    if (config.has_section(name)) places.emplace_back(config.section(name), "mrope_section");
  }
  for (const auto& [holder, key] : places) {
    std::optional<std::vector<std::int64_t>> sections = holder.find<std::vector<std::int64_t>>(key);
    if (!sections) continue;
    if (sections->size() < kAxes || std::ranges::min(*sections) < 0 ||
        std::ranges::max(*sections) > INT16_MAX)
      holder.refuse(key, "must have three numbers of pairs");
    return *std::move(sections);
  }
  return {11, 11, 10};
}

// The pairs take the coordinates in turn. Time takes all that are left once the others have their numbers.
std::vector<float> by_coordinate(std::span<const float> frequencies, std::span<const std::int64_t> sections) {
  std::vector<float> rows(kAxes * frequencies.size());
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const std::size_t axis = std::cmp_less(pair / kAxes, sections[pair % kAxes]) ? pair % kAxes : 0;
    rows[axis * frequencies.size() + pair] = frequencies[pair];
  }
  return rows;
}

}  // namespace

RopeConfig read_rope(const ModelSource& source, std::size_t head_dim, RopeUse use) {
  const Scaling scaling = read_scaling(source.config(), head_dim, use);
  const std::size_t pairs = scaling.width / 2;
  if (source.exported() != nullptr) export_scaling(source.config(), scaling, *source.exported());
  std::optional<StoredMatrix> divisors;
  if (Checkpoint& files = source.decoder().checkpoint(); files.is_gguf() && files.has_module("rope_freqs"))
    divisors = files.matrix("rope_freqs", {pairs});
  const std::vector<std::int64_t> sections =
      use.is_mrope ? read_mrope_sections(source.config()) : std::vector<std::int64_t>();
  if (source.exported() != nullptr && use.is_mrope) {
    std::vector<std::int32_t> exported(sections.begin(), sections.begin() + kAxes);
    exported.push_back(0);
    source.exported()->keys["rope.dimension_sections"] = exported;
  }
  const auto compute = [scaling, divisors, pairs, sections] {
    std::vector<float> frequencies = divisors ? divisors->read_floats() : std::vector<float>(pairs, 1);
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      if (!(frequencies[pair] >= 1e-6F))
        fail("the tensor 'rope_freqs.weight' holds {}, which is no divisor", frequencies[pair]);
      frequencies[pair] = static_cast<float>(frequency(scaling, pair) / frequencies[pair]);
    }
    return sections.empty() ? frequencies : by_coordinate(frequencies, sections);
  };
  return {computed_floats(use.is_mrope ? kAxes : 1, pairs, compute), scaling.attention_factor,
          source.config().flag("rope_interleave", false)};
}

}  // namespace sluice
