#include "models/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace sluice {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Scaling {
  enum class Kind { kLinear, kYarn, kLlama3 };

  Kind kind = Kind::kLinear;
  double theta = 0;
  double factor = 1;
  double trained_length = 0;
  // A pair that turns this often within the trained length keeps its frequency, or is slowed in full.
  double fast_turns = 0;
  double slow_turns = 0;
  bool whole_pairs = true;  // YaRN's ramp starts and ends at a pair
  float gain = 1;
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

double frequency(const Scaling& scaling, std::size_t pair, std::size_t width) {
  const double plain = std::pow(scaling.theta, -2.0 * static_cast<double>(pair) / static_cast<double>(width));
  const double share = slowed_share(scaling, pair, static_cast<double>(width), plain);
  return plain * (1 - share + share / scaling.factor);
}

float usual_yarn_gain(double factor) { return static_cast<float>(1 + 0.1 * std::log(std::max(factor, 1.0))); }

Scaling read_scaling(const Settings& model) {
  const Config& config = model.config();
  const bool gguf = model.is_gguf();
  const char* section = config.has("rope_parameters") ? "rope_parameters" : "rope_scaling";
  const Config settings = gguf                  ? config.prefixed("rope.scaling.")
                          : config.has(section) ? config.section(section)
                                                : Config();

  Scaling scaling;
  scaling.theta =
      settings.positive("rope_theta", config.positive(model.key({"rope_theta", "rope.freq_base"}), 10000));
  if (scaling.theta <= 1) model.refuse({"rope_theta", "rope.freq_base"}, "must be more than 1");
  const char* kind_key = settings.has("rope_type") ? "rope_type" : "type";
  const auto kind = settings.get<std::string>(kind_key, "default");
  if (kind == "default" || kind == "none") return scaling;

  scaling.factor = settings.positive("factor", 1);
  if (scaling.factor < 1e-6) settings.refuse("factor", "must be at least 0.000001");
  if (kind == "linear") return scaling;
  scaling.trained_length = static_cast<double>(
      settings.size(model.key({"original_max_position_embeddings", "original_context_length"}),
                    config.size(model.key({"max_position_embeddings", "context_length"}), 2048)));
  if (kind == "yarn") {
    scaling.kind = Scaling::Kind::kYarn;
    scaling.fast_turns = settings.positive(model.key({"beta_fast", "yarn_beta_fast"}), 32);
    scaling.slow_turns = settings.positive(model.key({"beta_slow", "yarn_beta_slow"}), 1);
    scaling.whole_pairs = settings.get<bool>("truncate", true);
    if (settings.has("mscale") && settings.has("mscale_all_dim"))
      settings.refuse("mscale", "is not supported");
    scaling.gain = settings.positive("attention_factor", usual_yarn_gain(scaling.factor));
  } else if (kind == "llama3") {
    scaling.kind = Scaling::Kind::kLlama3;
    scaling.fast_turns = settings.positive("high_freq_factor", 4);
    scaling.slow_turns = settings.positive("low_freq_factor", 1);
    if (scaling.fast_turns <= scaling.slow_turns)
      settings.refuse("high_freq_factor", "must exceed low_freq_factor");
  } else {
    settings.refuse(kind_key, fmt::format("is '{}'; supported are default, linear, yarn and llama3", kind));
  }
  return scaling;
}

// GGUF has no keys for Llama 3's scaling, and holds its result instead.
void export_scaling(const Settings& settings, const Scope& root, const Scaling& scaling, std::size_t width) {
  settings.record("rope.freq_base", static_cast<float>(scaling.theta));
  settings.record_size("rope.dimension_count", width);
  if (scaling.kind == Scaling::Kind::kLlama3) {
    root.declare_floats("rope_freqs.weight", {width / 2}, {}, [=] {
      std::vector<float> divisors(width / 2);
      for (std::size_t pair = 0; pair < divisors.size(); ++pair) {
        divisors[pair] = static_cast<float>(frequency({.theta = scaling.theta}, pair, width) /
                                            frequency(scaling, pair, width));
      }
      return divisors;
    });
  } else if (scaling.factor != 1) {
    const bool yarn = scaling.kind == Scaling::Kind::kYarn;
    settings.record("rope.scaling.type", std::string(yarn ? "yarn" : "linear"));
    settings.record("rope.scaling.factor", static_cast<float>(scaling.factor));
    if (!yarn) return;
    settings.check_exportable(scaling.whole_pairs && scaling.gain == usual_yarn_gain(scaling.factor),
                              "rope_scaling");
    settings.record_size("rope.scaling.original_context_length",
                         static_cast<std::size_t>(scaling.trained_length));
    settings.record("rope.scaling.yarn_beta_fast", static_cast<float>(scaling.fast_turns));
    settings.record("rope.scaling.yarn_beta_slow", static_cast<float>(scaling.slow_turns));
  }
}

}  // namespace

GroupedAttention::Rope read_rope(const Settings& settings, const Scope& root, std::size_t width) {
  const Scaling scaling = read_scaling(settings);
  export_scaling(settings, root, scaling, width);
  std::optional<StoredMatrix> divisors;
  if (const Name name{"", "rope_freqs"}; root.is_gguf() && root.has_module(name))
    divisors = root.stored(name, {width / 2});
  const auto compute = [scaling, divisors, width] {
    std::vector<float> frequencies = divisors ? divisors->read_floats() : std::vector<float>(width / 2, 1);
    for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
      if (!(frequencies[pair] >= 1e-6F))
        fail("the tensor 'rope_freqs.weight' holds {}, which is no divisor", frequencies[pair]);
      frequencies[pair] = static_cast<float>(frequency(scaling, pair, width) / frequencies[pair]);
    }
    return frequencies;
  };
  return {.frequencies = root.store().add_floats(computed_floats(1, width / 2, compute)),
          .gain = scaling.gain};
}

}  // namespace sluice
