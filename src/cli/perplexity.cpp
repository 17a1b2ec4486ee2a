#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/progress_line.h"
#include "cli/standard_streams.h"
#include "engine/evaluation.h"
#include "loading/ranks.h"

namespace sluice::cli {
namespace {

std::string scores_as_text(const OrderedJson& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  std::string text =
      fmt::format("perplexity       {:.4f} over {} tokens\n", number("perplexity"), report["tokens"].dump());
  if (!report.contains("against_perplexity")) return text;
  return text + fmt::format(
                    "against          {:.4f} ({:+.3f}%)\nKL divergence    {:.3g}\ntop-1 agreement  {:.2f}%\n",
                    number("against_perplexity"),
                    100 * (number("perplexity") / number("against_perplexity") - 1), number("kl_divergence"),
                    100 * number("top1_agreement"));
}

std::optional<OpenModel> open_baseline(const PerplexityOptions& options) {
  if (!options.against && !options.against_precision && !options.against_cache) return std::nullopt;
  ModelOptions baseline = options.model;
  baseline.cpu.precision = options.against_precision.value_or(baseline.cpu.precision);
  baseline.cpu.cache = options.against_cache;
  if (options.against) {
    baseline.model = *options.against;
    baseline.quantize.reset();
  }
  return std::optional<OpenModel>(std::in_place, baseline);
}

}  // namespace

void perplexity(const PerplexityOptions& options) {
  if (work_for_leader(options.model)) return;
  OpenModel open(options.model);
  const std::optional<OpenModel> against = open_baseline(options);
  open.model->pooling.require_lm_head();
  if (against) against->model->pooling.require_lm_head();
  const TextModel text = read_text_model(open.checkpoint, std::nullopt);
  std::vector<Token> tokens = text.tokenizer().encode(read_input(options.file), SpecialStrings::kPlainText);
  tokens.resize(std::min(tokens.size(), options.max_tokens.value_or(tokens.size())));
  if (tokens.size() < 2) fail("{}: there is too little text to predict", options.file);
  std::size_t context = std::min(options.context, open.model->context_length);
  if (against) {
    context = std::min(context, against->model->context_length);
    if (against->model->vocabulary() != open.model->vocabulary()) {
      fail("the models cannot be compared: their vocabularies have {} and {} tokens",
           open.model->vocabulary(), against->model->vocabulary());
    }
  }

  Runner runner = open.load({.draft_model = against ? &*against : nullptr});
  std::optional<Runner> baseline;
  if (against) baseline.emplace(against->load_beside(runner));
  ProgressLine line("Predicting", ProgressLine::Unit::kTokens);
  const Evaluation result =
      evaluate(runner, baseline ? &*baseline : nullptr, {tokens, text.raw_prompt(""), context},
               [&](std::uint64_t done, std::uint64_t total) { line.update(done, total); });
  line.erase();

  OrderedJson report = {{"tokens", result.tokens}, {"perplexity", result.perplexity}};
  if (against) {
    report["against_perplexity"] = result.baseline_perplexity;
    report["kl_divergence"] = result.divergence;
    report["top1_agreement"] = result.agreement;
  }
  print(options.json ? report.dump(2) + "\n" : scores_as_text(report));
}

}  // namespace sluice::cli
