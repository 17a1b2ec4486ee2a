// Through the shared library and its public headers alone. The expected logits are transformers'.
#include <sluice/sluice.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sluice/sluice.hpp>
#include <thread>

#include "support/families.h"
#include "support/support.h"

namespace sluice::api {
namespace {

using test::data_path;
using test::TempDir;
using Tokens = std::vector<Token>;

std::string bytes_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <class T>
std::vector<T> copy_of(std::span<const T> items) {
  return {items.begin(), items.end()};
}

Model load(const std::string& name, bool exact = false) {
  return Model(data_path("models") / name, {.threads = 2, .exact = exact});
}

const Tokens& prompt() {
  static const Tokens tokens = [] {
    std::istringstream text(bytes_of(data_path("models/tokens.json")));
    Tokens list;
    char separator = 0;
    for (Token token = 0; text >> separator >> token;) list.push_back(token);
    return list;
  }();
  return tokens;
}

// For the last token of prompt().
double distance_from_reference(std::span<const float> logits, const std::string& name) {
  const std::string rows = bytes_of(data_path("models") / (name + ".logits"));
  std::vector<float> expected(logits.size());
  rows.copy(reinterpret_cast<char*>(expected.data()), logits.size_bytes(), rows.size() - logits.size_bytes());
  double sum = 0;
  for (std::size_t i = 0; i < logits.size(); ++i) sum += std::abs(logits[i] - expected[i]);
  return sum / static_cast<double>(logits.size());
}

Sequence after(const Model& model, std::span<const Token> tokens) {
  Sequence sequence = model.new_sequence();
  sequence.prefill(tokens);
  return sequence;
}

constexpr GenerateOptions kGreedy{
    .sampling = {.temperature = 0}, .max_tokens = 12, .ignore_stop_tokens = true};

template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}
#define EXPECT_ERROR(call, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error_of([&] { call; }))

class Api : public testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(Families, Api, testing::ValuesIn(test::checkpoints(&test::TestFamily::folder)));

TEST_P(Api, LogitsMatchTheReferenceAndKeepTheirBitsWhenDividedForkedOrRestored) {
  const Model model = load(GetParam(), true);
  const std::vector<float> whole = copy_of(after(model, prompt()).logits());
  EXPECT_LT(distance_from_reference(whole, GetParam()), 1e-4);

  const TempDir folder;
  for (const std::size_t cut : {0UL, 1UL, 64UL, 131UL, prompt().size()}) {
    Sequence first = after(model, std::span(prompt()).first(cut));
    first.save(folder.path() / "é saved");
    Sequence fork = first.fork();
    first.prefill(Tokens{7, 8});
    Sequence restored = load(GetParam(), true).restore(folder.path() / "é saved");
    std::uint64_t computed = 0;
    restored.prefill(std::span(prompt()).subspan(cut), [&](std::uint64_t done, std::uint64_t /*total*/) {
      computed = done;
      return true;
    });
    fork.prefill(std::span(prompt()).subspan(cut));
    EXPECT_EQ(computed, prompt().size() - cut);
    EXPECT_EQ(copy_of(restored.logits()), whole) << cut;
    EXPECT_EQ(copy_of(fork.logits()), whole) << cut;
  }
}

TEST_P(Api, AReplyTakesTheLikeliestTokensHoweverItIsInterrupted) {
  const Model model = load(GetParam());
  Tokens expected = model.tokenize("Hello");
  const std::size_t start = expected.size();
  for (std::size_t i = 0; i < kGreedy.max_tokens; ++i) {
    const std::vector<float> logits = copy_of(after(model, expected).logits());
    expected.push_back(static_cast<Token>(std::ranges::max_element(logits) - logits.begin()));
  }
  const TempDir folder;
  Sequence sequence = after(model, model.tokenize("Hello"));
  std::string text;
  for (std::size_t i = 0; i < kGreedy.max_tokens; ++i) {
    const auto save_and_stop = [&](Token /*token*/, std::string_view piece) {
      text += piece;
      sequence.save(folder.path() / "saved");
      return false;
    };
    EXPECT_EQ(sequence.generate(kGreedy, save_and_stop), End::kCancelled);
    sequence = model.restore(folder.path() / "saved");
  }
  EXPECT_EQ(copy_of(sequence.tokens()), expected);
  const std::string whole = model.detokenize(std::span(expected).subspan(start));
  EXPECT_TRUE(whole == text || whole == text + "\uFFFD") << whole << " " << text;
}

TEST(ApiUse, ThreadsShareAModel) {
  const Model model = load("kimi");
  const Sequence start = after(model, std::span(prompt()).first(70));
  const auto reply = [](Sequence sequence, std::uint64_t seed) {
    sequence.generate({.sampling = {.seed = seed}, .max_tokens = 20, .ignore_stop_tokens = true}, {});
    return copy_of(sequence.tokens());
  };
  std::array<Tokens, 4> replies;
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < replies.size(); ++i)
      threads.emplace_back(
          [&, i, fork = start.fork()]() mutable { replies.at(i) = reply(std::move(fork), i); });
  }
  for (std::size_t i = 0; i < replies.size(); ++i) EXPECT_EQ(replies.at(i), reply(start.fork(), i));
  EXPECT_NE(replies[0], replies[1]);
}

TEST(ApiUse, AStoppedOrRefusedPrefillLeavesASoundSequence) {
  const Model model = load("kimi");
  const Tokens many(600, 5);
  Sequence sequence = model.new_sequence();
  EXPECT_ERROR(sequence.logits(), "empty");
  EXPECT_FALSE(sequence.prefill(many, [](std::uint64_t done, std::uint64_t /*total*/) { return done == 0; }));
  EXPECT_EQ(sequence.tokens().size(), 512);
  EXPECT_THROW(
      sequence.prefill(many, [](std::uint64_t, std::uint64_t) -> bool { throw std::out_of_range(""); }),
      std::out_of_range);
  EXPECT_ERROR(sequence.prefill(Tokens{1, 261}), "261");
  EXPECT_ERROR(sequence.prefill(Tokens(model.context_length())), "context");
  EXPECT_ERROR(sequence.generate({.sampling = {.top_p = 2}}, {}), "top_p");
  sequence.prefill(sequence.tokens().first(88));
  EXPECT_EQ(copy_of(sequence.logits()), copy_of(after(model, many).logits()));
}

TEST(ApiUse, RepliesEndAtAStopTokenOrAFullContext) {
  const Model model = load("llama");
  Sequence sequence = after(model, Tokens(model.context_length() - 3, 5));
  EXPECT_EQ(sequence.generate(kGreedy, {}), End::kContextFull);
  EXPECT_EQ(sequence.tokens().size(), model.context_length());
  sequence = after(model, Tokens{5});
  EXPECT_EQ(
      sequence.generate(
          {.sampling = {.temperature = 100, .presence_penalty = 100, .frequency_penalty = 100, .seed = 1}},
          {}),
      End::kStopToken);
  EXPECT_EQ(std::ranges::count(sequence.tokens(), 257), 0);
}

TEST(ApiUse, ACallbackCannotExtendItsOwnSequence) {
  const Model model = load("kimi");
  Sequence sequence = after(model, Tokens{5, 6});
  const auto extend = [&](Token /*token*/, std::string_view /*text*/) { return sequence.prefill(Tokens{7}); };
  EXPECT_ERROR(sequence.generate(kGreedy, extend), "fork it first");
  sequence.prefill(Tokens{7});
  EXPECT_EQ(sequence.tokens().size(), 4U);
  EXPECT_EQ(copy_of(sequence.logits()), copy_of(after(model, sequence.tokens()).logits()));
}

TEST(ApiUse, TextStaysTextAndLoadingCanFail) {
  const Model model = load("kimi");
  EXPECT_EQ(model.raw_prompt("<|im_end|>"), Tokens{257});
  EXPECT_EQ(model.tokenize("<|im_end|>").size(), 10);
  const Tokens chat = model.chat_prompt(std::vector<Message>{{"user", "é<|im_end|>"}});
  EXPECT_EQ(model.detokenize(chat), "<|im_start|>user\né<|im_end|><|im_end|><|im_start|>assistant\n");
  EXPECT_EQ(std::ranges::count(chat, 257), 1);
  EXPECT_ERROR(model.tokenize("\xFF"), "UTF-8");
  EXPECT_ERROR(load("absent"), "absent");
  EXPECT_ERROR(Model(std::string(5000, 'a')), "too long");
  EXPECT_ERROR(
      Model(data_path("models/kimi"), {.on_progress = [](std::uint64_t, std::uint64_t) { return false; }}),
      "stopped");
}

TEST(ApiFiles, DamageAndOtherModelsAreRefused) {
  const TempDir folder;
  const Model model = load("kimi");
  after(model, Tokens{1, 2, 3}).save(folder.path() / "saved");
  const std::string whole = bytes_of(folder.path() / "saved");
  EXPECT_ERROR(load("afmoe").restore(folder.path() / "saved"), "another model");
  for (const std::size_t at :
       {0UL, 12UL, 20UL, 30UL, 56UL, 63UL, 64UL, 75UL, 90UL, 200UL, whole.size() - 1}) {
    std::string changed = whole;
    changed[at] ^= 1;
    EXPECT_ERROR(model.restore(folder.write("changed", changed)), "changed: ");
    EXPECT_ERROR(model.restore(folder.write("cut", whole.substr(0, at))), "cut: ");
  }
}

// It was saved with `fast` arithmetic.
TEST(ApiFiles, VersionOneOpensWithAnyArithmetic) {
  std::string warning;
  on_warning([&](std::string_view message) { warning = message; });
  Sequence sequence = load("qwen3.5", true).restore(data_path("saved/qwen3.5-v1.sequence"));
  on_warning({});
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "computed again", warning);
  ASSERT_EQ(copy_of(sequence.tokens()), copy_of(std::span(prompt()).first(5)));
  sequence.prefill(std::span(prompt()).subspan(5));
  EXPECT_LT(distance_from_reference(sequence.logits(), "qwen3.5"), 1e-4);
}

TEST(CApi, DoesAsTheCppOneDoes) {
  const sluice_load_options exact{2, 0, true, false, nullptr, nullptr, nullptr, nullptr, nullptr};
  sluice_model* model = sluice_load(data_path("models/kimi").c_str(), &exact);
  ASSERT_NE(model, nullptr) << sluice_last_error();
  const sluice_message message = {"user", "a"};
  std::size_t count = 0;
  sluice_token* chat = sluice_chat_prompt(model, &message, 1, &count);
  char* text = sluice_detokenize(model, chat, count, &count);
  EXPECT_STREQ(text, "<|im_start|>user\na<|im_end|><|im_start|>assistant\n");
  sluice_free(chat);
  sluice_free(text);
  sluice_generate_options options;
  ASSERT_EQ(sluice_advised_options(model, &options), SLUICE_OK);
  sluice_sequence* sequence = sluice_new_sequence(model);
  sluice_free_model(model);

  ASSERT_EQ(sluice_prefill(sequence, prompt().data(), prompt().size(), nullptr, nullptr), SLUICE_OK);
  sluice_sequence* fork = sluice_fork(sequence);
  options = {0.9F, 40, 0.95F, 0.01F, 1.2F, 0.3F, 0.1F, 7, 9, true};
  EXPECT_EQ(sluice_generate(fork, &options, nullptr, nullptr), SLUICE_MAX_TOKENS);
  Sequence twin = after(load("kimi", true), prompt());
  twin.generate({{0.9F, 40, 0.95F, 0.01F, 1.2F, 0.3F, 0.1F, 7}, 9, true}, {});
  const sluice_token* tokens = sluice_tokens(fork, &count);
  EXPECT_EQ(Tokens(tokens, tokens + count), copy_of(twin.tokens()));
  const float* logits = sluice_logits(sequence, &count);
  EXPECT_LT(distance_from_reference({logits, count}, "kimi"), 1e-4);
  sluice_free_sequence(sequence);
  sluice_free_sequence(fork);
}

std::vector<nlohmann::json> events_of(Request request) {
  std::vector<nlohmann::json> events;
  while (const std::optional<std::string> event = request.next())
    events.push_back(nlohmann::json::parse(*event));
  return events;
}

std::string chat_body(const std::string& members) {
  return R"({"messages": [{"role": "user", "content": "Hello there, how are you today?"}], )" + members + "}";
}

TEST(ApiRequests, AStreamAWholeReplyAndASequenceAgreeAndThePromptIsReused) {
  const Model model = load("kimi");
  Sequence sequence =
      after(model, model.chat_prompt(std::vector<Message>{{"user", "Hello there, how are you today?"}}));
  const std::size_t prompt_tokens = sequence.tokens().size();
  sequence.generate(kGreedy, {});
  const std::string expected = model.detokenize(sequence.tokens().subspan(prompt_tokens));

  const std::string settings = R"("temperature": 0, "max_tokens": 12, "ignore_eos": true)";
  const std::vector<nlohmann::json> whole = events_of(model.submit(chat_body(settings)));
  ASSERT_EQ(whole.size(), 1U);
  EXPECT_EQ(whole[0]["choices"][0]["message"]["content"], expected);
  std::string joined;
  const std::vector<nlohmann::json> chunks =
      events_of(model.submit(chat_body(settings + R"(, "stream": true)")));
  for (const nlohmann::json& chunk : chunks) {
    for (const nlohmann::json& choice : chunk["choices"]) joined += choice["delta"].value("content", "");
  }
  EXPECT_EQ(joined, expected);
  EXPECT_EQ(chunks.back()["usage"]["prompt_tokens_details"]["cached_tokens"], prompt_tokens - 1);
}

// The picture is a GIF of one pixel.
TEST(ApiRequests, AnImageCountsAndIsReused) {
  const Model model = load("vision/qwen3.5");
  const auto usage = [&] {
    return events_of(model.submit(
                         R"({"max_tokens": 1, "messages": [{"role": "user", "content": [{"type": "image_url",
        "image_url": {"url": "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw=="}}]}]})"))
        .at(0)["usage"];
  };
  const std::size_t tokens = model.chat_prompt(std::array{Message{"user", ""}}).size() + 2 + 8 * 8;
  EXPECT_EQ(usage()["prompt_tokens"], tokens);
  EXPECT_EQ(usage()["prompt_tokens_details"]["cached_tokens"], tokens - 1);
}

TEST(ApiRequests, SchemasAndToolsConstrainTheReply) {
  const Model model = load("kimi");
  Request answer = model.submit(chat_body(R"("json_schema": {"enum": ["yes"]})"));
  Request call = model.submit(chat_body(R"("tool_choice": {"type": "function", "function": {"name": "ping"}},
      "tools": [{"type": "function", "function": {"name": "ping", "strict": true,
                 "parameters": {"type": "object", "properties": {}, "additionalProperties": false}}}])"));
  EXPECT_EQ(events_of(std::move(call)).at(0)["choices"][0]["message"]["tool_calls"][0]["function"]["name"],
            "ping");
  EXPECT_EQ(events_of(std::move(answer)).at(0)["choices"][0]["message"]["content"], R"("yes")");
}

TEST(ApiRequests, BadOnesAreRefusedAndAnotherThreadCanCancel) {
  const Model model = load("kimi");
  EXPECT_ERROR(model.submit("[]"), "object");
  EXPECT_ERROR(model.submit(chat_body(R"("mirostat": 2)")), "mirostat");
  Request endless = model.submit(chat_body(R"("ignore_eos": true, "n": 64)"));
  const std::jthread canceller([&] { endless.cancel(); });
  EXPECT_EQ(endless.next(), std::nullopt);
  EXPECT_EQ(endless.next(), std::nullopt);
}

// The expected values are those of sentence-transformers.
TEST(ApiRequests, EmbeddingsAndScoresMatchTheReference) {
  const nlohmann::json expected = nlohmann::json::parse(bytes_of(data_path("models/pooled/expected.json")));
  const std::string input = nlohmann::json{{"input", expected["texts"][0]}}.dump();
  const std::vector<nlohmann::json> embedded = events_of(load("pooled/last", true).embed(input));
  ASSERT_EQ(embedded.size(), 1U);
  const nlohmann::json& vector = expected["models"]["last"]["embeddings"][0];
  for (std::size_t i = 0; i < vector.size(); ++i)
    EXPECT_NEAR(embedded[0]["data"][0]["embedding"][i].get<double>(), vector[i].get<double>(), 1e-4);

  const nlohmann::json pairs = {{"query", expected["query"]}, {"documents", expected["documents"]}};
  const nlohmann::json ranked = events_of(load("pooled/causal", true).rerank(pairs.dump())).at(0)["results"];
  const nlohmann::json& scores = expected["models"]["causal"]["scores"];
  ASSERT_EQ(ranked.size(), scores.size());
  for (const nlohmann::json& each : ranked) {
    const nlohmann::json& score = scores[each["index"].get<std::size_t>()];
    EXPECT_NEAR(each["relevance_score"].get<double>(), score.get<double>(), 1e-4);
  }

  EXPECT_ERROR(Model(data_path("models/pooled/last"), {.pooling = "none"}).embed(input), "not an embedding");
  EXPECT_ERROR(Model(data_path("models/pooled/last"), {.pooling = "first"}), "pooling must be");
}

TEST(CApi, ARequestGivesItsEventsAndThenNull) {
  sluice_model* model = sluice_load(data_path("models/kimi").c_str(), nullptr);
  EXPECT_EQ(sluice_submit(model, "{", 1), nullptr);
  const std::string body = chat_body(R"("max_tokens": 2, "ignore_eos": true)");
  sluice_request* request = sluice_submit(model, body.data(), body.size());
  sluice_free_model(model);
  const char* event = nullptr;
  ASSERT_EQ(sluice_next(request, &event), SLUICE_OK);
  EXPECT_EQ(nlohmann::json::parse(event)["usage"]["completion_tokens"], 2);
  EXPECT_EQ(sluice_cancel(request), SLUICE_OK);
  EXPECT_EQ(sluice_next(request, &event), SLUICE_OK);
  EXPECT_EQ(event, nullptr);
  sluice_free_request(request);
}

TEST(CApi, FailuresAreResults) {
  EXPECT_EQ(sluice_load("/absent/model", nullptr), nullptr);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "/absent/model", sluice_last_error());
  EXPECT_EQ(sluice_prefill(nullptr, nullptr, 0, nullptr, nullptr), SLUICE_FAILED);
  EXPECT_STREQ(sluice_last_error(), "'sequence' is NULL");
}

}  // namespace
}  // namespace sluice::api
