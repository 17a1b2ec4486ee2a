#include "cli/serve.h"

#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <sstream>
#include <thread>

#include "base/system.h"
#include "base/unicode.h"
#include "cli/hosted_model.h"
#include "cli/workers.h"
#include "server/router.h"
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

server::Options server_options(const ServeOptions& options, std::optional<std::uint64_t> memory) {
  server::Options http = options.server;
  if (options.api_key_file)
    std::ranges::move(read_keys(*options.api_key_file), std::back_inserter(http.api_keys));
  http.request_memory = request_memory_within(memory.value_or(available_memory_bytes()));
  http.stored_responses = http.request_memory / 8;
  return http;
}

void check_exposure(const server::Server& server, const server::Options& http, const ServeOptions& options) {
  if (!server.http().is_loopback() && http.api_keys.empty() && !options.allows_anyone) {
    fail("anyone who can reach {} could use the model; set --api-key, or add --allow-anyone if that is meant",
         http.host);
  }
}

void run_server(server::Server& server, server::Models& models, std::string_view summary,
                const ServeHooks& hooks) {
  catch_stop_signals();
  server.open(models);
  fmt::print(stderr, "Serving at {}, with {}.\n", server.http().url(), summary);
  if (hooks.on_ready) hooks.on_ready(server.http().url());
  while (stop_signals == 0 && !(hooks.is_done && hooks.is_done())) {
    if (hooks.on_tick) hooks.on_tick();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  std::fputs("Stopping once the replies have ended. Another signal cuts them off.\n", stderr);
  server.drain([] { return stop_signals > 1; });
}

// A request to a worker takes a second descriptor.
void raise_descriptor_limit(const server::Options& http) {
  constexpr rlim_t kOthers = 1024;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp<rlim_t>(2 * http.max_connections + kOthers, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

void serve_pool(std::vector<ChosenModel> chosen, const ServeOptions& options) {
  const ModelOptions& common = options.settings.serving.model;
  if (common.launch.ranks > 1) fail("under mpirun, serve takes exactly one MODEL, and no --keep-alive");
  std::signal(SIGPIPE, SIG_IGN);
  const std::uint64_t limit =
      std::min(usable_memory_bytes(), common.memory.value_or(available_memory_bytes() / 10 * 9));
  const server::Options http = server_options(options, limit);
  raise_descriptor_limit(http);
  Workers workers(options, http, std::move(chosen), limit);
  std::optional<server::ModelPool> pool;
  std::optional<server::Router> router;
  server::Server server(http);
  check_exposure(server, http, options);

  std::vector<server::PoolModel> models = workers.plan();
  for (const server::PoolModel& model : models) {
    fmt::print(stderr, "{:>9}  {}, with room for {} tokens{}\n", format_bytes(model.bytes),
               printable(model.card.name), model.card.context, model.card.is_default ? " (default)" : "");
  }
  const std::string summary = fmt::format("{} for {}, loaded on use", format_bytes(workers.room()),
                                          models.size() == 1 ? "that model" : "those models");
  pool.emplace(std::move(models), workers.room(), http.max_queue);
  run_server(server, router.emplace(http, *pool, workers.spawner()), summary,
             {.on_tick = [&] { pool->tick(); }});
}

}  // namespace

std::string planned_catalog(const ChosenModel& model) {
  return session::model_list(std::array{HostedModel(model).card()}).str();
}

void serve_one(const ChosenModel& model, const ServeOptions& options, const ServeHooks& hooks) {
  std::signal(SIGPIPE, SIG_IGN);  // whoever reads the log may go away
  if (work_for_leader(model.serving)) return;
  const server::Options http = server_options(options, model.serving.model.memory);
  HostedModel hosted(model);
  server::Server server(http);
  check_exposure(server, http, options);
  hosted.warn_of_template();
  server::Models& endpoint = hosted.start(options, http);
  run_server(server, endpoint,
             fmt::format("room for {} tokens: {}", hosted.card().context, hosted.description()), hooks);
}

void serve(const ServeOptions& options) {
  std::vector<ChosenModel> models = choose_models(options);
  if (options.models.size() == 1 && !models.front().keep_alive) return serve_one(models.front(), options);
  serve_pool(std::move(models), options);
}

}  // namespace sluice::cli
