// The thresholds at which the backend switches kernels. No result depends on them, and none has been tuned on
// a GPU.
#pragma once

#include "ops/operands.h"

namespace sluice::cuda {

// The maximum number of tokens in a matmul that uses Panel::kFew.
inline constexpr std::size_t kMaxFewTokens = 16;
// The maximum average number of routes per expert for which the experts use Panel::kFew.
inline constexpr std::size_t kMaxFewRoutes = 4;
// The longest span whose delta rule runs in one launch: a token and its draft tokens.
inline constexpr std::size_t kMaxFusedRows = 1 + kMaxDrafts;
// A span's attention is split if it has at most this many thread blocks, one for each query tile and KV head.
inline constexpr std::size_t kMaxSplitBlocks = 64;
// Split attention runs in rounds whose partial sums take about this many bytes.
inline constexpr std::size_t kPartialBytes = std::size_t{128} << 20;
// The indexer runs in rounds whose scores take this many bytes, which is a power of two.
inline constexpr std::size_t kScoreBytes = std::size_t{32} << 20;
// A table's rows cross the bus for this many tokens at a time.
inline constexpr std::size_t kMaxLookedUpTokens = 256;

// Up to this many tokens, a kernel sends an offloaded layer's input to the host along with the routes. For
// more, the host fetches the input only if it needs it.
inline constexpr std::size_t kMaxSentTokens = 32;
// A layer's experts are copied before its routes are known if each gets this many on average.
inline constexpr std::size_t kMinRowsAhead = 8;
// The expert cache grows and shrinks by about this much.
inline constexpr std::size_t kSlabBytes = std::size_t{32} << 20;
// The expert cache has at most this much on its way, or one expert, so that a slow bus builds no backlog.
inline constexpr std::size_t kMaxFillingBytes = std::size_t{64} << 20;

}  // namespace sluice::cuda
