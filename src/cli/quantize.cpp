#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress_line.h"
#include "engine/sampler.h"
#include "loading/open_model.h"
#include "models/families.h"
#include "tokenizer/gguf_export.h"

namespace sluice::cli {
namespace {

// Writes the default sampling parameters as GGUF keys. Filters such as top-k are written even if the default
// is greedy, since they apply once a temperature is given.
void add_sampling_defaults(const Sampling& defaults, GgufKeys& keys) {
  if (defaults.repetition_penalty != 1) keys["general.sampling.penalty_repeat"] = defaults.repetition_penalty;
  if (defaults.presence_penalty != 0) keys["general.sampling.presence_penalty"] = defaults.presence_penalty;
  if (defaults.frequency_penalty != 0)
    keys["general.sampling.frequency_penalty"] = defaults.frequency_penalty;
  keys["general.sampling.temp"] = defaults.temperature;
  keys["general.sampling.top_k"] =
      static_cast<std::uint32_t>(std::min<std::size_t>(defaults.top_k, INT32_MAX));
  keys["general.sampling.top_p"] = defaults.top_p;
  keys["general.sampling.min_p"] = defaults.min_p;
}

// Returns a folder's pooling, and adds a reranker's template to `keys`.
Pooling pooling_to_export(Checkpoint& checkpoint, GgufKeys& keys) {
  Pooling pooling = read_pooling(checkpoint);
  if (!pooling.ranks()) return pooling;
  const TextModel text = read_text_model(checkpoint, std::nullopt);
  keys["tokenizer.chat_template.rerank"] = text.rank_text({"{query}", "{document}", pooling.prompt}).str();
  return with_labels(std::move(pooling), text.tokenizer(), read_model(checkpoint)->vocabulary());
}

}  // namespace

void quantize(const QuantizeOptions& options) {
  const LocatedModel located = locate(options.model, show_bytes);
  Checkpoint checkpoint(located.path);
  const Output output(options.output, {.force = options.force}, checkpoint);
  GgufKeys rank_keys;
  const Pooling pooling = checkpoint.is_gguf() ? Pooling() : pooling_to_export(checkpoint, rank_keys);
  ExportedModel exported = export_model(checkpoint, Recipe(options.type), pooling);
  if (!checkpoint.is_gguf()) {
    exported.contents.keys.merge(export_tokenizer(checkpoint.location().path, exported.vocabulary,
                                                  pooling.embeds(), pooling.last_token));
    exported.contents.keys.merge(rank_keys);
    add_sampling_defaults(Sampling::defaults_of(checkpoint), exported.contents.keys);
    for (const std::string& remark : warnings_for(checkpoint)) warn(remark);
    if (checkpoint.tally().contains(Checkpoint::Role::kMtpHead))
      warn("the multi-token prediction head is left out");
  }

  located.finish_download(show_bytes);

  output.write([&](OutputFile& file) {
    ThreadPool pool(options.threads);
    ProgressLine line("Writing", ProgressLine::Unit::kBytes);
    write_gguf(exported.contents, file, pool,
               [&](std::uint64_t done, std::uint64_t total) { line.update(done, total); });
  });
}

}  // namespace sluice::cli
