#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace sluice {

class Checkpoint;

// Sampling parameters, in the order in which they are applied. The defaults sample from the model's own
// distribution.
struct Sampling {
  // Divides the positive, and multiplies the negative, logits of tokens in the prompt or the reply.
  float repetition_penalty = 1;
  // Subtracted once from the logit of each token that occurs in the reply.
  float presence_penalty = 0;
  // Subtracted from a token's logit for each time that it occurs in the reply.
  float frequency_penalty = 0;
  // The penalties see only this many of the latest tokens.
  std::size_t penalty_window = SIZE_MAX;
  float temperature = 1;  // 0 is greedy decoding
  std::size_t top_k = 0;  // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;

  // The model's default sampling parameters, from generation_config.json or a GGUF's general.sampling keys,
  // or else those of its family.
  static Sampling defaults_of(const Checkpoint& checkpoint);

  bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }

  // Throws if a setting is outside its range.
  void check() const;
};

// Overrides of the default sampling parameters.
struct SamplingOptions {
  std::optional<float> temperature;
  std::optional<std::size_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<std::uint64_t> seed;
  std::optional<std::size_t> penalty_window = {};

  // Returns these options, with the unset ones taken from `others`.
  SamplingOptions completed_by(const SamplingOptions& others) const;
  // Returns `defaults` with these overrides. Without a seed it draws a random one. Throws if a setting is
  // outside its range.
  Sampling applied_to(Sampling defaults) const;
};

// The valid range of a floating-point sampling parameter, and its name in requests.
struct SamplingRange {
  const char* name;
  float Sampling::*setting;
  std::optional<float> SamplingOptions::*option;
  double least;
  double most;
};

inline constexpr std::array<SamplingRange, 6> kSamplingRanges = {{
    {"temperature", &Sampling::temperature, &SamplingOptions::temperature, 0, 100},
    {"top_p", &Sampling::top_p, &SamplingOptions::top_p, 0, 1},
    {"min_p", &Sampling::min_p, &SamplingOptions::min_p, 0, 1},
    {"repetition_penalty", &Sampling::repetition_penalty, &SamplingOptions::repetition_penalty, 0.01, 100},
    {"presence_penalty", &Sampling::presence_penalty, &SamplingOptions::presence_penalty, -100, 100},
    {"frequency_penalty", &Sampling::frequency_penalty, &SamplingOptions::frequency_penalty, -100, 100},
}};

}  // namespace sluice
