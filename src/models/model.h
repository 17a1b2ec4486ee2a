#pragma once

#include <memory>
#include <string>
#include <vector>

#include "layers/draft_head.h"
#include "layers/residual_stream.h"
#include "state/state_layout.h"
#include "weights/weight_store.h"

namespace sluice {

// One step of the residual stream: stream += output_norm(sublayer(input(stream))).
struct Block {
  StreamRead input;
  std::unique_ptr<const Sublayer> sublayer;
  Norm output_norm = {};
  bool banks = false;             // the update starts a new running sum
  StateLayout state_so_far = {};  // of the blocks up to this one; set by Model::add()
};

// Blocks [first, end).
struct BlockRange {
  std::size_t first = 0;
  std::size_t end = 0;
};

// A decoder, as its family has composed it. Once its weights are loaded, it never changes.
struct Model {
  // The groups of its weights: these two, then one for each block, and last the draft head's.
  static constexpr std::size_t kEmbeddingGroup = 0;
  static constexpr std::size_t kHeadGroup = 1;
  static constexpr std::size_t group_of(std::size_t block) { return 2 + block; }

  std::string family;        // for people
  std::string architecture;  // as GGUF names it
  std::size_t context_length = 0;
  WeightStore weights;
  StateLayout state;
  const Matrix* embedding = nullptr;
  float embedding_scale = 1;
  std::vector<Block> blocks;
  StreamRead output;
  const Matrix* head = nullptr;
  std::unique_ptr<const DraftHead> draft_head;  // only if it was asked for

  // Its weights and state are those that were listed and reserved since the last.
  void add(Block block);

  std::size_t vocabulary() const { return embedding->rows; }
  std::size_t hidden_size() const { return embedding->cols; }
  // Of the residual stream, with every sum that it banks.
  std::size_t stream_width() const;
  std::size_t scratch_width() const;
  std::size_t work_width() const;
  // From this block on there is no state, so only the tokens whose logits are wanted need go further.
  std::size_t tail() const;

  // A pass is embed(), run() up to the tail, and conclude(). Between them, all that it has computed is the
  // part of its scratch that carried() names for the next block. So they may take place on different
  // machines, and the first two on runs of the rows.
  void embed(const Pass& pass, std::span<const Token> tokens) const;
  void run(const Pass& pass, BlockRange range) const;
  Tensor carried(const Pass& pass, std::size_t block) const;
  // Runs the tail and the final norm. The result lies in the pass's scratch, and has the `wanted` rows of the
  // batch, which are in ascending order. `spoilt` is set to the rows, wanted or not, that were not finite
  // before the tail.
  Tensor conclude(const Pass& pass, std::span<const Token> tokens, std::span<const std::size_t> wanted,
                  std::vector<std::size_t>& spoilt) const;
  // As Sublayer's, for these blocks. The draft head has its own.
  void replay(const Pass& pass, BlockRange range) const;
};

}  // namespace sluice
