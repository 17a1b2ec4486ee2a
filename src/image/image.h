#pragma once

#include <memory>
#include <string>

#include "base/sha256.h"
#include "base/token.h"
#include "image/picture.h"

namespace sluice {

// A picture in a request, of which only the header has been read.
struct Image {
  std::string name;                         // for messages
  std::shared_ptr<const std::string> file;  // null if the picture is expected to be in a cache
  Size size;                                // upright, before resizing
  Size resized;
  Size grid;      // of its tokens
  Sha256 digest;  // of the file, the resized size and the request's cache salt
  Token key = 0;  // stands for the digest in the prefix cache. It is negative, and no other digest has it.
};

// The vision tower's output for an image: a row for each token.
using ImageEmbeddings = std::shared_ptr<const std::vector<float>>;

// The place of an image in a prompt, which has a placeholder for each of its tokens.
struct PromptImage {
  std::size_t start = 0;
  std::shared_ptr<const Image> image;
  ImageEmbeddings embeddings = {};  // the engine sets them while it needs them

  std::size_t end() const { return start + image->grid.area(); }
};

}  // namespace sluice
