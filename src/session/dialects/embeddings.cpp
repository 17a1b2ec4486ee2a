// Embeddings in OpenAI's and Ollama's APIs, and reranking in the API that Jina, Cohere and vLLM share.
#include <numeric>

#include "base/base64.h"
#include "base/numeric.h"
#include "session/dialects/ollama.h"
#include "session/dialects/settings.h"

namespace sluice::session {
namespace {

constexpr std::size_t kMaxInputs = 2048;
// A reranker's result is copied into each of the nested parts of the response.
constexpr std::size_t kCopiesOfResult = 5;
constexpr std::size_t kMemoryPerResult = kCopiesOfResult * 128;

std::vector<Field> inputs_of(const Field& list) {
  list.require(list.value().is_string() || list.value().is_list(), "a string or a list of strings");
  if (list.value().is_string()) return {list};
  if (list.value().as_list().size() > kMaxInputs)
    list.refuse(fmt::format("has more than {} items", kMaxInputs));
  return list.items();
}

// Tokenizes a request's inputs one after another, and charges their memory.
class InputReader {
 public:
  explicit InputReader(const PoolingLimits& limits) : limits_(limits) {}

  // Returns what `tokenize` gives for the input, which makes a text of `bytes`, unless that is too long.
  template <class Tokenize>
  std::vector<Token> read(const Field& input, std::size_t bytes, const Tokenize& tokenize) {
    // Only the longest text counts. The lease's scratch is the tokenizer's, which needs it at the same time.
    limits_.lease.take(kMemoryPerTextByte * saturating_sub(bytes, longest_text_));
    longest_text_ = std::max(longest_text_, bytes);
    try {
      std::vector<Token> ids = tokenize();
      if (ids.empty()) input.refuse("is empty");
      if (ids.size() > limits_.longest_prompt) throw too_long(input, std::to_string(ids.size()));
      limits_.lease.take(sizeof(Token) * ids.size());
      ids.shrink_to_fit();
      return ids;
    } catch (const TooManyTokens& excess) {
      throw too_long(input, fmt::format("at least {}", excess.at_least()));
    }
  }

 private:
  RequestError too_long(const Field& input, const std::string& tokens) const {
    return {400, RequestError::kTooLong,
            fmt::format("'{}' is too long: {} tokens > {} maximum", input.path(), tokens,
                        limits_.longest_prompt)};
  }

  const PoolingLimits& limits_;
  std::size_t longest_text_ = 0;
};

struct TextOptions {
  const char* key = "input";
  bool truncates = false;
  bool is_base64 = false;
};

PoolingParams read_texts(const Body& body, const TextOptions& options, const ServedModel& model,
                         const PoolingLimits& limits) {
  const Pooling& pooling = model.pooling;
  if (!pooling.embeds()) fail("'{}' is not an embedding model", model.name);
  PoolingParams params{{}, model.hidden_size, read_cache_salt(body)};
  if (const Field dimensions = body["dimensions"]; !dimensions.is_absent()) {
    params.dimensions = dimensions.whole_number(1, static_cast<double>(model.hidden_size));
  } else if (pooling.dimensions != 0) {
    params.dimensions = std::min(pooling.dimensions, model.hidden_size);
  }
  // A value is held as a float, and in the nested parts of the response.
  const std::size_t memory_per_value = options.is_base64 ? 32 : 64;
  // Cutting a message would cut off the end of its template.
  const bool truncates = options.truncates && !pooling.embeds_messages;
  const TextModel text = model.text_for(limits.lease, truncates ? SIZE_MAX : limits.longest_prompt);
  InputReader reader(limits);
  for (const Field& input : inputs_of(body[options.key])) {
    // By default LangChain sends the ids of OpenAI's tokenizer, which mean something else to this model.
    if (input.value().is_number() || input.value().is_list())
      input.refuse("must be text, and not token ids; in LangChain, set check_embedding_ctx_length=False");
    limits.lease.take(memory_per_value * params.dimensions);
    params.prompts.push_back(reader.read(input, pooling.prompt.size() + input.string().size(), [&] {
      if (pooling.embeds_messages) return text.embedding_message(pooling.prompt, input.string());
      return text.embedding_prompt(pooling.prompt + std::string(input.string()),
                                   truncates ? limits.longest_prompt : SIZE_MAX);
    }));
  }
  return params;
}

bool takes_instruction(const TextModel& text) {
  return text.rank_text({"", "", "a"}).str() != text.rank_text({"", "", "b"}).str();
}

JsonText pooled_usage(const Pooled& pooled) {
  return object({{"prompt_tokens", pooled.tokens}, {"total_tokens", pooled.tokens}});
}

JsonText as_base64(std::span<const float> values) {
  return to_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
}

}  // namespace

ParsedPooling read_embeddings(const Body& body, const ServedModel& model, const PoolingLimits& limits) {
  const std::string_view format = body["encoding_format"].string_or_empty();
  if (!format.empty() && format != "float" && format != "base64")
    body["encoding_format"].refuse("must be float or base64");
  PoolingParams params = read_texts(body, {.is_base64 = format == "base64"}, model, limits);
  if (params.prompts.empty()) body["input"].refuse("is empty");
  return {std::move(params), [&model, is_base64 = format == "base64"](const Pooled& pooled) {
            std::vector<JsonText> data(pooled.values.size());
            for (std::size_t index = 0; index < data.size(); ++index) {
              const std::vector<float>& values = pooled.values[index];
              data[index] = object({{"object", "embedding"},
                                    {"index", index},
                                    {"embedding", is_base64 ? as_base64(values) : JsonText::array(values)}});
            }
            return object({{"object", "list"},
                           {"data", JsonText::array(data)},
                           {"model", model.name},
                           {"usage", pooled_usage(pooled)}});
          }};
}

ParsedPooling read_ollama_embed(const Body& body, const ServedModel& model, const PoolingLimits& limits) {
  read_ollama_options(body, model);  // none of which changes an embedding
  const bool truncates = body["truncate"].boolean_or(true);
  // A request without input only loads the model.
  PoolingParams params = body["input"].value().is_truthy()
                             ? read_texts(body, {.truncates = truncates}, model, limits)
                             : PoolingParams();
  return {std::move(params), [&model](const Pooled& pooled) {
            std::vector<JsonText> embeddings(pooled.values.size());
            std::ranges::transform(pooled.values, embeddings.begin(), JsonText::array<std::vector<float>>);
            return object({{"model", model.name},
                           {"embeddings", JsonText::array(embeddings)},
                           {"total_duration", nanoseconds(pooled.seconds)},
                           {"prompt_eval_count", pooled.tokens}});
          }};
}

ParsedPooling read_ollama_embedding(const Body& body, const ServedModel& model, const PoolingLimits& limits) {
  read_ollama_options(body, model);
  body["prompt"].string();
  return {read_texts(body, {.key = "prompt"}, model, limits), [](const Pooled& pooled) {
            return object({{"embedding", JsonText::array(pooled.values.front())}});
          }};
}

ParsedPooling read_rerank(const Body& body, const ServedModel& model, const PoolingLimits& limits) {
  if (!model.pooling.ranks()) fail("'{}' is not a reranker", model.name);
  RankedPair pair{body["query"].string(), {}, body["instruction"].string_or_empty()};
  if (!pair.instruction.empty() && !takes_instruction(model.text))
    body["instruction"].refuse("has no place in the model's template");
  if (pair.instruction.empty()) pair.instruction = model.pooling.prompt;
  const TextModel text = model.text_for(limits.lease, limits.longest_prompt);
  InputReader reader(limits);
  const bool returns_documents = body["return_documents"].boolean_or(false);
  PoolingParams params{{}, 1, read_cache_salt(body)};
  std::vector<JsonText> documents;
  for (const Field& given : inputs_of(body["documents"])) {
    const Field document = given.value().is_mapping() ? given["text"] : given;
    pair.document = document.string();
    const std::size_t bytes = pair.query.size() + pair.document.size() + pair.instruction.size();
    params.prompts.push_back(
        reader.read(document, bytes, [&] { return text.tokenizer().encode(text.rank_text(pair)); }));
    documents.push_back(only_if(returns_documents, object({{"text", pair.document}})));
    limits.lease.take(kMemoryPerResult +
                      (returns_documents ? kCopiesOfResult * documents.back().str().size() : 0));
  }
  const std::size_t most = body["top_n"].is_absent() ? kMaxInputs : body["top_n"].whole_number(1);
  return {std::move(params), [&model, most, documents = std::move(documents)](const Pooled& pooled) {
            std::vector<std::size_t> order(documents.size());
            std::iota(order.begin(), order.end(), 0);
            const auto score_of = [&](std::size_t index) { return pooled.values[index].front(); };
            std::ranges::stable_sort(order, std::greater(), score_of);
            std::vector<JsonText> results(std::min(most, order.size()));
            for (std::size_t i = 0; i < results.size(); ++i) {
              results[i] = object({{"index", order[i]},
                                   {"relevance_score", score_of(order[i])},
                                   {"document", documents[order[i]]}});
            }
            return object({{"id", new_id("rerank-")},
                           {"model", model.name},
                           {"results", JsonText::array(results)},
                           {"usage", pooled_usage(pooled)}});
          }};
}

}  // namespace sluice::session
