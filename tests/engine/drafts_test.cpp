// Verifying drafts in one pass, and the MTP head.
#include <cmath>

#include "models/published.h"
#include "ops/cpu/isa.h"
#include "ops/reference/reference_backend.h"
#include "support/families.h"

namespace sluice::test {
namespace {

// The recurrent state with its convolution history, and then the rows that the next token will see. They are
// f32.
std::vector<float> visible_state(const Model& model, Sequence& sequence) {
  sequence.reserve(1);
  const SpanState span = sequence.look_ahead(0, 0);
  const float* recurrent = span.recurrent.as<float>();
  std::vector<float> values(recurrent, recurrent + model.state.recurrent_bytes() / sizeof(float));
  for (const RowHistory& history : model.state.histories()) {
    for (std::size_t unseen = span.position; unseen < span.position + history.rows() - history.reach;
         ++unseen)
      std::fill_n(&values[history.row(span, unseen).row(0) - recurrent], history.width, 0);
  }
  for (std::size_t group = 0; group < model.state.groups().size(); ++group) {
    const auto& [shape, layers, is_indexer] = model.state.groups()[group];
    if (is_indexer) {
      const IndexerShape& indexer = shape.indexer;
      for (std::size_t i = 0; i < span.position / indexer.group * layers; ++i) {
        const float* key = IndexerArgs{indexer, group, i % layers}.key(span, i / layers);
        for (std::size_t dim = 0; dim < indexer.dim; ++dim)
          values.push_back(key[dim * indexer.page_groups()]);
      }
      continue;
    }
    for (std::size_t head = 0; head < layers * shape.kv_heads; ++head) {
      const KvCacheSlot op{shape, group};
      for (std::size_t position = shape.first_seen(span.position); position < span.position; ++position) {
        const float* row = op.float_row(span, head, position);
        values.insert(values.end(), row, row + shape.row_width());
      }
    }
  }
  return values;
}

// One sequence that is given drafts, and its twin, which decodes the accepted ones a token at a time.
struct Twins {
  Sequence drafted;
  Sequence plain;
  std::size_t offset;  // in the prompt
  std::vector<Token> fed = {};
  Logits got = {};
  Logits wanted = {};
};

// In each round every number of accepted drafts occurs once in the batch, beside a piece of a prompt.
void expect_plain_results(TinyModel& tiny, std::size_t drafts, std::size_t rounds, bool compares_state) {
  std::vector<Twins> all;
  for (std::size_t i = 0; i <= drafts; ++i) {
    Twins& twins = all.emplace_back(Twins{tiny.runner.new_sequence(), tiny.runner.new_sequence(), 3 * i});
    for (Sequence* sequence : {&twins.drafted, &twins.plain})
      tiny.runner.feed({sequence, prompt(twins.offset, 55 + i)});
  }
  Sequence bystander = tiny.runner.new_sequence();
  for (std::size_t round = 0; round < rounds; ++round) {
    std::vector<Span> batch = {{&bystander, prompt(0, 5)}};
    for (std::size_t i = 0; i < all.size(); ++i) {
      Twins& twins = all[i];
      const std::size_t accepted = (i + round) % all.size();
      const std::span<const Token> right = prompt(twins.offset + twins.plain.position(), 1 + accepted);
      for (const Token& token : right)
        tiny.runner.feed({&twins.plain, {&token, 1}, 1, collect(twins.wanted)});
      twins.fed.assign(right.begin(), right.end());
      twins.fed.resize(1 + drafts, 7);
      batch.push_back({&twins.drafted, twins.fed, 1 + drafts, collect(twins.got), drafts,
                       [&twins] { return twins.got.size() < twins.wanted.size(); }});
    }
    tiny.runner.forward(batch);
    for (Twins& twins : all) {
      ASSERT_EQ(twins.drafted.position(), twins.plain.position());
      ASSERT_TRUE(twins.got == twins.wanted) << "round " << round;
      ASSERT_EQ(twins.drafted.own_cost(), twins.plain.own_cost());
      if (!compares_state) continue;
      ASSERT_TRUE(visible_state(*tiny.model, twins.drafted) == visible_state(*tiny.model, twins.plain))
          << "round " << round;
    }
  }
}

class Replay : public testing::TestWithParam<std::string> {
 protected:
  static TinyModel load(std::unique_ptr<Backend> backend) {
    const bool has_head = has_mtp_head(Checkpoint(ModelPath::locate(model_path(GetParam()))));
    return {model_path(GetParam()), std::move(backend), 300, {.mtp_head = has_head}};
  }
};

TEST_P(Replay, LeavesTheStateOfPlainDecodingForEachNumberAccepted) {
  for (const std::string& isa : cpu::available_isas()) {
    TinyModel tiny = load(make_cpu_backend({.threads = 2, .isa = isa, .cache = KvCacheType::kF32}));
    expect_plain_results(tiny, 3, 12, true);
  }
  TinyModel reference = load(std::make_unique<ReferenceBackend>());
  expect_plain_results(reference, 2, 3, true);
}

TEST_P(Replay, GivesThePlainLogitsForTheMostDraftsInARoundedCache) {
  TinyModel tiny = load(make_cpu_backend({.threads = 2}));
  expect_plain_results(tiny, kMaxDrafts, 2, false);
}

INSTANTIATE_TEST_SUITE_P(Models, Replay,
                         testing::ValuesIn(checkpoints(&TestFamily::model, slow_suite_families())));

TEST(Drafts, ANaNInOneThatIsRefusedHarmsNothing) {
  for (const char* name : {"kimi", "afmoe"}) {
    const EditedModel edited(name);
    edited.poison("model.embed_tokens.weight", 9);
    for (const KvCacheType cache :
         {KvCacheType::kF32, KvCacheType::kQ16, KvCacheType::kQ8, KvCacheType::kInt8}) {
      TinyModel tiny(edited.path(), make_cpu_backend({.threads = 1, .cache = cache}));
      Sequence sequence = tiny.runner.new_sequence();
      Logits got;
      tiny.runner.forward(std::array{Span{&sequence, std::vector<Token>{5, 6, 9, 9}, 4, collect(got), 3,
                                          [&] { return got.size() < 2; }}});
      tiny.runner.feed({&sequence, std::vector<Token>{7}, 1, collect(got)});
      EXPECT_TRUE(got == tiny.logits(std::vector<Token>{5, 6, 7})) << name;

      const std::vector<Token> accepted = {5, 9};
      const Span span{&sequence, accepted, 2, collect(got), 1, [] { return true; }};
      EXPECT_TRUE(fails_with([&] { tiny.runner.forward({&span, 1}); }, {"position 4", "not finite"})) << name;
    }
  }
}

TEST(MtpHead, MatchesTheReferenceOverSeveralGuessesInOneBatch) {
  for (const char* name : {"qwen3.5-moe", "qwen3.5-moe.gguf"})
    EXPECT_LT(largest_head_error(model_path(name), "qwen3.5-moe-head"), kExactTolerance) << name;
}

TEST(MtpHead, ChangesNoLogitOfTheModel) {
  TinyModel with(model_path("qwen3.5-moe"), make_cpu_backend({.threads = 2}), 50, {.mtp_head = true});
  Sequence sequence = with.runner.new_sequence();
  Logits got;
  std::vector<Token> draft_tokens;
  with.runner.feed({&sequence, prompt(0, 62), 62, collect(got)});
  with.runner.propose(std::array{MtpProposal{&sequence, 1, 5, &draft_tokens}});
  with.runner.feed({&sequence, prompt(62, 8), 8, collect(got)});
  EXPECT_EQ(draft_tokens.size(), 5U);
  EXPECT_TRUE(got == TinyModel(model_path("qwen3.5-moe")).logits(prompt(0, 70)));
}

TEST(MtpHead, IsRefusedWhereTheFilesHaveNone) {
  for (const char* name : {"qwen3.5", "kimi"}) {
    Checkpoint checkpoint(ModelPath::locate(model_path(name)));
    EXPECT_TRUE(fails_with([&] { read_model(checkpoint, {.mtp_head = true}); }, {name, "no MTP head"}));
  }
}

}  // namespace
}  // namespace sluice::test
