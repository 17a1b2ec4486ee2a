#pragma once

#include <memory>

#include "session/dialects/body.h"
#include "session/generation_params.h"
#include "session/json_text.h"
#include "session/model_card.h"
#include "session/pooled_request.h"
#include "session/request_error.h"
#include "session/response_store.h"

namespace sluice::session {

// Writes the response to one request in its API dialect, as one body or as a stream of events.
class Writer {
 public:
  virtual ~Writer() = default;

  // Called before any other member. The prompts stay valid as long as the writer is used.
  virtual void note_prompts(std::span<const std::vector<Token>> /*prompts*/) {}

  virtual JsonText whole(const Completion& completion) = 0;

  // The members below stream a response, and return the events to send. A choice's blocks come one after the
  // other, and a token's logprobs come before its text.
  virtual std::string_view stream_type() const { return "text/event-stream; charset=utf-8"; }
  virtual std::string begin(std::size_t prompt_tokens) = 0;
  virtual std::string heartbeat(const Prefill& prefill) = 0;
  virtual void note_logprobs(std::size_t /*choice*/, const TokenLogprobs& /*score*/) {}
  virtual std::string open(std::size_t choice, const ContentBlock& block) = 0;
  virtual std::string grow(std::size_t choice, const ContentBlock& block, std::string_view more) = 0;
  virtual std::string close(std::size_t choice, const ContentBlock& block) = 0;
  virtual std::string end(const Completion& completion) = 0;
  virtual std::string abort(const RequestError& error) = 0;

  // Whether a client that asked for a stream expects this error as an event within the stream.
  virtual bool streams(const RequestError& /*refusal*/) const { return false; }
};

struct ParsedRequest {
  GenerationParams params;
  std::unique_ptr<Writer> writer;
};

// The parsers of the API dialects. Each throws an Error that names the field at fault.
ParsedRequest read_chat_completion(const Body& body, const ServedModel& model);
ParsedRequest read_completion(const Body& body, const ServedModel& model);
ParsedRequest read_message(const Body& body, const ServedModel& model);
// The store must outlive the request. `charge` is called with the memory of what is read from it.
ParsedRequest read_response(const Body& body, const ServedModel& model, ResponseStore& store,
                            const MemoryCharge& charge);

// llama.cpp's /infill.
ParsedRequest read_infill(const Body& body, const ServedModel& model);

// What bounds the tokenizing of a request for embeddings or scores.
struct PoolingLimits {
  RequestMemory::Lease& lease;
  std::size_t longest_prompt;
};

struct ParsedPooling {
  PoolingParams params;
  std::function<JsonText(const Pooled&)> write;
};

ParsedPooling read_embeddings(const Body& body, const ServedModel& model, const PoolingLimits& limits);
ParsedPooling read_rerank(const Body& body, const ServedModel& model, const PoolingLimits& limits);

// Describes a model in a form that both OpenAI's and Anthropic's clients accept.
JsonText model_entry(const ModelCard& model);
// The list of models for OpenAI's and Anthropic's clients. It includes Codex's format too.
JsonText model_list(std::span<const ModelCard> models);

JsonText openai_error(const RequestError& error);
JsonText anthropic_error(const RequestError& error);

}  // namespace sluice::session
