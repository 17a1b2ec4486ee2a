// Sluice's C++ API. The manual's page on the library has an example.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)

namespace sluice::api {

using Token = std::int32_t;

// The exception that any call throws on failure. Its message names the file, tensor or setting, and the
// cause. std::bad_alloc on the calling thread, and exceptions from callbacks, pass through unchanged.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Returns the library's version, such as "0.2.0".
const char* version();

// Sends the whole process's warnings to `handler`, or to standard error if `handler` is empty. The handler
// may be called from any thread, and must not call this API.
void on_warning(std::function<void(std::string_view message)> handler);

// A progress callback. It returns false to stop the work.
using Progress = std::function<bool(std::uint64_t done, std::uint64_t total)>;

struct LoadOptions {
  std::size_t threads = 0;         // 0 uses one thread per core
  std::uint64_t memory = 0;        // the whole process's budget in bytes; 0 uses most of the free memory
  bool exact = false;              // keeps activations and the KV cache in f32
  bool cuda = false;               // uses the CUDA backend (compiled and emulated, not yet run on a GPU)
  std::string quantize = {};       // a type such as "Q4_K_M", to convert the weights to as they are loaded
  std::string chat_template = {};  // a Jinja file that replaces the model's
  // Reports progress in bytes, first of any download and then of the load. Stopping it throws an Error.
  Progress on_progress = {};
  // "mean", "last", "rank" or "none" overrides whether the files say that the model embeds or reranks.
  std::string pooling = {};
};

struct Message {
  std::string role;
  std::string content;
};

// Sampling parameters. The defaults sample from the model's unmodified distribution.
struct Sampling {
  float temperature = 1;  // 0 picks the most probable token
  std::size_t top_k = 0;  // 0 disables top-k
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::uint64_t seed = 0;
};

struct GenerateOptions {
  Sampling sampling = {};
  std::size_t max_tokens = std::numeric_limits<std::size_t>::max();
  bool ignore_stop_tokens = false;
};

enum class End { kStopToken, kMaxTokens, kContextFull, kCancelled };

// A token callback. `text` is the text that the token completes, in whole UTF-8 characters. The callback
// returns false to end the reply.
using OnToken = std::function<bool(Token token, std::string_view text)>;

// A list of tokens and the model's state for them (KV cache and recurrent state). The logits are
// bit-identical however the tokens were divided among calls, forked, saved or restored. A sequence keeps its
// model alive.
//
// Only one thread at a time may use a sequence. Different sequences of one model may be used from different
// threads, and are then batched. A moved-from sequence may only be assigned to or destroyed.
class Sequence {
 public:
  Sequence(Sequence&& other) noexcept;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  // Returns an independent copy, which shares all memory with this sequence until one of them is extended.
  Sequence fork() const;

  // Returns the tokens so far. The span is valid until the sequence changes.
  std::span<const Token> tokens() const;

  // Appends tokens and computes their state. Returns false if `on_progress` stopped it. After a stop or a
  // failure the sequence is still usable, and tokens() shows how far it got.
  bool prefill(std::span<const Token> tokens, const Progress& on_progress = {});

  // Returns the logits for the next token. The span is valid until the sequence changes.
  std::span<const float> logits();

  // Appends sampled tokens, each before it is passed to the callback. A stop token is neither appended nor
  // passed on. The callback may fork or save the sequence, but not extend it. The engine runs ahead of the
  // callback, so such a fork, or a sequence whose callback stops the reply, may compute the reply once more.
  End generate(const GenerateOptions& options, const OnToken& on_token);

  // Saves the sequence atomically. The file contains the tokens, so only its owner may read it.
  void save(const std::filesystem::path& file) const;

 private:
  friend class Model;
  class [[gnu::visibility("hidden")]] Impl;
  explicit Sequence(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// A request in progress. It keeps its model alive, and destroying it cancels the request. A
// moved-from request may only be assigned to or destroyed.
class Request {
 public:
  Request(Request&& other) noexcept;
  Request& operator=(Request&& other) noexcept;
  ~Request();

  // Waits for the next event and returns it as JSON. With "stream": true the events are chat.completion.chunk
  // objects; otherwise there is one chat.completion. Returns nullopt after the last event, after an Error,
  // and once the request has been cancelled. Only one thread at a time may call this.
  std::optional<std::string> next();
  // Ends the request. Any thread may call this, also while another waits in next().
  void cancel();

 private:
  friend class Model;
  class [[gnu::visibility("hidden")]] Impl;
  explicit Request(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// A loaded model. Copies share it, and any thread may use it.
class Model {
 public:
  // `name` is a folder, a .gguf file, or a name on the Hugging Face hub, which is downloaded once.
  explicit Model(const std::string& name, const LoadOptions& options = {});

  std::size_t context_length() const;
  // Returns the default sampling parameters from the model's files, or else those published for its family,
  // with a random seed.
  Sampling advised_sampling() const;

  // Tokenizes plain text. No token is added, and the spelling of a special token is treated as ordinary text.
  std::vector<Token> tokenize(std::string_view text) const;
  // Tokenizes a prompt, recognizing special tokens, and starts it with a BOS if the model expects one.
  std::vector<Token> raw_prompt(std::string_view text) const;
  // Applies the model's chat template to a conversation, including the generation prompt, and tokenizes it.
  std::vector<Token> chat_prompt(std::span<const Message> messages) const;
  std::string detokenize(std::span<const Token> tokens) const;

  // Starts a request and returns at once. `body` is the JSON that the server accepts at /v1/chat/completions.
  // Requests are batched with each other and with sequences, and share an in-memory prefix cache. Its
  // messages may have images, as data URLs.
  Request submit(std::string_view body) const;
  // These start a request with the JSON of /v1/embeddings or /v1/rerank. Its one event is the response.
  Request embed(std::string_view body) const;
  Request rerank(std::string_view body) const;

  Sequence new_sequence() const;
  // Loads a saved sequence. Throws if the file is damaged or belongs to another model. If its state was
  // computed with different arithmetic (another processor, precision or release), the state is recomputed
  // from the tokens, with a warning.
  Sequence restore(const std::filesystem::path& file) const;

 private:
  friend class Request;
  friend class Sequence;
  struct [[gnu::visibility("hidden")]] Impl;

  std::shared_ptr<Impl> impl_;
};

}  // namespace sluice::api

#pragma GCC visibility pop
