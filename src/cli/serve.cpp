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

// Returns the model name that clients see. A full path would reveal details of this machine.
std::string name_of(const std::string& model) {
  std::error_code ignored;
  const Path path(model);
  if (!exists(path, ignored)) return model;
  return is_directory(path, ignored) ? canonical(path, ignored).filename() : path.stem();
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
  return http;
}

}  // namespace

void serve_through(const ServeOptions& options,
                   const std::function<TokenSource&(Engine&, const TextModel&)>& source_of) {
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go away
  if (work_for_leader(options.serving)) return;
  const server::Options http = server_options(options);
  Serving serving(options.serving);
  const OpenModel& open = serving.open();
  const TextModel text = read_text_model(open.checkpoint, options.serving.model.chat_template);
  serving.check_draft_model(text.tokenizer());
  server::Server server(
      http, {options.name.value_or(name_of(options.serving.model.model)), text, options.sampling,
             Sampling::defaults_of(open.checkpoint), open.model->vocabulary(), /*hides_template_errors=*/true,
             serving.open_vision(text.tokenizer())});
  if (!server.http().is_loopback() && http.api_keys.empty() && !options.allows_anyone) {
    fail("anyone who can reach {} could use the model; set --api-key, or add --allow-anyone if that is meant",
         options.server.host);
  }
  if (!text.has_chat_template()) {
    warn("the model has no chat template, so only /v1/completions works; see --chat-template");
  } else if (!text.chat_error().empty()) {
    warn(fmt::format("only /v1/completions works, since the chat template is faulty: {}", text.chat_error()));
  }

  TokenSource& source = source_of(serving.start(options.parallel, http.request_memory), text);
  catch_stop_signals();
  server.open(source);
  fmt::print(stderr, "Serving at {}, with room for {} tokens.\n", server.http().url(),
             source.longest_prompt());
  while (stop_signals == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::fputs("Stopping once the replies have ended. Another signal cuts them off.\n", stderr);
  server.drain([] { return stop_signals > 1; });
}

void serve(const ServeOptions& options) {
  serve_through(options, [](Engine& engine, const TextModel& /*text*/) -> TokenSource& { return engine; });
}

}  // namespace sluice::cli
