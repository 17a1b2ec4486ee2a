#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/sha256.h"
#include "base/token.h"
#include "state/sequence.h"

namespace sluice {

// Saving fewer tokens than this is not worth a copy of the recurrent state, in memory or on disk.
inline constexpr std::size_t kMinTokensSaved = 16;

// Rounds a token count down to whole pages. A cache hit tells a client that someone else has sent those
// tokens, so a prefix that prompts merely have in common is reused only in whole pages, which are too long to
// guess.
inline std::size_t whole_pages(std::size_t tokens) { return tokens / kPageTokens * kPageTokens; }

// Identifies an image, and all that its embeddings depend on, beyond the life of the process.
struct ImageKey {
  std::size_t start = 0;
  Sha256 digest;
};

// The key of the prefix cache. Prompts with different salts share nothing. Each token of an image is its
// Image::key, which holds only within the process.
struct SaltedTokens {
  std::string_view salt;
  std::span<const Token> tokens;
  std::span<const ImageKey> images = {};  // some may start after the tokens' end

  SaltedTokens first(std::size_t count) const { return {salt, tokens.first(count), images}; }
};

// A copy of SaltedTokens, for another thread.
class OwnedTokens {
 public:
  explicit OwnedTokens(SaltedTokens prompt)
      : salt_(prompt.salt),
        tokens_(prompt.tokens.begin(), prompt.tokens.end()),
        images_(prompt.images.begin(), prompt.images.end()) {}

  SaltedTokens view() const { return {salt_, tokens_, images_}; }
  std::size_t size() const { return tokens_.size(); }

 private:
  std::string salt_;
  std::vector<Token> tokens_;
  std::vector<ImageKey> images_;
};

// The KV cache and recurrent state of one request, in the main model and in any draft model.
struct State {
  Sequence main;
  std::optional<Sequence> draft = {};  // the draft model's sequence, which may lag behind

  State fork() const { return {main.fork(), draft ? std::optional(draft->fork()) : std::nullopt}; }
  std::size_t own_cost() const { return main.own_cost() + (draft ? draft->own_cost() : 0); }
};

// How likely a later prompt is to continue from a position, as relative odds.
enum class ReusePriority { kInterval = 1, kMessageEnd = 4, kLikely = 64 };

// An entry of the prefix cache: the state after some prefix of tokens.
struct Snapshot {
  State state;
  ReusePriority priority = ReusePriority::kLikely;
  // If a prefill was interrupted within a page, these are the prompt's remaining tokens of that page. Only a
  // prompt that continues with them may use the snapshot.
  std::vector<Token> rest_of_page = {};
  std::uint64_t last_use = 0;  // the cache's count of requests when this was last used
  std::uint64_t write = 0;     // the number of the last disk write of this snapshot
};

}  // namespace sluice
