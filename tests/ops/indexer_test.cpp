#include <algorithm>
#include <bit>
#include <numeric>

#include "base/numeric.h"
#include "ops/rig.h"

namespace sluice::test {
namespace {

using Groups = std::vector<std::uint32_t>;

class Indexing : public BackendTest {
 protected:
  // Small integers make every score exact, and many of them equal.
  Floats integers(std::size_t count) {
    Floats values(count);
    for (float& value : values) value = static_cast<float>(random() % 5) - 2;
    return values;
  }
};

Groups best_by_sorting(const IndexerShape& shape, const Floats& queries, const Floats& keys,
                       const Floats& weights, std::size_t position) {
  Floats scores((position + 1) / shape.group);
  for (std::size_t group = 0; group < scores.size(); ++group) {
    const float* key = &keys[((group + 1) * shape.group - 1) * shape.dim];
    for (std::size_t head = 0; head < shape.heads; ++head)
      scores[group] +=
          (weights.empty() ? 1 : weights[position * shape.heads + head]) *
          std::max(0.0F, std::inner_product(key, key + shape.dim,
                                            &queries[(position * shape.heads + head) * shape.dim], 0.0F));
  }
  Groups groups(scores.size());
  std::iota(groups.begin(), groups.end(), 0);
  std::ranges::stable_sort(groups, std::greater(), [&](std::uint32_t group) { return scores[group]; });
  groups.resize(shape.top_k);
  std::ranges::sort(groups);
  return groups;
}

// The tokens from kSkipped to kResumed only store their keys, which takes the test to several tasks' worth of
// groups.
TEST_P(Indexing, SelectsTheHighestScoresAndTiesGoToTheLowerPosition) {
  constexpr std::size_t kLayer = 1;
  constexpr std::size_t kSkipped = 100;
  constexpr std::size_t kResumed = 1150;
  constexpr std::size_t kTokens = kResumed + 3;
  for (const IndexerShape& shape : {IndexerShape{5, 3, 4, 7}, {1, 2, 2, 40}, {2, 9, 1, 90}, {6, 4, 1, 95}}) {
    const Floats queries = integers(kTokens * shape.heads * shape.dim);
    const Floats keys = integers(kTokens * shape.dim);
    // With weights, many selected scores are negative.
    const Floats weights = shape.heads == 6 || shape.heads == 1 ? integers(kTokens * shape.heads) : Floats();
    Rig rig(GetParam(), 3);
    const Tensor out = rig.output(kTokens, shape.top_k);
    const IndexerArgs op{shape,
                         1,
                         kLayer,
                         rig.tensor(shape.dim, keys),
                         rig.tensor(shape.heads * shape.dim, queries),
                         out.holding<std::uint32_t>(),
                         weights.empty() ? Tensor() : rig.tensor(shape.heads, weights)};
    IndexerArgs keys_only = op;
    keys_only.queries = {};
    std::vector<Address> pages(ceil_div(kTokens, kPageTokens));
    for (Address& page : pages) page = rig.zeroed((kLayer + 1) * shape.page_floats() * sizeof(float));
    const std::array<PageAddresses, 2> tables = {PageAddresses(), pages};
    const auto span = [&](std::size_t first, std::size_t end) {
      return std::array{SpanState{first, end - first, first, {}, tables}};
    };
    rig->select_groups(op, span(0, 2));
    rig->select_groups(op, span(2, kSkipped));
    rig->select_groups(keys_only, span(kSkipped, kResumed));
    for (std::size_t position = kResumed; position < kTokens; ++position)
      rig->select_groups(op, span(position, position + 1));

    const Floats bits = rig.read(out);
    for (std::size_t position = (shape.top_k + 1) * shape.group - 1; position < kTokens; ++position) {
      if (position == kSkipped) position = kResumed;
      Groups found;
      for (std::size_t i = 0; i < shape.top_k; ++i)
        found.push_back(std::bit_cast<std::uint32_t>(bits[position * shape.top_k + i]));
      ASSERT_EQ(found, best_by_sorting(shape, queries, keys, weights, position))
          << "group " << shape.group << ", position " << position;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Indexing, testing::ValuesIn(all_backends()), BackendTest::name);

}  // namespace
}  // namespace sluice::test
