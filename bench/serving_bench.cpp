// What reuse, batching and speculation gain, each as a ratio within one run. See docs/performance.md.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <latch>
#include <random>

#include "base/system.h"
#include "loading/serving.h"

namespace sluice {
namespace {

using Tokens = std::vector<Token>;

constexpr const char* kUsage = R"(usage: serving_bench resume MODEL NEW_FOLDER [HISTORY]
       serving_bench turns MODEL NEW_FOLDER MEMORY
       serving_bench together MODEL
       serving_bench speculate MODEL auto|ngram|mtp|DRAFT_MODEL [ROUNDS])";

constexpr const char* kRewrite = R"(Here is the file inventory.py:

```python
import json


class Inventory:
    def __init__(self, path):
        self.path = path
        self.items = {}

    def load(self):
        with open(self.path) as handle:
            self.items = json.load(handle)

    def save(self):
        with open(self.path, "w") as handle:
            json.dump(self.items, handle, indent=2)

    def add(self, name, count):
        if count <= 0:
            raise ValueError("the count must be positive")
        self.items[name] = self.items.get(name, 0) + count

    def remove(self, name, count):
        if self.items.get(name, 0) < count:
            raise ValueError("there is not enough of " + name)
        self.items[name] -= count
        if self.items[name] == 0:
            del self.items[name]

    def report(self):
        for name in sorted(self.items):
            print(name.ljust(20), self.items[name])
```

Rewrite the whole file with the class renamed from Inventory to Stock. Change nothing else.)";

constexpr const char* kProse =
    "Write a short story about a lighthouse keeper who finds a message in a bottle.";

class RandomTokens {
 public:
  explicit RandomTokens(const Serving& serving) : vocabulary_(serving.open().model->vocabulary()) {}

  Tokens after(Tokens tokens, std::size_t count) {
    while (count-- > 0) tokens.push_back(static_cast<Token>(random_() % vocabulary_));
    return tokens;
  }

 private:
  std::size_t vocabulary_;
  std::mt19937 random_;
};

ServingOptions plain(const std::string& model) {
  ServingOptions options;
  options.model.model = model;
  options.cache_size = 0;
  options.speculate = "off";
  return options;
}

ServingOptions with_disk(const std::string& model, const Path& folder) {
  if (exists(folder)) fail("{}: exists, but the cache must start empty", folder.string());
  ServingOptions options = plain(model);
  options.cache_dir = folder;
  options.cache_size = DiskOptions::kDefaultLimit;
  return options;
}

// So that a restart reads from the disk itself.
void drop_from_page_cache(const Path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const Descriptor file(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
    fsync(file.get());
    posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

void resume(const ServingOptions& options, std::size_t length) {
  std::optional<Serving> serving(std::in_place, options);
  RandomTokens random(*serving);
  const Tokens history = random.after({}, length);
  double cold = 0;
  const auto first_token = [&](const char* label, Engine& engine) {
    const Stopwatch stopwatch;
    const Reply reply =
        engine.generate({.prompt = random.after(history, 50), .history_ends = {length}, .max_tokens = 1});
    const double seconds = stopwatch.seconds();
    if (cold == 0) cold = seconds;
    fmt::print("{:<10}{:8.2f} s, {:5.1f}x, {} tokens reused, {} read\n", label, seconds, cold / seconds,
               reply.reuse.tokens, format_bytes(engine.counters().cache.disk.bytes_read));
  };
  Engine& engine = serving->start(1);
  first_token("cold", engine);
  first_token("next turn", engine);
  serving.reset();
  drop_from_page_cache(options.cache_dir.value_or(""));
  first_token("restart", serving.emplace(options).start(1));
}

// Four conversations take turns, two at a time.
void turns(const ServingOptions& options) {
  constexpr std::size_t kTurns = 200;
  Serving serving(options);
  Engine& engine = serving.start(EngineOptions().sequences);
  RandomTokens random(serving);
  std::vector<Tokens> conversations(4, random.after({}, 500));
  std::size_t history = 0;
  std::size_t reused = 0;
  for (std::size_t turn = 0; turn < kTurns; turn += 2) {
    std::latch done(2);
    for (const std::size_t which : {turn % 4, turn % 4 + 1}) {
      Tokens& tokens = conversations[which];
      const std::size_t known = tokens.size();
      history += known;
      tokens = random.after(tokens, 24);
      engine.submit({.prompt = tokens,
                     .message_ends = {known},
                     .max_tokens = 4,
                     .on_end = [&, which](const Reply& reply) {
                       conversations[which].insert(conversations[which].end(), reply.tokens.begin(),
                                                   reply.tokens.end());
                       reused += reply.reuse.tokens;
                       done.count_down();
                     }});
    }
    done.wait();
    if ((turn + 2) % 50 == 0) fmt::print("turn {:3}: peak {} bytes\n", turn + 2, peak_resident_bytes());
  }
  const Counters counters = engine.counters();
  fmt::print("limit {} bytes, of which {} for state; {} of {} tokens of history reused\n",
             options.model.memory.value_or(0), format_bytes(counters.cache.state_limit), reused, history);
  fmt::print("{} hits in memory, {} on disk, {} misses, {} evictions; {} written, {} on disk\n",
             counters.memory_hits, counters.disk_hits, counters.misses, counters.cache.evictions,
             format_bytes(counters.cache.disk.bytes_written), format_bytes(counters.cache.disk.bytes));
}

void together(const ServingOptions& options) {
  constexpr std::size_t kRequests = 8;
  Serving serving(options);
  Engine& engine = serving.start(kRequests);
  RandomTokens random(serving);
  std::uint64_t seed = 0;
  const auto time = [&](std::size_t requests, std::size_t at_once) {
    const Stopwatch stopwatch;
    for (std::size_t started = 0; started < requests; started += at_once) {
      std::latch done(static_cast<std::ptrdiff_t>(at_once));
      for (std::size_t i = 0; i < at_once; ++i) {
        engine.submit({.prompt = random.after({}, 64),
                       .max_tokens = 128,
                       .sampling = {.seed = ++seed},
                       .on_end = [&](const Reply& /*reply*/) { done.count_down(); }});
      }
      done.wait();
    }
    return stopwatch.seconds();
  };
  // Half before and half after, in case the machine's speed drifts.
  double in_turn = time(kRequests / 2, 1);
  const double at_once = time(kRequests, kRequests);
  in_turn += time(kRequests / 2, 1);
  fmt::print("one after another {:.1f} s, together {:.1f} s: {:.2f}x\n", in_turn, at_once, in_turn / at_once);
}

void speculate(const std::string& model, const std::string& source, std::size_t rounds) {
  ServingOptions options = plain(model);
  Serving without(options);
  options.speculate = source;
  Serving with(options);
  const TextModel text = read_text_model(with.open().checkpoint, std::nullopt);
  const std::array engines = {&without.start(1), &with.start(1)};
  for (const auto& [label, said] : {std::pair{"rewrite", kRewrite}, {"prose", kProse}}) {
    const Request request{
        .prompt = text.chat_prompt(read_conversation(std::array{Message{"user", said}})).ids,
        .max_tokens = 256,
        .stop_tokens = text.stop_tokens(),
        .sampling = {.temperature = 0}};
    std::vector<double> gains;
    std::array<Reply, 2> replies;
    for (std::size_t round = 0; round < rounds; ++round) {
      for (const std::size_t which : {round % 2, 1 - round % 2})
        replies[which] = engines[which]->generate(request);
      if (replies[0].tokens != replies[1].tokens) fail("speculation changed the reply");
      gains.push_back(replies[0].decode_seconds / replies[1].decode_seconds);
    }
    std::ranges::sort(gains);
    fmt::print("{:<8}{:.3f}x ({:.3f} to {:.3f}); {} tokens, {:.1f}/s without; {} of {} drafts accepted\n",
               label, gains[gains.size() / 2], gains.front(), gains.back(), replies[0].tokens.size(),
               static_cast<double>(replies[0].tokens.size()) / replies[0].decode_seconds,
               replies[1].accepted_drafts, replies[1].accepted_drafts + replies[1].rejected_drafts);
  }
}

void dispatch(const std::vector<std::string>& words) {
  const auto is = [&](const char* name, std::size_t least) {
    return words.size() >= least && words[0] == name;
  };
  const auto count = [&](std::size_t usual) {
    return words.size() > 3 ? std::max(1UL, std::stoul(words[3])) : usual;
  };
  if (is("resume", 3)) return resume(with_disk(words[1], words[2]), count(8192));
  if (is("together", 2)) return together(plain(words[1]));
  if (is("speculate", 3)) return speculate(words[1], words[2], count(5));
  if (!is("turns", 4)) fail("{}", kUsage);
  ServingOptions options = with_disk(words[1], words[2]);
  options.model.memory = parse_bytes(words[3]);
  options.speculate = ServingOptions().speculate;
  turns(options);
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  try {
    sluice::dispatch({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
