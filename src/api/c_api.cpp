#include <sluice/sluice.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <sluice/sluice.hpp>

namespace api = sluice::api;

// NOLINTBEGIN(readability-identifier-naming)
struct sluice_model {
  api::Model value;
};

struct sluice_request {
  api::Request value;
  std::optional<std::string> event = {};
};
struct sluice_sequence {
  api::Sequence value;
};
// NOLINTEND(readability-identifier-naming)

namespace {

thread_local std::array<char, 2048> last_error = {};  // of fixed size, so that reporting cannot fail

// No exception may reach C.
template <class Result, class Work>
Result or_else(Result failure, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    std::snprintf(last_error.data(), last_error.size(), "out of memory");
  } catch (const std::exception& error) {
    std::snprintf(last_error.data(), last_error.size(), "%s", error.what());
  }
  return failure;
}

template <class Work>
auto or_null(const Work& work) {
  return or_else<decltype(work())>(nullptr, work);
}

template <class T>
T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw api::Error(std::string("'") + name + "' is NULL");
  return pointer;
}

template <class T>
std::span<const T> span_of(const T* items, std::size_t count, const char* name) {
  return {count == 0 ? items : given(items, name), count};
}

std::string_view text_of(const char* text, std::size_t size) {
  return {span_of(text, size, "text").data(), size};
}

const api::Model& model_of(const sluice_model* model) { return given(model, "model")->value; }

template <class Handle>
auto& sequence_of(Handle* sequence) {
  return given(sequence, "sequence")->value;
}

// Copies the items for the C caller to own. A zero follows the last, so that the allocation is never empty.
template <class Items>
auto* handed_over(const Items& items, std::size_t* count) {
  using T = typename Items::value_type;
  *given(count, "count") = items.size();
  auto* copy = static_cast<T*>(std::calloc(items.size() + 1, sizeof(T)));
  if (copy == nullptr) throw std::bad_alloc();
  std::ranges::copy(items, copy);
  return copy;
}

// Lends the items to the C caller. The result is never null, which would mean failure.
template <class T>
const T* lent(std::span<const T> items, std::size_t* count) {
  static constexpr T kNothing = {};
  *given(count, "count") = items.size();
  return items.empty() ? &kNothing : items.data();
}

api::Progress progress_to(sluice_on_progress callback, void* user) {
  if (callback == nullptr) return {};
  return [=](std::uint64_t done, std::uint64_t total) { return callback(done, total, user); };
}

sluice_status status_of(api::End end) {
  switch (end) {
    case api::End::kStopToken:
      return SLUICE_STOP_TOKEN;
    case api::End::kMaxTokens:
      return SLUICE_MAX_TOKENS;
    case api::End::kContextFull:
      return SLUICE_CONTEXT_FULL;
    case api::End::kCancelled:
      break;
  }
  return SLUICE_CANCELLED;
}

}  // namespace

const char* sluice_version() { return api::version(); }

const char* sluice_last_error() { return last_error.data(); }

void sluice_on_warning(void (*handler)(const char* message, void* user), void* user) {
  if (handler == nullptr) return api::on_warning({});
  api::on_warning([=](std::string_view message) { handler(std::string(message).c_str(), user); });
}

sluice_model* sluice_load(const char* name, const sluice_load_options* options) {
  return or_null([&] {
    const sluice_load_options own = options != nullptr ? *options : sluice_load_options{};
    const auto or_empty = [](const char* text) { return text != nullptr ? text : ""; };
    return new sluice_model{api::Model(
        given(name, "name"),
        {own.threads, own.memory, own.exact, own.cuda, or_empty(own.quantize), or_empty(own.chat_template),
         progress_to(own.on_progress, own.user), or_empty(own.pooling)})};
  });
}

void sluice_free_model(sluice_model* model) { delete model; }

size_t sluice_context_length(const sluice_model* model) {
  return or_else<size_t>(0, [&] { return model_of(model).context_length(); });
}

sluice_status sluice_advised_options(const sluice_model* model, sluice_generate_options* options) {
  return or_else(SLUICE_FAILED, [&] {
    const auto [own, max_tokens, ignore_stop_tokens] =
        api::GenerateOptions{model_of(model).advised_sampling()};
    *given(options, "options") = {own.temperature,
                                  own.top_k,
                                  own.top_p,
                                  own.min_p,
                                  own.repetition_penalty,
                                  own.presence_penalty,
                                  own.frequency_penalty,
                                  own.seed,
                                  max_tokens,
                                  ignore_stop_tokens};
    return SLUICE_OK;
  });
}

sluice_token* sluice_tokenize(const sluice_model* model, const char* text, size_t size, size_t* count) {
  return or_null([&] { return handed_over(model_of(model).tokenize(text_of(text, size)), count); });
}

sluice_token* sluice_raw_prompt(const sluice_model* model, const char* text, size_t size, size_t* count) {
  return or_null([&] { return handed_over(model_of(model).raw_prompt(text_of(text, size)), count); });
}

sluice_token* sluice_chat_prompt(const sluice_model* model, const sluice_message* messages, size_t size,
                                 size_t* count) {
  return or_null([&] {
    std::vector<api::Message> own;
    for (const sluice_message& message : span_of(messages, size, "messages"))
      own.push_back({given(message.role, "role"), given(message.content, "content")});
    return handed_over(model_of(model).chat_prompt(own), count);
  });
}

char* sluice_detokenize(const sluice_model* model, const sluice_token* tokens, size_t count, size_t* size) {
  return or_null([&] {
    return handed_over(model_of(model).detokenize(span_of(tokens, count, "tokens")), given(size, "size"));
  });
}

void sluice_free(void* result) { std::free(result); }

sluice_request* sluice_submit(const sluice_model* model, const char* body, size_t size) {
  return or_null([&] { return new sluice_request{model_of(model).submit(text_of(body, size))}; });
}

sluice_request* sluice_embed(const sluice_model* model, const char* body, size_t size) {
  return or_null([&] { return new sluice_request{model_of(model).embed(text_of(body, size))}; });
}

sluice_request* sluice_rerank(const sluice_model* model, const char* body, size_t size) {
  return or_null([&] { return new sluice_request{model_of(model).rerank(text_of(body, size))}; });
}

sluice_status sluice_next(sluice_request* request, const char** event) {
  return or_else(SLUICE_FAILED, [&] {
    *given(event, "event") = nullptr;
    std::optional<std::string>& kept = given(request, "request")->event;
    kept = request->value.next();
    if (kept) *event = kept->c_str();
    return SLUICE_OK;
  });
}

sluice_status sluice_cancel(sluice_request* request) {
  return or_else(SLUICE_FAILED, [&] {
    given(request, "request")->value.cancel();
    return SLUICE_OK;
  });
}

void sluice_free_request(sluice_request* request) { delete request; }

sluice_sequence* sluice_new_sequence(const sluice_model* model) {
  return or_null([&] { return new sluice_sequence{model_of(model).new_sequence()}; });
}

sluice_sequence* sluice_fork(const sluice_sequence* sequence) {
  return or_null([&] { return new sluice_sequence{sequence_of(sequence).fork()}; });
}

sluice_sequence* sluice_restore(const sluice_model* model, const char* file) {
  return or_null([&] { return new sluice_sequence{model_of(model).restore(given(file, "file"))}; });
}

sluice_status sluice_save(const sluice_sequence* sequence, const char* file) {
  return or_else(SLUICE_FAILED, [&] {
    sequence_of(sequence).save(given(file, "file"));
    return SLUICE_OK;
  });
}

void sluice_free_sequence(sluice_sequence* sequence) { delete sequence; }

const sluice_token* sluice_tokens(const sluice_sequence* sequence, size_t* count) {
  return or_null([&] { return lent(sequence_of(sequence).tokens(), count); });
}

const float* sluice_logits(sluice_sequence* sequence, size_t* count) {
  return or_null([&] { return lent(sequence_of(sequence).logits(), count); });
}

sluice_status sluice_prefill(sluice_sequence* sequence, const sluice_token* tokens, size_t count,
                             sluice_on_progress on_progress, void* user) {
  return or_else(SLUICE_FAILED, [&] {
    const bool is_done =
        sequence_of(sequence).prefill(span_of(tokens, count, "tokens"), progress_to(on_progress, user));
    return is_done ? SLUICE_OK : SLUICE_CANCELLED;
  });
}

sluice_status sluice_generate(sluice_sequence* sequence, const sluice_generate_options* options,
                              sluice_on_token on_token, void* user) {
  return or_else(SLUICE_FAILED, [&] {
    const sluice_generate_options& own = *given(options, "options");
    const api::Sampling sampling = {
        own.temperature,       own.top_k, own.top_p, own.min_p, own.repetition_penalty, own.presence_penalty,
        own.frequency_penalty, own.seed};
    const auto pass_on = [&](api::Token token, std::string_view text) {
      return on_token == nullptr || on_token(token, std::string(text).c_str(), text.size(), user);
    };
    return status_of(
        sequence_of(sequence).generate({sampling, own.max_tokens, own.ignore_stop_tokens}, pass_on));
  });
}
