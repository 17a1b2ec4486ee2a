#include <unistd.h>

#include <random>

#include "cli/interrupt.h"
#include "cli/line_editor.h"
#include "cli/progress_line.h"
#include "cli/serving.h"
#include "cli/standard_streams.h"
#include "text/stream_decoder.h"

namespace sluice::cli {
namespace {

Sampling choose_sampling(const Checkpoint& checkpoint, const SamplingOptions& options) {
  Sampling sampling = Sampling::advised_by(checkpoint);
  // Asking for a filter means asking to sample.
  if (sampling.temperature == 0 && (options.top_k || options.top_p || options.min_p))
    sampling.temperature = 1;
  sampling.temperature = options.temperature.value_or(sampling.temperature);
  sampling.top_k = options.top_k.value_or(sampling.top_k);
  sampling.top_p = options.top_p.value_or(sampling.top_p);
  sampling.min_p = options.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = options.repetition_penalty.value_or(sampling.repetition_penalty);
  sampling.presence_penalty = options.presence_penalty.value_or(sampling.presence_penalty);
  sampling.frequency_penalty = options.frequency_penalty.value_or(sampling.frequency_penalty);
  sampling.seed = options.seed.value_or(std::random_device()());
  sampling.check();
  return sampling;
}

void report(const Reply& reply, std::size_t prompt_tokens) {
  if (reply.end == Reply::End::kContextFull) warn("the reply was cut off, since the model's context is full");
  if (reply.end == Reply::End::kMemoryFull) warn("the reply was cut off, since memory is full; see --memory");
  if (isatty(STDERR_FILENO) == 0 || reply.tokens.size() < 2) return;
  const std::size_t computed = prompt_tokens - reply.reuse.tokens;
  const std::size_t steps = reply.tokens.size() - (reply.end == Reply::End::kStopToken ? 0 : 1);
  const std::size_t drafts = reply.accepted_drafts + reply.rejected_drafts;
  const std::string reused = fmt::format(" after {} reused{}", reply.reuse.tokens,
                                         reply.reuse.tier == Tier::kDisk ? " from disk" : "");
  fmt::print(stderr, "[prompt: {} tokens{}, {:.1f}/s; reply: {} tokens, {:.1f}/s{}]\n", computed,
             reply.reuse.tokens == 0 ? "" : reused, static_cast<double>(computed) / reply.prefill_seconds,
             reply.tokens.size(), static_cast<double>(steps) / reply.decode_seconds,
             drafts == 0 ? "" : fmt::format("; {} of {} drafts accepted", reply.accepted_drafts, drafts));
}

Request request_for(std::span<const Message> messages, const TextModel& text, Request settings) {
  settings.prompt = text.chat_prompt(messages).ids;
  Boundaries boundaries = text.boundaries(messages, settings.prompt);
  settings.snapshot_at = {boundaries.preamble, boundaries.history};
  settings.message_ends = std::move(boundaries.message_ends);
  return settings;
}

Request raw_request_for(std::string_view said, const TextModel& text, Request settings) {
  settings.prompt = text.raw_prompt(said);
  return settings;
}

// Streams the reply to standard output. Returns its text, as far as it came before any Ctrl-C.
std::string answer(Engine& engine, const TextModel& text, Request request, const InterruptGuard& guard) {
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  std::string said;
  const auto say = [&](const std::string& piece) {
    said += piece;
    print(on_terminal ? printable(piece) : piece);
  };
  ProgressLine line("Reading the prompt", ProgressLine::Unit::kTokens);
  StreamDecoder decoder(text.tokenizer());

  const std::size_t prompt_tokens = request.prompt.size();
  request.on_prefill = [&](std::size_t done, std::size_t total) {
    line.update(done, total);
    return !guard.interrupted();
  };
  request.on_token = [&](Token token, std::span<const float> /*logits*/) {
    say(decoder.push(token));
    return !guard.interrupted();
  };
  const Reply reply = engine.generate(std::move(request));
  line.erase();
  say(decoder.finish());
  if (!said.ends_with('\n')) print("\n");
  report(reply, prompt_tokens);
  return said;
}

std::vector<Message> opening_messages(const RunOptions& options) {
  if (!options.system) return {};
  return {{"system", *options.system}};
}

// Adds the user's message and the reply. A message that fails, or gets no reply, is not kept.
void take_turn(const std::string& said, Engine& engine, const TextModel& text, const Request& settings,
               std::vector<Message>& messages) {
  std::vector<Message> extended = messages;
  extended.push_back({"user", said});
  const InterruptGuard guard;
  const std::string reply = answer(engine, text, request_for(extended, text, settings), guard);
  if (reply.empty() && guard.interrupted()) return;
  extended.push_back({"assistant", reply});
  messages = std::move(extended);
  engine.expect(text.next_turn_start(messages));
}

void chat(const RunOptions& options, Engine& engine, const TextModel& text, const Request& settings) {
  fmt::print(stderr, "Ctrl-C stops a reply, /clear starts afresh, Ctrl-D or /exit leaves.\n");
  LineEditor editor;
  std::vector<Message> messages = opening_messages(options);
  while (const std::optional<std::string> said = editor.read_message()) {
    if (*said == "/exit") break;
    if (*said == "/clear") messages = opening_messages(options);
    if (*said == "/clear" || said->empty()) continue;
    try {
      if (options.raw) {
        answer(engine, text, raw_request_for(*said, text, settings), InterruptGuard());
      } else {
        take_turn(*said, engine, text, settings, messages);
      }
    } catch (const Error& error) {
      fmt::print(stderr, "sluice: error: {}\n", error.what());
    }
  }
}

// Nothing if the user is to be asked.
std::optional<Request> single_request(const RunOptions& options, const TextModel& text,
                                      const Request& settings) {
  if (!options.prompt && !options.prompt_file && isatty(STDIN_FILENO) != 0) return std::nullopt;
  const std::string said = options.prompt ? *options.prompt : read_input(options.prompt_file.value_or("-"));
  if (said.empty()) fail("the prompt is empty");
  if (options.raw) return raw_request_for(said, text, settings);
  std::vector<Message> messages = opening_messages(options);
  messages.push_back({"user", said});
  return request_for(messages, text, settings);
}

// Returns whether Ctrl-C broke off the one reply.
bool converse(const RunOptions& options) {
  Serving serving(options.serving);
  const Checkpoint& checkpoint = serving.open().checkpoint;
  const TextModel text = read_text_model(checkpoint, options.serving.model.chat_template);
  if (!options.raw && !text.has_chat_template()) {
    fail("{}: has no chat template; give one with --chat-template, or continue plain text with --raw",
         options.serving.model.model);
  }
  serving.check_draft_model(text.tokenizer());
  Request settings;
  settings.sampling = choose_sampling(checkpoint, options.sampling);
  settings.max_tokens = options.max_tokens.value_or(settings.max_tokens);
  if (!options.ignore_eos) settings.stop_tokens = text.stop_tokens();
  std::optional<Request> request = single_request(options, text, settings);

  Engine& engine = serving.start(1);
  if (!request) {
    chat(options, engine, text, settings);
    return false;
  }
  const InterruptGuard guard;
  answer(engine, text, std::move(*request), guard);
  return guard.interrupted();
}

}  // namespace

// The signal is passed on once the progress has been saved.
void run(const RunOptions& options) {
  if (converse(options)) std::raise(SIGINT);
}

}  // namespace sluice::cli
