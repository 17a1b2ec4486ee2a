#pragma once

#include <deque>

#include "formats/stored_tower.h"
#include "layers/sublayer.h"
#include "weights/weight_store.h"

namespace sluice {

// A vision transformer and its projector, which turn an image's patches into embeddings for the decoder. A
// TowerPass runs it. Each part's weights are loaded when a pass first reaches that part.
struct VisionTower {
  // A LayerNorm, or an RMSNorm if it has no bias.
  struct Normalization {
    const Tensor* weight = nullptr;
    const Tensor* bias = nullptr;
    float epsilon = 0;

    // `out` may be `in`.
    void apply(Backend& backend, Tensor in, Tensor out) const;
  };

  struct Part {
    void load(Backend& backend);

    WeightStore weights;
    bool is_loaded = false;
  };

  struct Block : Part {
    Normalization norm1, norm2;
    Linear q_proj, k_proj, v_proj, o_proj, fc1, fc2;
  };

  explicit VisionTower(const StoredTower& stored);

  std::size_t hidden_size() const { return patch_embed.weight->rows; }
  std::size_t output_size() const { return projector_fc2.weight->rows; }
  std::size_t patches_per_token() const { return preprocessing.merge * preprocessing.merge; }
  // The weights in the backend's memory, once all are loaded.
  std::uint64_t loaded_bytes(const Backend& backend) const;

  Preprocessing preprocessing;
  AttentionShape attention;
  StoredMatrix position_table;
  Size position_grid;
  bool aligns_corners;

  Part stem;
  Linear patch_embed;
  Rope rope;
  std::deque<Block> blocks;
  Part projector;
  Normalization final_norm;
  Linear projector_fc1, projector_fc2;
  std::optional<Normalization> post_norm;
};

}  // namespace sluice
