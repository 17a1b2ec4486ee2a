// The command line's grammar. CLI11 is slow to compile, so only this file includes it.
#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <map>

#include "cli/commands.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "cli/usage.h"
#include "formats/recipe.h"
#include "session/dialects/ollama.h"

namespace sluice::cli {
namespace {

constexpr int kWrongUsage = 2;
constexpr std::size_t kTokenLimit = std::size_t{1} << 30;

// Validates an integer in a range. CLI11's own check lets a minus sign wrap around, and reads a leading zero
// as octal.
CLI::Validator whole_number(std::uint64_t least, std::uint64_t most = kTokenLimit) {
  const auto check = [least, most](std::string& text) -> std::string {
    std::uint64_t value = 0;
    const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
    if (result.ec != std::errc() || result.ptr != text.data() + text.size() || value < least ||
        value > most) {
      return fmt::format("expected a whole number from {} to {}, found '{}'", least, most, text);
    }
    text = std::to_string(value);
    return "";
  };
  return {check, ""};
}

template <class T>
void add_count(CLI::App& app, const char* name, T& value, const char* help, std::uint64_t least,
               std::uint64_t most = kTokenLimit) {
  CLI::Option* option =
      app.add_option(name, value, help)->transform(whole_number(least, most))->type_name("N");
  if constexpr (std::is_integral_v<T>) {
    if (value >= least) option->capture_default_str();
  }
}

template <class T, class Choice>
void add_choice(CLI::App& app, const char* name, T& target, const char* help,
                const std::map<std::string, Choice>& choices) {
  const auto set = [&target, choices](const std::string& value) { target = choices.at(value); };
  app.add_option_function<std::string>(name, set, help)->check(CLI::IsMember(choices));
}

template <class T>
void add_precision(CLI::App& app, const char* name, T& precision, const char* help) {
  add_choice<T, Precision>(app, name, precision, help,
                           {{"fast", Precision::kFast}, {"exact", Precision::kExact}});
}

template <class T>
void add_cache_type(CLI::App& app, const char* name, T& type, const char* help) {
  add_choice<T, KvCacheType>(app, name, type, help,
                             {{"f32", KvCacheType::kF32},
                              {"q16", KvCacheType::kQ16},
                              {"q8", KvCacheType::kQ8},
                              {"int8", KvCacheType::kInt8}});
}

template <class T>
CLI::Option* add_recipe(CLI::App& app, const char* name, T& recipe, std::string help) {
  for (const std::string& known : Recipe::names()) help += " " + known;
  const auto check = [](const std::string& text) -> std::string {
    try {
      static_cast<void>(Recipe(text));
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  return app.add_option(name, recipe, help)->check(check)->type_name("TYPE");
}

template <class T>
void add_size(CLI::App& app, const char* name, T& bytes, const char* help) {
  const auto to_bytes = [](std::string& text) -> std::string {
    try {
      text = std::to_string(parse_bytes(text));
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  app.add_option(name, bytes, help)->transform(CLI::Validator(to_bytes, ""))->type_name("SIZE");
}

void add_seconds(CLI::App& app, const char* name, double& seconds, const char* help, double least = 0) {
  app.add_option(name, seconds, help)
      ->check(CLI::Range(least, 86400.0))
      ->type_name("SECONDS")
      ->capture_default_str();
}

void add_threads(CLI::App& app, std::size_t& threads) {
  add_count(app, "-t,--threads", threads, "Threads; by default one for each core", 1, kMaxThreads);
}

constexpr const char* kModelHelp = "A folder, a .gguf file, or a hub name such as owner/repo[:Q4_K_M]";

void add_model(CLI::App& app, std::string& model) { app.add_option("MODEL", model, kModelHelp)->required(); }

void add_chat_template(CLI::App& app, std::optional<std::string>& chat_template) {
  app.add_option("--chat-template", chat_template, "A Jinja file that replaces the model's template")
      ->type_name("FILE");
}

void add_device(CLI::App& app, DeviceOptions& options) {
  options.launch = cluster::Launch::read();
  add_choice<std::optional<Device>, Device>(
      app, "--device", options.device,
      "Where it runs; by default cpu. auto takes a GPU that passes its self-test. cuda has been compiled and "
      "emulated, but not run on a GPU",
      {{"auto", Device::kAuto}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}});
  add_threads(app, options.cpu.threads);
  app.add_option("--isa", options.cpu.isa, "The instruction set of the CPU's kernels")
      ->check(CLI::IsMember({"auto", "portable", "avx2", "avxvnni", "avx512bw", "avx512", "neon", "i8mm"}));
  add_precision(app, "--precision", options.cpu.precision,
                "'fast' (the default) quantizes activations and the KV cache; 'exact' keeps them in f32");
  add_cache_type(app, "--cache-type", options.cpu.cache,
                 "The type of the KV cache; by default f32 if exact, and else int8, or q16 on a GPU");
}

void add_loading(CLI::App& app, ModelOptions& options) {
  add_chat_template(app, options.chat_template);
  options.display = show_bytes;
  add_device(app, options);
  add_count(
      app, "--chunk", options.chunk,
      "The most tokens in one forward pass; by default from 512 to 8192, as the model and the memory suggest",
      1, 65536);
  add_recipe(app, "--quantize", options.quantize, "Quantize the weights while loading, to one of:");
  add_size(app, "--memory", options.memory,
           "One limit for the whole program, such as 20G; by default most of what is free");
  add_size(app, "--resident", options.resident,
           "The most weights to keep in memory, reading the rest as needed; by default all that fit");
  add_size(app, "--device-memory", options.device_memory,
           "A limit for the GPU's memory; by default most of what is free");
  add_choice<ExpertPlace, ExpertPlace>(
      app, "--experts", options.experts,
      "With a GPU, where routed experts are kept; by default on the GPU if they fit",
      {{"auto", ExpertPlace::kAuto}, {"gpu", ExpertPlace::kGpu}, {"cpu", ExpertPlace::kCpu}});
  add_size(app, "--expert-cache", options.expert_cache,
           "The most GPU memory for copies of experts and MLPs that are in main memory; by default all that "
           "is spare");
  add_choice<cluster::Split, cluster::Split>(
      app, "--split", options.split, "How ranks under mpirun divide the model; by default by layers",
      {{"layers", cluster::Split::kLayers}, {"experts", cluster::Split::kExperts}});
  add_seconds(app, "--rank-timeout", options.rank_timeout, "How long a silent rank is waited for", 1);
  using Mode = Pooling::Mode;
  add_choice<std::optional<Mode>, Mode>(
      app, "--pooling", options.pooling,
      "Whether the model predicts tokens, embeds or reranks; by default as its files declare",
      {{"none", Mode::kNone}, {"mean", Mode::kMean}, {"last", Mode::kLastToken}, {"rank", Mode::kRank}});
}

void add_model(CLI::App& app, ModelOptions& options) {
  add_model(app, options.model);
  add_loading(app, options);
}

void add_cache_dir(CLI::App& app, std::optional<std::string>& folder) {
  app.add_option("--cache-dir", folder, "Where the state of prompts is saved; by default ~/.cache/sluice")
      ->type_name("DIR");
}

void add_serving(CLI::App& app, ServingOptions& options) {
  add_loading(app, options.model);
  add_count(app, "--context", options.model.context,
            "The most tokens in a conversation; by default as many as the model and the memory allow", 1);
  add_cache_dir(app, options.cache_dir);
  add_size(app, "--cache-size", options.cache_size,
           "The most that is saved there, by default 10G; 0 saves nothing");
  app.add_option("--speculate", options.speculate, "The source of drafts, which never change a reply")
      ->type_name("auto|off|ngram|mtp|MODEL")
      ->capture_default_str();
  add_count(app, "--draft-tokens", options.draft_tokens,
            "A fixed number of drafts, in place of as many as pay", 1, kMaxDrafts);
  using Use = ImageOptions::Use;
  add_choice<Use, Use>(
      app, "--vision", options.images.use,
      "Whether the model sees images; by default if it has a vision tower that fits in memory",
      {{"auto", Use::kAuto}, {"on", Use::kOn}, {"off", Use::kOff}});
  app.add_option("--mmproj", options.images.mmproj,
                 "A GGUF file with the vision tower; by default the one beside the model")
      ->type_name("FILE");
  add_count(app, "--image-tokens", options.images.tokens,
            "The most tokens for an image; a larger one is scaled down", 1, ImageLimits::kMaxTokens);
}

void add_sampling(CLI::App& app, SamplingOptions& options) {
  app.option_defaults()->group("Sampling (by default as the model's files or its publisher advise)");
  const auto add = [&](const char* name, std::optional<float> SamplingOptions::*option, const char* help) {
    const SamplingRange& range = *std::ranges::find(kSamplingRanges, option, &SamplingRange::option);
    app.add_option(name, options.*option, help)->check(CLI::Range(range.least, range.most));
  };
  add("--temperature,--temp", &SamplingOptions::temperature, "0 takes the most probable token");
  add_count(app, "--top-k", options.top_k, "Keep the N most probable tokens; 0 keeps all", 0);
  add("--top-p", &SamplingOptions::top_p, "Keep the most probable tokens up to this total");
  add("--min-p", &SamplingOptions::min_p, "Keep tokens at least this likely, relative to the best");
  add("--repetition-penalty", &SamplingOptions::repetition_penalty,
      "Scales down tokens in the prompt or reply");
  add("--presence-penalty", &SamplingOptions::presence_penalty,
      "Subtracted from tokens already in the reply");
  add("--frequency-penalty", &SamplingOptions::frequency_penalty, "The same, for each time they occur");
}

// Adds a subcommand, which owns its options and runs `action` on them after parsing.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& app, const char* name, const char* help,
                                           void (*action)(const Options&)) {
  auto options = std::make_shared<Options>();
  return {*app.add_subcommand(name, help)->callback([options, action] { action(*options); }), *options};
}

void add_run(CLI::App& parent) {
  auto [app, options] = add_command(parent, "run", "Answer one prompt, or chat", run);
  add_model(app, options.serving.model.model);
  add_serving(app, options.serving);
  CLI::Option* prompt = app.add_option("-p,--prompt", options.prompt,
                                       "Piped text follows it. With neither, chats on a terminal");
  app.add_option("-f,--file", options.prompt_file, "A file that holds the prompt")
      ->type_name("FILE")
      ->excludes(prompt);
  CLI::Option* system = app.add_option("-s,--system", options.system, "The system message");
  CLI::Option* image =
      app.add_option("--image", options.images, "A picture for the first message; may be repeated")
          ->allow_extra_args(false)
          ->type_name("FILE");
  app.add_flag("--raw", options.raw, "Continue the text, with no chat template")
      ->excludes(system)
      ->excludes(image);
  add_count(app, "-n,--max-tokens", options.max_tokens, "The most tokens in a reply", 1);
  app.add_flag("--ignore-eos", options.ignore_eos, "Go on past stop tokens");
  add_sampling(app, options.sampling);
  add_count(app, "--seed", options.sampling.seed, "Makes sampling repeatable; by default random", 0,
            UINT64_MAX);
}

void add_api_keys(CLI::App& app, std::vector<std::string>& keys, const char* help) {
  const auto is_key = [](const std::string& key) {
    return key.empty() ? "an empty key would let everyone in" : "";
  };
  app.add_option("--api-key", keys, help)
      ->allow_extra_args(false)
      ->envname("SLUICE_API_KEY")
      ->check(is_key)
      ->type_name("KEY");
}

void add_model_settings(CLI::App& app, ModelSettings& settings) {
  add_serving(app, settings.serving);
  add_count(app, "--parallel", settings.parallel, "The most replies that a model computes at once", 1, 1024);
  const auto check_duration = [](const std::string& text) -> std::string {
    return session::parse_keep_alive(text)
               ? ""
               : "expected seconds, or a duration such as 5m, found '" + text + "'";
  };
  const auto set_duration = [&settings](const std::string& text) {
    settings.keep_alive = session::parse_keep_alive(text);
  };
  app.add_option_function<std::string>("--keep-alive", set_duration,
                                       "How long an idle model stays loaded; -1 is for ever. By default 30m, "
                                       "or for ever if one MODEL is named")
      ->check(check_duration)
      ->type_name("DURATION");
  add_sampling(app, settings.sampling);
}

// Returns the flags that were given, of the command's options from `first` on.
Flags given_flags(const CLI::App& app, std::size_t first) {
  const std::vector<const CLI::Option*> all = app.get_options();
  Flags flags;
  for (const CLI::Option* option : std::span(all).subspan(first)) {
    if (option->count() != 0) flags[option->get_lnames().front()] = option->results().back();
  }
  return flags;
}

void add_config(CLI::App& app, std::optional<std::string>& file) {
  app.add_option("--config", file, "Models' names and settings; by default ~/.config/sluice/models.json")
      ->type_name("FILE");
}

void add_serve(CLI::App& parent, ServeOptions& options) {
  CLI::App& app =
      *parent.add_subcommand("serve", "Serve the OpenAI, Anthropic and Ollama APIs, and a web page");
  server::Options& http = options.server;
  app.add_option("MODEL", options.models,
                 fmt::format("{}, or several. By default all that are configured or pulled", kModelHelp));
  const std::string usual_group = app.option_defaults()->get_group();
  app.option_defaults()->group("Server");
  app.add_option("--host", http.host, "The address to listen on")->capture_default_str();
  add_count(app, "--port", http.port, "0 takes any that is free", 0, UINT16_MAX);
  add_api_keys(app, http.api_keys, "What clients must send; may be repeated, and each key has its own cache");
  app.add_option("--api-key-file", options.api_key_file, "More keys, one on each line")->type_name("FILE");
  app.add_flag("--allow-anyone", options.allows_anyone, "Listen beyond loopback even without a key");
  app.add_option("--allow-origin", http.allowed_origins,
                 "Let this site's pages use the server; may be repeated")
      ->allow_extra_args(false)
      ->type_name("URL");
  app.add_option("--allow-host", http.allowed_hosts, "Answer under this name without a key; may be repeated")
      ->allow_extra_args(false)
      ->type_name("NAME");
  app.add_option("--name", options.name, "The model's name in responses");
  add_config(app, options.config);
  app.add_option("--default", options.default_model, "The model that answers to an unknown name")
      ->type_name("NAME");
  add_count(app, "--max-queue", http.max_queue, "The most that run and wait together", 1, 65536);
  add_count(app, "--max-connections", http.max_connections, "The most open connections", 1, 65536);
  add_size(app, "--max-body", http.max_body, "The largest request, by default 32M");
  add_seconds(app, "--timeout", http.timeout, "For a peer to send a request, or to take what it is sent");
  add_seconds(app, "--drain", http.drain, "For replies to end after SIGTERM");
  app.option_defaults()->group(usual_group);
  const std::size_t own_options = app.get_options().size();
  add_model_settings(app, options.settings);
  app.callback([&app, &options, own_options] {
    options.flags = given_flags(app, own_options);
    serve(options);
  });
}

// The words after "--" are the agent's, and CLI11 does not see them.
void add_launch(CLI::App& parent, LaunchOptions& options, int& status) {
  CLI::App& app = *parent.add_subcommand("launch", "Run a coding agent on a model; its own flags follow --");
  app.add_option("AGENT", options.agent, "The agent, which must be installed")
      ->check(CLI::IsMember({"claude", "codex", "opencode"}))
      ->required();
  app.add_flag("--print", options.prints, "Show the agent's variables and flags, and start nothing");
  app.add_option("--server", options.server, "A running server to use; without MODEL, http://127.0.0.1:8080")
      ->type_name("URL");
  add_api_keys(app, options.serve.server.api_keys, "The server's key");
  const auto set_model = [&options](const std::string& model) { options.serve.models = {model}; };
  app.add_option_function<std::string>("MODEL", set_model, kModelHelp);
  add_config(app, options.serve.config);
  const std::size_t own_options = app.get_options().size();
  add_serving(app, options.serve.settings.serving);
  add_sampling(app, options.serve.settings.sampling);
  app.callback([&app, &options, &status, own_options] {
    options.serve.flags = given_flags(app, own_options);
    status = launch(options);
  });
}

void add_logits(CLI::App& parent) {
  auto [app, options] = add_command(parent, "logits", "Write the logits of a list of tokens", logits);
  add_model(app, options.model);
  app.add_option("--tokens", options.tokens, "A JSON list of token ids")->type_name("FILE")->required();
  app.add_option("--output", options.output, "The .npy file, float32 [rows, vocabulary]")
      ->type_name("FILE")
      ->required();
  add_count(app, "--last", options.last, "Only the last N positions", 1);
  app.add_flag("--force", options.force, "Replace the output even if it is not a .npy file");
}

void add_tokenize(CLI::App& parent) {
  auto [app, options] = add_command(parent, "tokenize", "Print the token ids of a text or a chat", tokenize);
  add_model(app, options.model);
  add_chat_template(app, options.chat_template);
  CLI::Option* text = app.add_option("TEXT", options.text, "By default standard input");
  app.add_flag("--jsonl", options.jsonl, R"(Answer lines of {"text": ...} or {"request": ...})")
      ->excludes(text);
}

void add_bench(CLI::App& parent) {
  auto [app, options] = add_command(parent, "bench", "Time prefill and decode on random tokens", bench);
  add_model(app, options.model);
  add_count(app, "-p,--prompt", options.prompt_tokens, "Tokens to prefill in each sequence", 0);
  add_count(app, "-n,--decode", options.decode_tokens, "Tokens to decode in each sequence", 0);
  add_count(app, "--depth", options.depth, "Tokens that each sequence already holds", 0);
  app.add_flag("--copy-depth", options.copy_depth,
               "Reach the depth by copying a few tokens' rows, which is quick");
  add_count(app, "--batch", options.batch, "Sequences that run together", 1, 1024);
  add_count(app, "-r,--repeats", options.repeats, "Runs to take the median of", 1, 1000);
  app.add_flag("--profile", options.model.profile, "Also show the time and the barriers in each operation");
  app.add_flag("--json", options.json, "Print one JSON object");
}

void add_inspect(CLI::App& parent) {
  auto [app, options] = add_command(parent, "inspect", "Describe a model and the memory it needs", inspect);
  add_model(app, options.model);
  add_count(app, "--context", options.context, "The length of sequence to plan for", 1);
  app.add_flag("--sizes", options.sizes, "List a hub repository's GGUF sizes, even if one is downloaded");
  app.add_flag("--json", options.json, "Print one JSON object");
}

void add_perplexity(CLI::App& parent) {
  auto [app, options] =
      add_command(parent, "perplexity", "Measure how well a model predicts a text", perplexity);
  add_model(app, options.model);
  app.add_option("-f,--file", options.file, "The text")->type_name("FILE")->required();
  add_count(app, "--context", options.context, "Tokens in each window, which starts afresh", 2);
  add_count(app, "-n,--max-tokens", options.max_tokens, "Take only the start of the text", 2);
  app.add_option("--against", options.against, "Compare with this model, loaded without --quantize")
      ->type_name("MODEL");
  add_precision(app, "--against-precision", options.against_precision, "Compare with this precision");
  add_cache_type(app, "--against-cache-type", options.against_cache, "Compare with this type of cache");
  app.add_flag("--json", options.json, "Print one JSON object");
}

void add_quantize(CLI::App& parent) {
  auto [app, options] = add_command(parent, "quantize", "Write a model as a GGUF file", quantize);
  add_model(app, options.model);
  app.add_option("OUT", options.output, "The .gguf file to write")->required();
  add_recipe(app, "--type", options.type, "One of:")->required();
  app.add_flag("--force", options.force, "Replace OUT if it exists");
  add_threads(app, options.threads);
}

void add_self_test(CLI::App& parent) {
  auto [app, options] =
      add_command(parent, "self-test", "Check and time the kernels on this machine", self_test);
  add_device(app, options);
  app.add_flag("--quick", options.quick, "Small shapes, and no timing");
}

void add_pull(CLI::App& parent) {
  auto [app, name] = add_command(parent, "pull", "Download a model into the Hugging Face cache", pull);
  app.add_option("NAME", name, "owner/repo, or owner/repo:Q4_K_M for one GGUF")->required();
}

void add_list(CLI::App& parent) {
  auto [app, options] = add_command(parent, "list", "List the models in the Hugging Face cache", list);
  app.add_flag("--json", options.json, "Print one JSON list");
}

void add_rm(CLI::App& parent) {
  auto [app, options] = add_command(parent, "rm", "Remove models from the Hugging Face cache", rm);
  app.add_option("NAME", options.names, "owner/repo, or owner/repo:Q4_K_M for one GGUF")->required();
  app.add_flag("--all", options.all, "Remove a repository even if it holds several models");
}

void add_cache(CLI::App& parent) {
  auto [app, options] = add_command(parent, "cache", "Show or clear the saved state of prompts", cache);
  app.add_option("ACTION", options.action, "What to do")
      ->check(CLI::IsMember({"show", "clear"}))
      ->capture_default_str();
  add_cache_dir(app, options.cache_dir);
}

// CLI11 writes a type as "TEXT:{a,b}" if it has choices, and otherwise adds its checks after the colon.
Usage::Flag flag_of(const CLI::Option& option) {
  Usage::Flag flag{.help = option.get_description(), .fallback = option.get_default_str()};
  for (const std::string& name : option.get_snames()) flag.names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) flag.names.push_back("--" + name);
  flag.is_required = option.get_required();
  if (option.get_items_expected_max() == 0) return flag;
  const std::string type = option.get_type_name();
  flag.value = flag.names.empty() ? option.get_name() : type.substr(0, type.find(':'));
  if (const std::size_t start = type.find('{'); start != std::string::npos)
    flag.choices = CLI::detail::split(type.substr(start + 1, type.find('}') - start - 1), ',');
  if (flag.value == "TYPE") flag.choices = Recipe::names();
  return flag;
}

Usage usage_of(const CLI::App& app) {
  Usage usage{app.get_name(), app.get_description()};
  for (const CLI::Option* option : app.get_options()) usage.flags.push_back(flag_of(*option));
  for (const CLI::App* command : app.get_subcommands({})) usage.commands.push_back(usage_of(*command));
  return usage;
}

void add_completion(CLI::App& parent) {
  CLI::App& app = *parent.add_subcommand("completion", "Print a shell's script for completing commands");
  const auto show = [&parent](const std::string& shell) {
    print(completion_script(usage_of(parent), shell));
  };
  app.add_option_function<std::string>("SHELL", show, "The shell")
      ->check(CLI::IsMember({"bash", "fish", "zsh"}))
      ->required();
}

void add_manual(CLI::App& parent) {
  parent.add_subcommand("manual", "Print the man page")->callback([&parent] {
    print(man_page(usage_of(parent)));
  });
}

}  // namespace

ModelSettings parse_model_flags(const Flags& flags) {
  ModelSettings settings;
  CLI::App app;
  app.set_help_flag();
  add_model_settings(app, settings);
  std::vector<std::string> words;
  for (const auto& [name, value] : flags) {
    if (app.get_option_no_throw("--" + name) == nullptr) fail("'{}' is not one of a model's flags", name);
    words.insert(words.end(), {value, "--" + name});  // CLI11 takes the words in reverse order
  }
  try {
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    fail("{}", error.what());
  }
  return settings;
}

int parse_and_run(int argc, char** argv, const ServeOptions& serving) {
  CLI::App app("Sluice runs hybrid-attention mixture-of-experts language models.", "sluice");
  app.set_version_flag("--version", "sluice " SLUICE_VERSION);
  app.footer("The CUDA backend (--device cuda) has been compiled and emulated, but not run on a GPU.");
  app.require_subcommand(0, 1);
  int status = 0;
  ServeOptions served = serving;
  LaunchOptions launched;
  launched.serve = serving;
  if (argc > 1 && std::string_view(argv[1]) == "launch") {
    char** const end = argv + argc;
    char** const divider = std::find(argv, end, std::string_view("--"));
    if (divider != end) launched.arguments.assign(divider + 1, end);
    argc = static_cast<int>(divider - argv);
  }
  add_run(app);
  add_serve(app, served);
  add_launch(app, launched, status);
  for (const auto add : {add_pull, add_list, add_rm, add_cache, add_inspect, add_quantize, add_perplexity,
                         add_bench, add_logits, add_tokenize, add_self_test, add_completion, add_manual})
    add(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (!app.get_subcommands().empty()) return status;
  std::fputs(app.help().c_str(), stderr);
  return kWrongUsage;
}

}  // namespace sluice::cli
