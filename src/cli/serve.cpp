#include "cli/serve.h"

#include <atomic>
#include <csignal>
#include <thread>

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

// A path would tell clients about this machine.
std::string name_of(const std::string& model) {
  std::error_code ignored;
  const Path path(model);
  if (!exists(path, ignored)) return model;
  return is_directory(path, ignored) ? canonical(path, ignored).filename() : path.stem();
}

}  // namespace

void serve_through(const ServeOptions& options,
                   const std::function<TokenSource&(Engine&, const TextModel&)>& source_of) {
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go away
  if (work_for_leader(options.serving)) return;
  Serving serving(options.serving);
  const OpenModel& open = serving.open();
  const TextModel text = read_text_model(open.checkpoint, options.serving.model.chat_template);
  serving.check_draft_model(text.tokenizer());
  server::Server server(options.server,
                        {options.name.value_or(name_of(options.serving.model.model)), text, options.sampling,
                         Sampling::advised_by(open.checkpoint), open.model->vocabulary()});
  if (!server.http().is_loopback() && options.server.api_key.empty() && !options.allows_anyone) {
    fail("anyone who can reach {} could use the model; set --api-key, or add --allow-anyone if that is meant",
         options.server.host);
  }
  if (!text.has_chat_template()) {
    warn("the model has no chat template, so only /v1/completions works; see --chat-template");
  } else if (!text.chat_error().empty()) {
    warn(fmt::format("only /v1/completions works, since the chat template is faulty: {}", text.chat_error()));
  }

  TokenSource& source = source_of(serving.start(options.parallel), text);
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
