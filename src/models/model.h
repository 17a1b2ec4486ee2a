#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/pooling.h"
#include "layers/mtp_head.h"
#include "layers/residual_stream.h"
#include "state/state_layout.h"
#include "weights/weight_store.h"

namespace sluice {

// Half of a decoder layer: it reads the residual stream, runs the sublayer and the output norm, and adds.
struct SublayerBlock {
  Connection connection;  // null for a sublayer that changes the whole residual stream in place
  std::unique_ptr<const Sublayer> sublayer;
  Norm output_norm = {};
  bool starts_residual_block = false;  // with attention residuals, its output starts a new running sum
  bool starts_pass = false;            // it is the first in a later pass over looped layers
  // The model sets these two.
  std::size_t group = 0;          // of its weights
  StateLayout state_so_far = {};  // of the blocks up to this one
};

// The sublayer blocks [first, end).
struct BlockRange {
  std::size_t first = 0;
  std::size_t end = 0;
};

// A decoder, as its family has composed it. Once its weights are loaded, it never changes.
struct Model {
  // The weight groups are these two, then those of the blocks, and last the MTP head's.
  static constexpr std::size_t kEmbeddingGroup = 0;
  static constexpr std::size_t kLmHeadGroup = 1;
  static constexpr std::size_t kFirstBlockGroup = 2;

  std::string family;        // for people
  std::string architecture;  // for programs, such as "qwen35moe"
  std::size_t context_length = 0;
  WeightStore weights;
  StateLayout state;

  const Matrix* embedding = nullptr;
  float embedding_scale = 1;
  Norm embedding_norm;
  std::size_t streams = 1;           // with hyper-connections, each starts as the embedding
  std::size_t looped_sums = 0;       // with looped layers, the residual blocks that one pass starts
  std::size_t shared_selection = 0;  // the width of Batch::selection
  bool has_mrope = false;            // an image's tokens have positions in two dimensions
  std::size_t indexer_group = 0;  // the tokens that share an entry of Batch::group_positions, or 0 for none
  std::vector<SublayerBlock> blocks;
  Connection output;
  Pooling pooling;
  const Matrix* lm_head = nullptr;          // a reranker's may be a classifier, and an embedder has none
  float logit_cap = 0;                      // of the soft cap on the logits, or 0 for none
  std::unique_ptr<const MtpHead> mtp_head;  // only if it was asked for

  // Appends a block. The weights and state that were added since the previous block are this one's.
  void add(SublayerBlock block);
  // Appends a block with the weights of an earlier one, and with state of its own.
  void repeat(std::size_t earlier, SublayerBlock block);
  // The first weight group that no block before this one uses. `block` may be the number of blocks.
  std::size_t first_new_group(std::size_t block) const;
  std::span<const WeightGroup> block_groups() const;
  // Throws if the backend cannot run one of the layers.
  void check_supported(const Backend& backend) const;

  std::size_t vocabulary() const { return embedding->rows; }
  std::size_t hidden_size() const { return embedding->cols; }
  // What a position gives: its logits, or without an LM head its final hidden state.
  std::size_t output_width() const { return lm_head != nullptr ? lm_head->rows : hidden_size(); }
  std::size_t lm_head_weights() const { return lm_head != nullptr ? lm_head->rows * lm_head->cols : 0; }
  // The most that residuals() returns for one token.
  std::size_t residual_width() const;
  // The columns of scratch that a forward pass needs.
  std::size_t scratch_width() const;
  // The most values for one token that an operation may hold in the backend's own memory.
  std::size_t work_width() const;
  // The same on a GPU; see Sublayer::intermediate_width().
  std::size_t intermediate_width() const;
  // The end of the blocks that have state. Only the tokens whose logits are wanted need go further.
  std::size_t stateful_end() const;

  // A forward pass is embed(), run() up to stateful_end(), and final_hidden_states(). All that passes between
  // these steps is residuals(), so they may run on different ranks, and the first two on parts of a batch.
  void embed(const Batch& batch) const;
  void run(const Batch& batch, BlockRange range) const;
  // The part of the batch's scratch that holds the residual stream, and any shared selection, before `block`.
  // That block must not lie within looped layers.
  Tensor residuals(const Batch& batch, std::size_t block) const;
  // Runs the remaining blocks and the final norm for the `wanted` rows, which are in ascending order. The
  // result lies in the batch's scratch. `non_finite_rows` gets the rows, wanted or not, that had a NaN or an
  // infinity at stateful_end().
  Tensor final_hidden_states(const Batch& batch, std::span<const std::size_t> wanted,
                             std::vector<std::size_t>& non_finite_rows) const;
  // Calls Sublayer::replay() for these blocks. The MTP head is not among them.
  void replay(const Batch& batch, BlockRange range) const;
};

}  // namespace sluice
