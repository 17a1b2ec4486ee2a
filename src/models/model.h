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
  bool banks = false;  // the update starts a new running sum
};

// A decoder, as its family has composed it. Once its weights are loaded, it never changes.
struct Model {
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

  std::size_t vocabulary() const { return embedding->rows; }
  std::size_t hidden_size() const { return embedding->cols; }
  std::size_t scratch_width() const;
  std::size_t work_width() const;

  // Runs all blocks and the final norm. The result lies in the pass's scratch, and has the `wanted`
  // rows of the batch, which are in ascending order. `spoilt` is set to the rows, wanted or not, that were
  // not finite after the last layer with a state.
  Tensor forward(const Pass& pass, std::span<const Token> tokens, std::span<const std::size_t> wanted,
                 std::vector<std::size_t>& spoilt) const;
  // As Sublayer's, for all of them.
  void replay(const Pass& pass) const;
};

}  // namespace sluice
