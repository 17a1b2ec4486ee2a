// The expected logits come from transformers, mlx-lm and llama.cpp; see tests/data/models/generate.py.
#pragma once

#include "models/tiny_model.h"

namespace sluice::test {

// Logits have a deviation of 1. Independent f32 implementations agree to about 2e-5.
inline constexpr double kExactTolerance = 2e-4;
// The median KL divergence that 8-bit activations may cost. Now and then they choose another expert.
inline constexpr double kFastTolerance = 5e-3;
// K3 is more sensitive. This is twice the 8e-3 that mlx-lm itself loses if its activations are rounded.
inline constexpr double kQuantizedK3Tolerance = 1.6e-2;

struct Errors {
  double largest = 0;
  double median_divergence = 0;
};

Errors compare(const Path& path, const std::string& expected_name, std::unique_ptr<Backend> backend);

// Holds if the CPU's exact arithmetic is within kExactTolerance.
testing::AssertionResult gives_logits(const Path& path, const std::string& expected_name);
// Holds if composing the model throws an Error with all of `words`.
testing::AssertionResult is_refused(const Path& path, std::initializer_list<std::string_view> words);
// These two first change members of the folder's `text_config`.
testing::AssertionResult refuses_text_config(const std::string& name, const std::string& members,
                                             std::initializer_list<std::string_view> words);
testing::AssertionResult text_config_gives_logits(const std::string& name, const std::string& members);
// Of the MTP head's logits, over several guesses in one batch; see tests/data/models/mtp_head.py.
double largest_head_error(const Path& path, const std::string& expected_name, Checkpoint* mtp_file = nullptr);

struct PublishedCase {
  const char* name;
  const char* model;
  const char* logits;
  const char* config_patch = nullptr;
  double fast_tolerance = kFastTolerance;
};

// Every family, in each kind of file.
std::vector<PublishedCase> all_checkpoints();

class Published : public testing::TestWithParam<PublishedCase> {
 public:
  static std::string name(const testing::TestParamInfo<PublishedCase>& each) { return each.param.name; }

 protected:
  Published();

  Path path() const { return edited_ ? edited_->path() : model_path(GetParam().model); }
  Errors errors_on(std::unique_ptr<Backend> backend) const {
    return compare(path(), GetParam().logits, std::move(backend));
  }

 private:
  std::optional<EditedModel> edited_;
};

}  // namespace sluice::test
