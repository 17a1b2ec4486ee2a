// Answers several questions under one system text, which is computed once.
#include <algorithm>
#include <iostream>
#include <sluice/sluice.hpp>

namespace api = sluice::api;

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: questions MODEL SYSTEM_TEXT QUESTION...\n";
    return 2;
  }
  const api::Model model(argv[1]);
  std::vector<std::vector<api::Token>> prompts;
  for (int i = 3; i < argc; ++i)
    prompts.push_back(model.chat_prompt(std::vector<api::Message>{{"system", argv[2]}, {"user", argv[i]}}));

  std::span<const api::Token> common = prompts.front();
  for (const auto& prompt : prompts) common = {common.begin(), std::ranges::mismatch(common, prompt).in1};
  api::Sequence start = model.new_sequence();
  start.prefill(common);

  for (const auto& prompt : prompts) {
    api::Sequence answer = start.fork();
    answer.prefill(std::span(prompt).subspan(common.size()));
    answer.generate(
        {.sampling = model.advised_sampling(), .max_tokens = 64},
        [](api::Token, std::string_view text) { return static_cast<bool>(std::cout << text << std::flush); });
    std::cout << '\n';
  }
} catch (const api::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
