#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/progress_line.h"
#include "engine/sampler.h"
#include "loading/open_model.h"
#include "models/export.h"
#include "text/gguf_export.h"

namespace sluice::cli {
namespace {

void add_sampling_advice(const Sampling& advice, GgufKeys& keys) {
  if (advice.repetition_penalty != 1) keys["general.sampling.penalty_repeat"] = advice.repetition_penalty;
  if (advice.temperature == 0) return;
  keys["general.sampling.temp"] = advice.temperature;
  keys["general.sampling.top_k"] = static_cast<std::uint32_t>(std::min<std::size_t>(advice.top_k, INT32_MAX));
  keys["general.sampling.top_p"] = advice.top_p;
  keys["general.sampling.min_p"] = advice.min_p;
}

// The new file takes its name only once complete, but then it would replace the original for good.
void refuse_to_replace_input(const Checkpoint& checkpoint, const Path& output) {
  std::error_code missing;
  if (!exists(output, missing)) return;
  for (const auto& entry : checkpoint.tensors()) {
    if (equivalent(entry.second.file->path(), output, missing))
      fail("{}: is part of the model that is being read; choose another name", output.string());
  }
}

}  // namespace

void quantize(const QuantizeOptions& options) {
  const LocatedModel located = locate(options.model, show_bytes);
  Checkpoint checkpoint(located.path);
  refuse_to_replace_input(checkpoint, options.output);
  GgufContents contents = export_model(checkpoint, Recipe(options.type));
  if (!checkpoint.is_gguf()) {
    contents.keys.merge(
        export_tokenizer(checkpoint.location().path, contents.tensors.at("token_embd.weight").values.rows));
    add_sampling_advice(Sampling::advised_by(checkpoint), contents.keys);
    for (const std::string& remark : remarks_on(checkpoint)) warn(remark);
    if (checkpoint.tally().contains(Checkpoint::Role::kDraftHead))
      warn("the multi-token prediction head is left out");
  }

  located.finish_download(show_bytes);

  const InterruptGuard guard;  // so that Ctrl-C removes the unfinished file, which may be huge
  OutputFile file(beyond_links(options.output));
  ThreadPool pool(options.threads);
  ProgressLine line("Writing", ProgressLine::Unit::kBytes);
  write_gguf(contents, file, pool, [&](std::uint64_t done, std::uint64_t total) {
    if (guard.interrupted()) fail("{}: interrupted, and not written", options.output);
    line.update(done, total);
  });
  file.commit();
}

}  // namespace sluice::cli
