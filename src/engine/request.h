#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "engine/sampler.h"
#include "image/image.h"
#include "state/sequence.h"

namespace sluice {

// The tier of the prefix cache that a prompt was resumed from.
enum class Tier { kNone, kMemory, kDisk };

// What the prefix cache saved a request.
struct Reuse {
  std::size_t tokens = 0;  // the prompt tokens that were not computed again
  Tier tier = Tier::kNone;
  // The length of the prefix that the prompt shares with the closest one that the engine knows. Clients get
  // it only rounded to a page, since with it they could read another's prompt token by token.
  std::size_t matched = 0;
};

struct Reply {
  enum class End { kStopToken, kMaxTokens, kContextFull, kMemoryFull, kCancelled, kFailed };

  std::vector<Token> tokens;
  End end = End::kCancelled;
  std::string error;               // if it failed
  bool is_system_failure = false;  // the machine or the model's files failed, and the error may name them
  Reuse reuse;
  std::size_t accepted_drafts = 0;
  std::size_t rejected_drafts = 0;
  double queue_seconds = 0;
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

// State that a caller keeps between requests, in place of the prefix cache. Only the engine's thread may copy
// or destroy the sequence; see Engine::call().
struct CallerState {
  // Empty at the start, and after a forward pass on it has failed.
  std::optional<Sequence> sequence = {};
  std::vector<float> logits = {};  // the logits after the sequence's last token

  std::size_t position() const { return sequence ? sequence->position() : 0; }
  CallerState fork() const { return {sequence ? std::optional(sequence->fork()) : std::nullopt, logits}; }
};

struct Request {
  std::vector<Token> prompt;
  // Requests share cached state only if they have the same salt.
  std::string cache_salt = {};
  bool uses_cache = true;  // if false, the request neither reads nor fills the prefix cache
  // If false, no later prompt is likely to continue this one, so only its marked and shared prefixes are
  // cached.
  bool may_be_continued = true;
  // If this is set, the request continues from this state, leaves its final state here, and bypasses the
  // prefix cache. The state must cover a prefix of the prompt, and the caller must not touch it until
  // on_end().
  CallerState* state = nullptr;
  // The positions from which this conversation's next turn may continue. Recurrent state cannot be rewound,
  // so a snapshot is taken exactly at each of them.
  std::vector<std::size_t> history_ends = {};
  // The lengths of prefixes that other conversations may share. Their snapshots are rounded down to a page
  // boundary.
  std::vector<std::size_t> shared_prefixes = {};
  // The ends of chat messages. Their snapshots are rounded down too, and thinned out where they are dense.
  std::vector<std::size_t> message_ends = {};
  std::size_t max_tokens = std::numeric_limits<std::size_t>::max();  // 0 only caches the prompt
  std::vector<Token> stop_tokens = {};
  Sampling sampling = {};
  // Marks a prefill of an expected prompt. It runs only while nothing else does, and may be dropped.
  bool when_idle = false;

  // Lets the callbacks that a forward pass causes run on any thread, at the same time as other requests'. One
  // request's callbacks never overlap.
  bool is_concurrent = false;
  // If false, the callbacks for generated tokens may get no logits, and `process_logits` must be as
  // Sampler::next() needs it for the largest logits. A GPU then seldom has to send the others.
  bool needs_all_logits = true;

  // All callbacks block the engine, and run on its thread unless `is_concurrent`.
  //
  // Reports the prefill's progress, without the reused tokens. It may return false to cancel the request, or
  // throw to fail it.
  std::function<bool(std::size_t done, std::size_t total)> on_prefill = {};
  // Receives each generated token except a stop token. It may return false to cancel the request, or throw to
  // fail it.
  std::function<bool(Token, std::span<const float> logits)> on_token = {};
  // Receives each prompt token but the first, with the logits that predict it. A request that sets this
  // bypasses the prefix cache.
  std::function<void(Token, std::span<const float> logits)> on_prompt_token = {};
  std::function<void(Token, std::span<const float> logits)> on_stop_token = {};
  // Called after a generated token, unless the reply's start or its last snapshot is near. It returns true if
  // the client may send the following tokens back in another form, so that a snapshot here would be useful.
  std::function<bool()> wants_snapshot = {};
  // Called exactly once, however the request ends. It must not throw.
  std::function<void(Reply)> on_end = {};
  // Called before each token is sampled. It may throw to fail the request.
  LogitsProcessor process_logits = {};

  std::vector<PromptImage> images = {};  // in order

  // Receives the model's output at each of the prompt's last `outputs` positions, in order. `max_tokens` must
  // then be 0.
  std::size_t outputs = 0;
  std::function<void(std::span<const float>)> on_output = {};
};

using RequestId = std::uint64_t;

}  // namespace sluice
