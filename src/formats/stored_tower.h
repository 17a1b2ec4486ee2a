// A vision tower as Hugging Face folders, MLX folders and llama.cpp's mmproj files hold it.
#pragma once

#include <optional>

#include "checkpoint/checkpoint.h"
#include "formats/rope_config.h"
#include "image/preprocessing.h"

namespace sluice {

enum class TowerKind { kNone, kQwen, kKimi };

// A vision transformer and its projector, whose weights have been checked but not read.
struct StoredTower {
  // A linear module or a norm. A norm with a bias is a LayerNorm, and one without is an RMSNorm.
  struct Module {
    StoredMatrix weight;
    std::optional<StoredMatrix> bias = {};
  };

  struct Block {
    Module norm1, qkv, proj, norm2, fc1, fc2;
  };

  Preprocessing preprocessing;
  std::size_t heads = 0;
  float epsilon = 0;
  RopeConfig rope;

  Module patch_embed;  // its columns are [channel][y][x]
  // A row for each point of a grid, which is interpolated to an image's patches.
  StoredMatrix position_table;
  Size position_grid;
  bool aligns_corners = false;  // the grids' outer points coincide, and not their outer edges
  std::vector<Block> blocks;

  Module final_norm;
  Module projector_fc1, projector_fc2;
  std::optional<Module> post_norm;
  float post_norm_epsilon = 0;
};

// Reads the tower of a folder, or of an mmproj file, for a decoder of this width. Throws if it is of another
// kind, or has a setting or a tensor that Sluice would not obey.
StoredTower read_tower(Checkpoint& checkpoint, TowerKind kind, std::size_t decoder_width);

}  // namespace sluice
