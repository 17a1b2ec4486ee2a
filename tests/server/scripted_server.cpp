// `sluice` with replies that a test dictates. The real engine runs, so reuse and speculation are real.
//
// Usage: scripted_server FOLDER COMMAND... Each request takes the first file of FOLDER/replies that
// suits it, and leaves its prompt in FOLDER/prompt. A file may start with a cue and a zero byte, and then
// suits only a prompt that holds the cue. Its namesake in FOLDER/reuse gets the numbers of tokens that the
// prompt had, had in common with an earlier one, and reused. While FOLDER/hold exists, a prefill that has
// begun does not go on.
#include <cmath>
#include <fstream>
#include <set>
#include <thread>

#include "chat/text_model.h"
#include "cli/command_line.h"
#include "engine/engine.h"

namespace sluice::test {
namespace {

class ScriptedSource final : public TokenSource {
 public:
  ScriptedSource(Engine& engine, TextModel text, Path folder)
      : engine_(engine), text_(std::move(text)), folder_(std::move(folder)) {}

  RequestId submit(Request request) override {
    const std::lock_guard lock(mutex_);
    std::string prompt;
    for (const Token token : request.prompt) prompt += text_.tokenizer().bytes(token);
    std::ofstream(folder_ / "prompt", std::ios::binary) << prompt;
    const std::set<Path> replies(std::filesystem::directory_iterator(folder_ / "replies"), {});
    for (const Path& file : replies) {
      const std::string script = read_text_file(file);
      const std::size_t cue_end = script.find('\0');
      if (cue_end != std::string::npos && prompt.find(script.substr(0, cue_end)) == std::string::npos)
        continue;
      dictate(script.substr(cue_end + 1), request);
      request.on_end = [end = request.on_end, path = folder_ / "reuse" / file.filename(),
                        size = request.prompt.size()](Reply reply) {
        std::ofstream(path) << size << ' ' << reply.reuse.matched << ' ' << reply.reuse.tokens;
        end(std::move(reply));
      };
      std::filesystem::remove(file);
      break;
    }
    request.on_prefill = [report = request.on_prefill, hold = folder_ / "hold"](std::size_t done,
                                                                                std::size_t total) {
      const bool goes_on = !report || report(done, total);
      while (done > 0 && exists(hold)) std::this_thread::sleep_for(std::chrono::milliseconds(5));
      return goes_on;
    };
    return engine_.submit(std::move(request));
  }

  void cancel(RequestId id) override { engine_.cancel(id); }
  void expect(std::vector<Token> tokens, std::string cache_salt, std::vector<PromptImage> images) override {
    engine_.expect(std::move(tokens), std::move(cache_salt), std::move(images));
  }
  Counters counters() const override { return engine_.counters(); }
  std::size_t longest_prompt() const override { return engine_.longest_prompt(); }

 private:
  void dictate(const std::string& reply, Request& request) const {
    std::vector<Token> tokens = text_.tokenizer().encode(reply, SpecialStrings::kRecognized);
    tokens.push_back(text_.stop_tokens().front());
    request.process_logits = [process_logits = request.process_logits, tokens,
                              next = std::size_t{0}](std::span<float> logits) mutable {
      process_logits(logits);
      float& logit = logits[tokens.at(next++)];
      if (std::isinf(logit)) fail("the grammar rules out token {} of the script", next - 1);
      logit = 1e30F;
    };
  }

  Engine& engine_;
  TextModel text_;
  Path folder_;
  std::mutex mutex_;
};

}  // namespace
}  // namespace sluice::test

int main(int argc, char** argv) {
  using namespace sluice;
  try {
    if (argc < 3) fail("usage: scripted_server FOLDER COMMAND...");
    std::optional<test::ScriptedSource> source;
    cli::ServeOptions options;
    options.server.heartbeat = 0.1;
    options.source_of = [&](Engine& engine, const TextModel& text) -> TokenSource& {
      return source.emplace(engine, text, argv[1]);
    };
    return cli::parse_and_run(argc - 1, argv + 1, options);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
