#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <boost/algorithm/string/replace.hpp>
#include <csignal>
#include <sstream>

#include "base/os.h"
#include "base/sha256.h"
#include "cli/agents.h"
#include "cli/background_server.h"
#include "cli/serve.h"
#include "cli/standard_streams.h"
#include "hub/http.h"
#include "loading/serving.h"

namespace sluice::cli {
namespace {

constexpr const char* kUsualUrl = "http://127.0.0.1:8080";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// The bundled locales of the standalone tarball are not meant for the agent, and nor is main()'s handling of
// SIGXFSZ.
void undo_own_setup() {
  if (variable("LOCPATH") == os::executable_path().parent_path() / "locale") unsetenv("LOCPATH");
  std::signal(SIGXFSZ, SIG_DFL);
}

void require_installed(const std::string& program) {
  std::istringstream folders(variable("PATH"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((Path(folder) / program).c_str(), X_OK) == 0) return;
  }
  fail("{}: is not installed, or not on the PATH", program);
}

// Keeps a proxy from getting the conversation, for this process and so for the agent too.
void bypass_proxy_for_loopback() {
  const std::string hosts = variable(variable("no_proxy").empty() ? "NO_PROXY" : "no_proxy");
  if (hosts == "*") return;
  for (const char* name : {"no_proxy", "NO_PROXY"})
    setenv(name, (hosts + (hosts.empty() ? "" : ",") + "127.0.0.1,localhost").c_str(), 1);
}

Path launch_folder(const LaunchOptions& options) {
  const std::optional<Path> cache = cache_folder(options.serve.settings.serving.cache_dir);
  if (!cache) fail("there is no cache folder, since HOME is not set; name one with --cache-dir");
  Path folder = absolute(*cache / "launch");
  for (const Path& level : {folder.parent_path(), folder}) {
    if (create_directories(level)) permissions(level, std::filesystem::perms::owner_all);
  }
  return folder;
}

std::string key_of(const LaunchOptions& options) {
  return options.serve.server.api_keys.empty() ? "none" : options.serve.server.api_keys.front();
}

// Returns the server with the model that was named, or else with its default or only chat model.
AgentServer with_model(AgentServer server, const std::vector<std::string>& named) {
  const std::optional<std::vector<session::ModelCard>> models = chat_models_in(server.catalog);
  if (!models) fail("{}: is not a Sluice server", server.url);
  if (models->empty()) fail("{}: serves no model that can chat", server.url);
  // The server may or may not have read the same config file.
  const auto is_named = [&](const session::ModelCard& model) {
    return model.is_called(served_name(named.front())) || model.is_called(configured_name(named.front()));
  };
  std::vector<std::string> names;
  for (const session::ModelCard& model : *models) {
    if (named.empty() ? model.is_default || models->size() == 1 : is_named(model)) {
      server.model = model.name;
      return server;
    }
    names.push_back(model.name);
  }
  fail("{}: serves {}{}", server.url, fmt::join(names, ", "),
       named.empty() ? "; name one as MODEL" : ", and not " + named.front());
}

// Throws unless a server answers at the address.
AgentServer server_at(std::string url, const LaunchOptions& options) {
  constexpr std::size_t kLongestCatalog = std::size_t{1} << 20;
  if (!url.starts_with("http://") && !url.starts_with("https://"))
    fail("--server must be an http:// or https:// address");
  for (const std::string_view end : {"/", "/v1"}) {
    if (url.ends_with(end)) url.resize(url.size() - end.size());
  }
  AgentServer server{url, key_of(options), ""};
  hub::Environment environment;
  environment.endpoint = url;
  environment.token = server.key;
  const hub::Reply reply = hub::Http(environment)
                               .get({url + "/v1/models", "no server answers", std::chrono::seconds(10)},
                                    [&](const hub::Reply& /*reply*/, std::string_view bytes) {
                                      if ((server.catalog += bytes).size() > kLongestCatalog)
                                        fail("{}: is not a Sluice server", url);
                                    });
  if (reply.status == 401) fail("{}: needs its key; see --api-key", url);
  if (reply.status == 503) fail("{}: is still loading, or is busy; try again", url);
  return server;
}

// Returns the server that the user has started, if there is one to use.
std::optional<AgentServer> find_users_server(const LaunchOptions& options) {
  const ServeOptions& serve = options.serve;
  const bool could_start_one = !options.server && !serve.models.empty();
  if (!serve.flags.empty() || serve.config) {
    if (could_start_one) return std::nullopt;
    fail("--{} needs a MODEL to load, and no --server", serve.config ? "config" : serve.flags.begin()->first);
  }
  try {
    return with_model(server_at(options.server.value_or(kUsualUrl), options), serve.models);
  } catch (const Error&) {
    if (could_start_one) return std::nullopt;
    throw;
  }
}

// Commands share a server if they have the same model, name, flags and key.
Path background_stem(const LaunchOptions& options, const Path& folder) {
  const ChosenModel chosen = choose_models(options.serve).front();
  const std::string& model = chosen.serving.model.model;
  std::error_code is_hub_name;
  const Path path = std::filesystem::canonical(model, is_hub_name);
  return folder / short_digest(fmt::format("{}\n{}\n{}\n{}", is_hub_name ? model : path.string(), chosen.name,
                                           chosen.flags, key_of(options)));
}

std::string shell_quoted(const std::string& word) {
  const bool is_plain = !word.empty() && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./:,").find(static_cast<char>(c)) != std::string::npos;
  });
  return is_plain ? word : "'" + boost::replace_all_copy(word, "'", R"('\'')") + "'";
}

void print_for_shell(const AgentCommand& command) {
  std::string text;
  for (const auto& [name, value] : command.environment)
    text += fmt::format("{}={} \\\n", name, shell_quoted(value));
  std::vector<std::string> words(command.words.size());
  std::ranges::transform(command.words, words.begin(), shell_quoted);
  print(fmt::format("{}{}\n", text, fmt::join(words, " ")));
}

std::atomic<pid_t> running_agent = 0;

// Runs the agent, and returns its exit status as a shell gives it. This process stays, so that the programs
// which the agent leaves running do not inherit the share in the server.
int run_agent(AgentCommand command) {
  std::vector<char*> words(command.words.size() + 1);
  std::ranges::transform(command.words, words.begin(), [](std::string& word) { return word.data(); });
  running_agent = fork();
  if (running_agent < 0) fail("cannot start {}: {}", words[0], last_system_error());
  if (running_agent == 0) {
    undo_own_setup();
    for (const auto& [name, value] : command.environment) setenv(name.c_str(), value.c_str(), 1);
    execvp(words[0], words.data());
    fmt::print(stderr, "sluice: error: cannot start {}: {}\n", words[0], last_system_error());
    _exit(EXIT_FAILURE);
  }
  // The terminal sends the first two to the agent as well.
  for (const int signal : {SIGINT, SIGQUIT}) std::signal(signal, SIG_IGN);
  for (const int signal : {SIGTERM, SIGHUP}) std::signal(signal, [](int got) { kill(running_agent, got); });
  int status = 0;
  while (waitpid(running_agent, &status, 0) < 0) {
    if (errno != EINTR) fail("cannot wait for {}: {}", words[0], last_system_error());
  }
  constexpr int kKilled = 128;
  return WIFEXITED(status) ? WEXITSTATUS(status) : kKilled + WTERMSIG(status);
}

AgentServer server_to_print(const LaunchOptions& options, const Path& stem) {
  if (const std::optional<std::string> url = background_server_url(stem)) return server_at(*url, options);
  AgentServer planned{kUsualUrl, key_of(options), planned_catalog(choose_models(options.serve).front())};
  warn("no server is running, so this is for `sluice serve`, whose memory may hold a shorter context");
  return planned;
}

}  // namespace

int launch(const LaunchOptions& options) {
  if (options.serve.settings.serving.model.launch.ranks > 1)
    fail("under mpirun, start `sluice serve`, and then launch the agent without a MODEL");
  if (!options.prints) require_installed(options.agent);
  bypass_proxy_for_loopback();
  const Path folder = launch_folder(options);
  std::optional<AgentServer> server = find_users_server(options);
  std::optional<BackgroundServer> background;
  if (!server && options.prints)
    server = with_model(server_to_print(options, background_stem(options, folder)), {});
  if (!server) {
    ServeOptions on_any_port = options.serve;
    on_any_port.server.port = 0;
    server = with_model(
        server_at(background.emplace(background_stem(options, folder), on_any_port).url(), options), {});
  }
  AgentCommand command = agent_command(options.agent, *server, folder);
  for (const char* name : {"no_proxy", "NO_PROXY"}) command.environment[name] = variable(name);
  command.words.insert(command.words.end(), options.arguments.begin(), options.arguments.end());
  if (!options.prints) return run_agent(std::move(command));
  print_for_shell(command);
  return EXIT_SUCCESS;
}

}  // namespace sluice::cli
