#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "checkpoint/checkpoint.h"

namespace sluice {

// Applied in this order. The defaults change nothing: they sample from the model's own distribution.
struct Sampling {
  // Divides the positive, and multiplies the negative, logits of tokens in the prompt or the reply.
  float repetition_penalty = 1;
  // Subtracted from the logits of tokens in the reply: once, and for each time they occur.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float temperature = 1;  // 0 takes the likeliest token
  std::size_t top_k = 0;  // 0 keeps all
  float top_p = 1;
  float min_p = 0;
  std::uint64_t seed = 0;

  // What the publisher advises, in generation_config.json or a GGUF's general.sampling keys.
  static Sampling advised_by(const Checkpoint& checkpoint);

  // Throws if a setting is outside its range.
  void check() const;
};

// Each replaces one of the advised settings.
struct SamplingOptions {
  std::optional<float> temperature;
  std::optional<std::size_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<std::uint64_t> seed;

  // Without a seed it draws one. Throws if a setting is outside its range.
  Sampling applied_to(Sampling advised) const;
};

// Changes the logits after the penalties. Minus infinity rules a token out; one at least must stay.
using Steering = std::function<void(std::span<float> logits)>;

// The lowest id among the highest of finite logits.
Token likeliest(std::span<const float> logits);

// Chooses the tokens of one reply. A choice depends on the logits, the tokens so far and the seed
// alone, so it is the same however those logits were computed. Ties go to the lower id.
class Sampler {
 public:
  Sampler(const Sampling& settings, std::span<const Token> prompt);

  // The most memory that one takes for each token of the vocabulary.
  static constexpr std::size_t kBytesPerToken = 28;

  // Chooses the next token from finite logits, and counts it as part of the reply.
  Token next(std::span<const float> logits, const Steering& steer = {});

 private:
  struct Candidate {
    float score;
    Token token;
  };

  void remember(Token token, std::uint32_t count);
  void penalise();
  Token draw();
  void keep_best(std::size_t count);
  void keep_nucleus();

  Sampling settings_;
  std::size_t position_;
  std::vector<Token> prompt_;  // until the vocabulary's size is known
  // All are sized at the first token, so that the later ones allocate nothing.
  std::vector<Token> seen_;
  std::vector<std::uint32_t> counts_;  // by token: 0 if not seen, else 1 + its count in the reply
  std::vector<float> scores_;          // logits, and later weights; by token, or as `candidates_`
  std::vector<Candidate> candidates_;
  std::vector<Candidate> border_;
};

}  // namespace sluice
