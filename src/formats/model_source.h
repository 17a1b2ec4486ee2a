#pragma once

#include <set>

#include "formats/model_config.h"
#include "formats/pooling.h"
#include "formats/tensor_scope.h"

namespace sluice {

// How a checkpoint is to be read.
struct ReadOptions {
  const Recipe* recipe = nullptr;             // quantizes the weights as they are loaded
  GgufContents* exported = nullptr;           // receives the config and the tensors in GGUF's form
  bool mtp_head = false;                      // demands the MTP head, which is otherwise skipped
  Checkpoint* mtp_file = nullptr;             // holds the MTP head, if the model's own files do not
  std::optional<Pooling::Mode> pooling = {};  // in place of what the files declare
};

// Whether these files hold an MTP head, with or without a decoder.
bool has_mtp_head(const Checkpoint& checkpoint);
// Whether this is a GGUF with an MTP head and no decoder, as llama.cpp's converter writes for --mtp.
bool is_mtp_file(const Checkpoint& checkpoint);
// The index of the layout that the checkpoint declares. Throws, naming all of them, if there is none.
std::size_t find_layout(const Checkpoint& checkpoint, std::span<const FileLayout* const> layouts);

// A checkpoint as a model sees it: a config and tensors under canonical names.
class ModelSource {
 public:
  struct Embeddings {
    StoredMatrix embed_tokens;
    std::optional<StoredMatrix> lm_head;  // empty if the embedding serves as the LM head, or none is needed
    std::optional<StoredMatrix> classifier = {};
  };
  struct MtpScopes {
    TensorScope head;   // the MTP head's own modules
    TensorScope layer;  // its decoder layer
  };

  // The checkpoint, the layout and all that the options point to must outlive this object.
  ModelSource(Checkpoint& checkpoint, const FileLayout& layout, const ReadOptions& options);
  ModelSource(const ModelSource&) = delete;
  ModelSource& operator=(const ModelSource&) = delete;

  const ModelConfig& config() const { return config_; }
  const Pooling& pooling() const { return pooling_; }
  // The scope of the decoder's tensors that lie outside its layers.
  TensorScope decoder() const { return {context_, checkpoint_, decoder_prefix_, ""}; }
  TensorScope layer(std::size_t index) const;
  // An LM head that is stored is used even if the config ties it: only the weights could tell whether it is a
  // copy, and transformers unties one that is not.
  Embeddings embeddings(std::size_t hidden_size) const;
  // Empty unless the MTP head was asked for and the files have one. Configs cannot tell: some omit it, and
  // conversions keep its key without it.
  std::optional<MtpScopes> mtp() const;
  // What is being exported, or null.
  GgufContents* exported() const { return options_.exported; }

  // Call this once the model is composed. Throws if the files hold a key or a tensor that nothing has read,
  // since running without it could be silently wrong. Then completes any export.
  void finish(bool has_composed_mtp_head);

 private:
  // The start of a layer's names in a folder.
  std::string layer_prefix(std::size_t index) const;
  void ignore_other_parts();

  Checkpoint& checkpoint_;
  ReadOptions options_;
  std::set<std::string> keys_read_;
  ModelConfig config_;
  TensorContext context_;
  std::string decoder_prefix_;
  Pooling pooling_;
};

}  // namespace sluice
