// Each command has an options struct and a function, which throws an Error if the command fails.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "engine/sampler.h"
#include "loading/options.h"
#include "server/options.h"

namespace sluice {
class Engine;
class TextModel;
class TokenSource;
}  // namespace sluice

namespace sluice::cli {

struct RunOptions {
  ServingOptions serving;
  SamplingOptions sampling;
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_file;
  std::optional<std::string> system;
  std::vector<std::string> images;  // files, for the first message
  std::optional<std::size_t> max_tokens;
  bool raw = false;
  bool ignore_eos = false;
};
void run(const RunOptions& options);

// The settings that each of a server's models has for itself.
struct ModelSettings {
  ServingOptions serving;
  SamplingOptions sampling;  // the defaults for requests that set none
  std::size_t parallel = EngineOptions().sequences;
  std::optional<double> keep_alive;  // in seconds, and perhaps infinite
};

// Flags by their long names, without dashes, and their values.
using Flags = std::map<std::string, std::string>;

struct ServeOptions {
  std::vector<std::string> models;
  Flags flags;             // the ones that were given for the models
  ModelSettings settings;  // what those make
  std::optional<std::string> config;
  std::optional<std::string> default_model;
  server::Options server;
  std::optional<std::string> api_key_file;
  bool allows_anyone = false;
  std::optional<std::string> name;
  // If set, it returns what takes the requests in front of an engine. That must outlive the server.
  std::function<TokenSource&(Engine&, const TextModel&)> source_of;
};
void serve(const ServeOptions& options);

struct LaunchOptions {
  std::string agent;
  std::vector<std::string> arguments;  // the agent's own
  std::optional<std::string> server;   // the address of one that is running
  ServeOptions serve;                  // of one to start; it has one model at most
  bool prints = false;
};
// Returns the agent's exit status.
int launch(const LaunchOptions& options);

struct LogitsOptions {
  ModelOptions model;
  std::string tokens;
  std::string output;
  std::optional<std::size_t> last;
  bool force = false;
};
void logits(const LogitsOptions& options);

struct TokenizeOptions {
  std::string model;
  std::optional<std::string> chat_template;
  std::optional<std::string> text;
  bool jsonl = false;
};
void tokenize(const TokenizeOptions& options);

struct BenchOptions {
  ModelOptions model;
  std::size_t prompt_tokens = 512;
  std::size_t decode_tokens = 32;
  std::size_t depth = 0;
  bool copy_depth = false;
  std::size_t batch = 1;
  std::size_t repeats = 3;
  bool json = false;
};
void bench(const BenchOptions& options);

struct InspectOptions {
  ModelOptions model;
  std::optional<std::size_t> context;
  bool sizes = false;
  bool json = false;
};
void inspect(const InspectOptions& options);

struct PerplexityOptions {
  ModelOptions model;
  std::string file;
  std::size_t context = 2048;
  std::optional<std::size_t> max_tokens;
  std::optional<std::string> against;
  std::optional<Precision> against_precision;
  std::optional<KvCacheType> against_cache;
  bool json = false;
};
void perplexity(const PerplexityOptions& options);

struct QuantizeOptions {
  std::string model;
  std::string output;
  std::string type;
  std::size_t threads = 0;
  bool force = false;
};
void quantize(const QuantizeOptions& options);

struct SelfTestOptions : DeviceOptions {
  bool quick = false;
};
void self_test(const SelfTestOptions& options);

struct CacheOptions {
  std::string action = "show";
  std::optional<std::string> cache_dir;
};
void cache(const CacheOptions& options);

void pull(const std::string& name);

struct ListOptions {
  bool json = false;
};
void list(const ListOptions& options);

struct RmOptions {
  std::vector<std::string> names;
  bool all = false;
};
void rm(const RmOptions& options);

}  // namespace sluice::cli
