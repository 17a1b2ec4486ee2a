#include "engine/sampling.h"

#include <random>

#include "base/error.h"
#include "models/families.h"

namespace sluice {

Sampling Sampling::defaults_of(const Checkpoint& checkpoint) {
  const bool gguf = checkpoint.is_gguf();
  const Config config = gguf ? checkpoint.config().prefixed("general.sampling.")
                             : Config::read_if_present(checkpoint.location().path / "generation_config.json");
  Sampling sampling;
  const auto read = [&](const char* key, float& setting) {
    setting = static_cast<float>(config.get<double>(key, setting));
  };
  read(gguf ? "penalty_repeat" : "repetition_penalty", sampling.repetition_penalty);
  read("presence_penalty", sampling.presence_penalty);
  read("frequency_penalty", sampling.frequency_penalty);
  read(gguf ? "temp" : "temperature", sampling.temperature);
  read("top_p", sampling.top_p);
  read("min_p", sampling.min_p);
  // Some configs write -1 to disable top-k.
  sampling.top_k = std::max<std::int64_t>(config.get<std::int64_t>("top_k", 0), 0);
  if (!config.get<bool>("do_sample", true)) {
    sampling.temperature = 0;
  } else if (!config.has(gguf ? "temp" : "temperature") && !config.has("top_p") && !config.has("top_k")) {
    const FamilySampling family_defaults = family_of(checkpoint).sampling;
    sampling.temperature = family_defaults.temperature;
    sampling.top_p = family_defaults.top_p;
    sampling.top_k = family_defaults.top_k;
    if (!config.has("min_p")) sampling.min_p = family_defaults.min_p;
  }
  try {
    sampling.check();
  } catch (const Error& error) {
    fail("{}: {}", config.source(), error.what());
  }
  return sampling;
}

void Sampling::check() const {
  for (const auto& [name, setting, option, least, most] : kSamplingRanges) {
    if (!(this->*setting >= static_cast<float>(least) && this->*setting <= most))
      fail("{} must be between {} and {}, but is {}", name, least, most, this->*setting);
  }
}

SamplingOptions SamplingOptions::completed_by(const SamplingOptions& others) const {
  SamplingOptions all = *this;
  for (const SamplingRange& each : kSamplingRanges) {
    if (!(all.*each.option)) all.*each.option = others.*each.option;
  }
  if (!all.top_k) all.top_k = others.top_k;
  if (!all.penalty_window) all.penalty_window = others.penalty_window;
  if (!all.seed) all.seed = others.seed;
  return all;
}

Sampling SamplingOptions::applied_to(Sampling defaults) const {
  defaults.penalty_window = penalty_window.value_or(defaults.penalty_window);
  // Setting top_k, top_p or min_p overrides a greedy default, unless the value keeps every token: many
  // clients always send one.
  const bool filters = top_k.value_or(0) != 0 || top_p.value_or(1) != 1 || min_p.value_or(0) != 0;
  if (defaults.temperature == 0 && filters) defaults.temperature = 1;
  for (const SamplingRange& each : kSamplingRanges)
    defaults.*each.setting = (this->*each.option).value_or(defaults.*each.setting);
  defaults.top_k = top_k.value_or(defaults.top_k);
  defaults.seed = seed ? *seed : std::random_device()();
  defaults.check();
  return defaults;
}

}  // namespace sluice
