#include <unistd.h>

#include "base/base64.h"
#include "base/unicode.h"
#include "cli/chat_commands.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/line_editor.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "loading/serving.h"
#include "session/active_request.h"

namespace sluice::cli {
namespace {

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

// Shows a reply as it arrives: the answer on standard output, and any reasoning on standard error.
class ReplyPrinter {
 public:
  void add(const ReplyPiece& piece) {
    const bool was_reasoning = std::exchange(is_reasoning_, piece.kind == ReplyPiece::Kind::kReasoning);
    if (was_reasoning != is_reasoning_) std::fputs(is_reasoning_ ? "[reasoning] " : "\n\n", stderr);
    if (is_reasoning_) {
      std::fputs(printable(piece.text).c_str(), stderr);
      return;
    }
    answer_ += piece.text;
    print(is_on_terminal_ ? printable(piece.text) : piece.text);
  }

  std::string finish() && {
    if (!answer_.ends_with('\n')) print("\n");
    return std::move(answer_);
  }

 private:
  bool is_on_terminal_ = isatty(STDOUT_FILENO) != 0;
  bool is_reasoning_ = false;
  std::string answer_;
};

// Turns the user's messages into requests, with the settings that the flags give.
class RequestBuilder {
 public:
  RequestBuilder(const RunOptions& options, session::ServedModel model)
      : options_(options), model_(std::move(model)) {}

  // Builds the request. With --raw, the prompt is only the last message's text.
  session::PreparedRequest prepare(std::span<const Message> messages) {
    session::GenerationParams params{.max_tokens = options_.max_tokens.value_or(SIZE_MAX),
                                     .ignore_eos = options_.ignore_eos,
                                     .stream = true};
    if (options_.raw) {
      params.prompts.emplace_back(model_.text.raw_prompt(messages.back().content));
    } else {
      params.chat = chat_body(messages);
    }
    return {std::move(params), model_, lease_};
  }

  // What the next prompt will start with. Unlike a server, the chat knows how it will send a reply back.
  Prompt next_turn_start(std::span<const Message> messages) const {
    return options_.raw ? Prompt() : model_.text.next_turn_start(model_.read_chat(chat_body(messages)));
  }

 private:
  const RunOptions& options_;
  session::ServedModel model_;
  session::RequestMemory memory_{session::RequestMemory::kUnlimited};
  session::RequestMemory::Lease lease_{memory_};
};

// Prints the reply and returns its answer text, which Ctrl-C may have cut short.
std::string answer(Engine& engine, session::PreparedRequest prepared, const InterruptGuard& guard) {
  constexpr std::chrono::milliseconds kInterruptLatency(20);
  session::ActiveRequest request(prepared, engine);
  ProgressLine line("Reading the prompt", ProgressLine::Unit::kTokens);
  ReplyPrinter printer;
  for (session::ActiveRequest::Update update; !update.is_over;) {
    if (guard.interrupted()) request.cancel();
    const session::Prefill before = update.prefill;
    update = request.next(kInterruptLatency);
    if (update.prefill != before) line.update(update.prefill.done, update.prefill.total);
    for (const session::Generation::Step& step : update.steps) {
      for (const ReplyPiece& piece : step.pieces) printer.add(piece);
    }
  }
  line.erase();
  if (request.reply(0).end != Reply::End::kCancelled) request.finish();  // which throws if it has failed
  std::string said = std::move(printer).finish();
  report(request.reply(0), prepared.prompts[0].size());
  return said;
}

std::vector<Message> opening_messages(const RunOptions& options) {
  if (!options.system) return {};
  return {{"system", *options.system}};
}

Message message_with_pictures(const RunOptions& options) {
  Message message{"user", ""};
  for (const std::string& path : options.images) {
    const File file(path);
    // One byte past the limit is enough for the refusal.
    std::string bytes(std::min<std::uint64_t>(file.size(), ImageLimits::kMaxFileBytes + 1), '\0');
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    message.images.emplace_back(path, to_base64(bytes));
  }
  return message;
}

// `first` has the pictures that go with the first turn.
std::vector<Message> with_user_message(std::vector<Message> messages, std::string said,
                                       const Message& first) {
  const bool is_first = messages.empty() || messages.back().role == "system";
  messages.emplace_back(is_first ? first : Message{"user", ""}).content = std::move(said);
  return messages;
}

// Replaces `messages` by `extended` and the reply to it. A message that fails, or gets no reply, is not kept.
void take_turn(std::vector<Message> extended, Engine& engine, RequestBuilder& request_builder,
               std::vector<Message>& messages) {
  const InterruptGuard guard;
  const std::string reply = answer(engine, request_builder.prepare(extended), guard);
  if (reply.empty() && guard.interrupted()) return;
  extended.push_back({"assistant", reply});
  messages = std::move(extended);
  Prompt next = request_builder.next_turn_start(messages);
  engine.expect(std::move(next.ids), "", std::move(next.images));
}

void chat(const RunOptions& options, Message first, Engine& engine, RequestBuilder& request_builder) {
  std::fputs("Ctrl-C stops a reply, Ctrl-D leaves, and /help lists the commands.\n", stderr);
  LineEditor editor;
  std::vector<Message> messages = opening_messages(options);
  while (const std::optional<std::string> said = editor.read_message()) {
    try {
      const ChatCommand command = run_chat_command(*said, options.raw, messages);
      if (command == ChatCommand::kLeave) break;
      if (command == ChatCommand::kClear) first.images.clear();
      if (command == ChatCommand::kNone && !said->empty())
        take_turn(with_user_message(messages, *said, first), engine, request_builder, messages);
    } catch (const Error& error) {
      fmt::print(stderr, "sluice: error: {}\n", printable(error.what()));
    }
  }
}

// Returns the text piped to standard input, for use together with a prompt given by a flag.
std::string piped_text(const RunOptions& options) {
  std::error_code unlike;
  if (!is_input_redirected() || equivalent(Path(options.prompt_file.value_or("")), "/dev/stdin", unlike))
    return "";
  if (!await_input(std::chrono::seconds(1))) {
    // mpirun turns even a terminal into a pipe, which would never end.
    if (options.serving.model.launch.is_under_mpirun) return "";
    std::fputs("Waiting for text on standard input. If there is none, add </dev/null.\n", stderr);
  }
  return read_input("-");
}

std::string prompt_text(const RunOptions& options) {
  if (!options.prompt && !options.prompt_file) return read_input("-");
  const std::string given = options.prompt ? *options.prompt : read_input(*options.prompt_file);
  const std::string piped = piped_text(options);
  return given + (given.empty() || piped.empty() ? "" : "\n\n") + piped;
}

// Runs a single prompt or an interactive chat. Returns whether Ctrl-C interrupted the single prompt's reply.
bool converse(const RunOptions& options) {
  Message pictures = message_with_pictures(options);
  ServingOptions chosen = options.serving;
  if (!options.images.empty()) {
    if (chosen.images.use == ImageOptions::Use::kOff) fail("--image contradicts --vision off");
    chosen.images.use = ImageOptions::Use::kOn;
  } else if (chosen.images.use == ImageOptions::Use::kAuto && !chosen.images.mmproj) {
    chosen.images.use = ImageOptions::Use::kOff;  // no picture can come later
  }
  Serving serving(chosen);
  session::ServedModel model = session::open_served_model(serving, "", options.sampling);
  model.pooling.require_lm_head();
  if (!options.raw && !model.text.has_chat_template()) {
    fail("{}: has no chat template; give one with --chat-template, or continue plain text with --raw",
         options.serving.model.model);
  }
  RequestBuilder request_builder(options, std::move(model));
  const bool is_interactive = !options.prompt && !options.prompt_file && isatty(STDIN_FILENO) != 0;
  const std::string said = is_interactive ? "Hello" : prompt_text(options);
  if (said.empty()) fail("the prompt is empty");
  // A bad prompt, or a template that cannot start a chat, is rejected here, before the download and the load.
  session::PreparedRequest first =
      request_builder.prepare(with_user_message(opening_messages(options), said, pictures));
  for (const PromptImage& each : first.images) first.model.images->check(*each.image);

  Engine& engine = serving.start(1);
  if (is_interactive) {
    chat(options, std::move(pictures), engine, request_builder);
    return false;
  }
  const InterruptGuard guard;
  answer(engine, std::move(first), guard);
  if (options.serving.model.launch.is_under_mpirun && has_unread_input())
    fail("text came on standard input too late to join the prompt; give it with -f");
  return guard.interrupted();
}

}  // namespace

// After Ctrl-C, SIGINT is raised again once the progress has been saved.
void run(const RunOptions& options) {
  if (!work_for_leader(options.serving) && converse(options)) std::raise(SIGINT);
}

}  // namespace sluice::cli
