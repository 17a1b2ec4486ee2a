#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "ops/backend.h"

namespace sluice {

// Owns a model's weights. They are first listed, which reads nothing and so can tell what a model
// needs, and then loaded all at once. The handles that listing returns are filled in by load(), and
// stay valid for as long as the store does.
class WeightStore {
 public:
  struct EncodingUse {
    std::uint64_t weights = 0;
    std::uint64_t bytes = 0;
  };

  // `reads_per_token` is the part of the matrix that one token reads, on average.
  const Matrix* add_matrix(StoredMatrix stored, double reads_per_token = 1);
  // Small weights are kept as f32. They do not count in the figures below by themselves.
  const Tensor* add_floats(StoredMatrix stored);
  // Counts in the figures below weights that are read, but are not listed as they are stored.
  void count(const StoredMatrix& stored, double reads_per_token = 1);
  // For a listed matrix that has a second use.
  void count_reads(const Matrix& matrix);
  const ExpertProvider* add_experts(std::vector<Mlp> experts);

  // Sizes are those in the files.
  const std::map<std::string, EncodingUse>& encodings() const { return encodings_; }
  double bytes_per_token() const { return bytes_per_token_; }
  double weights_per_token() const { return weights_per_token_; }
  std::uint64_t loaded_bytes(const Backend& backend) const;

  void load(Backend& backend, const Progress& progress);

 private:
  struct Floats {
    Tensor tensor;
    StoredMatrix stored;
  };

  void count_per_token(const StoredMatrix& stored, double reads);
  std::size_t float_bytes() const;

  std::vector<StoredMatrix> stored_;
  std::deque<Matrix> matrices_;
  std::deque<Floats> floats_;
  std::vector<std::unique_ptr<ExpertProvider>> providers_;
  std::map<std::string, EncodingUse> encodings_;
  double bytes_per_token_ = 0;
  double weights_per_token_ = 0;
  Buffer matrix_memory_;
  Buffer float_memory_;
};

}  // namespace sluice
