#include "cli/serve.h"

#include <atomic>
#include <csignal>
#include <sstream>
#include <thread>

#include "base/system.h"
#include "base/unicode.h"
#include "server/server.h"

namespace sluice::cli {
namespace {

std::atomic<int> stop_signals = 0;

void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { ++stop_signals; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

std::vector<std::string> read_keys(const Path& file) {
  std::vector<std::string> keys;
  std::istringstream lines(read_text_file(file));
  for (std::string line; std::getline(lines, line);) {
    const std::string_view key = trim_end(trim_start(line, is_python_space), is_python_space);
    if (!key.empty() && !key.starts_with('#')) keys.emplace_back(key);
  }
  if (keys.empty()) fail("{}: has no key, which would let everyone in", file.string());
  return keys;
}

server::Options server_options(const ServeOptions& options) {
  constexpr std::uint64_t kMaxForRequests = std::uint64_t{512} << 20;
  server::Options http = options.server;
  if (options.api_key_file)
    std::ranges::move(read_keys(*options.api_key_file), std::back_inserter(http.api_keys));
  http.request_memory = std::clamp(options.serving.model.memory.value_or(available_memory_bytes()) / 32,
                                   MemoryPlan::kMinForRequests, kMaxForRequests);
  http.stored_responses = http.request_memory / 8;
  return http;
}

session::ServedModel served_model(const ServeOptions& options, Serving& serving) {
  const OpenModel& open = serving.open();
  const TextModel text = read_text_model(open.checkpoint, options.serving.model.chat_template);
  serving.check_draft_model(text.tokenizer());
  return {options.name.value_or(served_name(options.serving.model.model)),
          text,
          options.sampling,
          Sampling::defaults_of(open.checkpoint),
          open.model->vocabulary(),
          /*hides_template_errors=*/true,
          serving.open_vision(text.tokenizer())};
}

// Names the settings that have an effect.
std::string describe(const Sampling& sampling) {
  if (sampling.temperature == 0 && !sampling.has_penalties()) return "greedy";
  std::string text = fmt::format("temperature {}", sampling.temperature);
  if (sampling.top_k != 0) text += fmt::format(", top_k {}", sampling.top_k);
  for (const SamplingRange& range : kSamplingRanges) {
    if (range.setting != &Sampling::temperature && sampling.*range.setting != Sampling().*range.setting)
      text += fmt::format(", {} {}", range.name, sampling.*range.setting);
  }
  return text;
}

}  // namespace

std::string served_name(const std::string& model) {
  std::error_code ignored;
  const Path path(model);
  if (!exists(path, ignored)) return model;
  return is_directory(path, ignored) ? canonical(path, ignored).filename() : path.stem();
}

std::string planned_catalog(const ServeOptions& options) {
  Serving serving(options.serving);
  return session::model_list(served_model(options, serving), serving.open().model->context_length, 0).str();
}

void serve_with(const ServeOptions& options, const ServeHooks& hooks) {
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go away
  if (work_for_leader(options.serving)) return;
  const server::Options http = server_options(options);
  Serving serving(options.serving);
  const session::ServedModel model = served_model(options, serving);
  const TextModel& text = model.text;
  server::Server server(http, model);
  if (!server.http().is_loopback() && http.api_keys.empty() && !options.allows_anyone) {
    fail("anyone who can reach {} could use the model; set --api-key, or add --allow-anyone if that is meant",
         options.server.host);
  }
  if (!text.has_chat_template()) {
    warn("the model has no chat template, so only /v1/completions works; see --chat-template");
  } else if (!text.chat_error().empty()) {
    warn(fmt::format("only /v1/completions works, since the chat template is faulty: {}", text.chat_error()));
  }

  Engine& engine = serving.start(options.parallel, http.request_memory + http.stored_responses);
  TokenSource& source = hooks.source_of ? hooks.source_of(engine, text) : engine;
  catch_stop_signals();
  server.open(source);
  fmt::print(stderr, "Serving at {}, with room for {} tokens: {} on {}; {}.\n", server.http().url(),
             source.longest_prompt(), printable(model.name), serving.open().backend->description(),
             describe(options.sampling.applied_to(model.default_sampling)));
  if (hooks.on_ready) hooks.on_ready(server.http().url());
  while (stop_signals == 0 && !(hooks.is_done && hooks.is_done()))
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::fputs("Stopping once the replies have ended. Another signal cuts them off.\n", stderr);
  server.drain([] { return stop_signals > 1; });
}

void serve(const ServeOptions& options) { serve_with(options, {}); }

}  // namespace sluice::cli
