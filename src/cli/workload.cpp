#include "cli/workload.h"

#include "cli/progress_line.h"

namespace sluice::cli {

Workload::Workload(Runner& runner, const BenchOptions& options)
    : runner_(runner), in_flight_batches_(std::min(runner.depth(), options.batch)) {
  if (options.batch > runner.chunk()) fail("--batch {} exceeds --chunk {}", options.batch, runner.chunk());
  for (std::size_t i = 0; i < options.batch; ++i) starts_.push_back(runner.new_sequence());
  const std::size_t computed = options.copy_depth ? std::min(options.depth, kPageTokens) : options.depth;
  ProgressLine line("Filling the context", ProgressLine::Unit::kTokens);
  for (std::size_t done = 0; done < computed; done += step()) {
    line.update(done * options.batch, computed * options.batch);
    advance(starts_, std::min(step(), computed - done), false);
  }
  finish_in_flight();
  for (Sequence& start : starts_) {
    while (start.position() < options.depth)
      repeat_page(start, std::min(kPageTokens, options.depth - start.position()));
  }
}

// Extends a sequence that ends with a full KV cache page by `count` positions, filled with copies of that
// page.
void Workload::repeat_page(Sequence& sequence, std::size_t count) const {
  sequence.reserve(count);
  const SpanState span = sequence.begin(0, count);
  const StateLayout& layout = runner_.model().state;
  StateMemory& memory = runner_.state_memory();
  for (std::size_t group = 0; group < layout.groups().size(); ++group) {
    const PageAddresses pages = span.page_tables[group];
    if (pages[pages.size() - 2] != Address())
      memory.copy(pages[pages.size() - 2], pages.back(), layout.groups()[group].page_bytes(memory));
  }
  sequence.commit(count);
}

double Workload::time(std::size_t tokens, std::size_t per_pass) {
  std::vector<Sequence> sequences;
  sequences.reserve(starts_.size());
  // reserve() triggers the copy-on-write, so that it happens outside the timing.
  for (const Sequence& start : starts_) sequences.emplace_back(start.fork()).reserve(0);
  const Stopwatch stopwatch;
  for (std::size_t done = 0; done < tokens; done += per_pass)
    advance(sequences, std::min(per_pass, tokens - done), per_pass == 1 || done + per_pass >= tokens);
  finish_in_flight();
  return static_cast<double>(tokens * sequences.size()) / stopwatch.seconds();
}

// Runs `count` more tokens. Each part of the batch starts its next pass as soon as its previous one has
// ended.
void Workload::advance(std::span<Sequence> sequences, std::size_t count, bool samples) {
  const LogitSink sample = [](std::span<const float> logits) { argmax(logits); };
  for (std::size_t part = 0; part < in_flight_batches_.size(); ++part) {
    if (runner_.in_flight() == in_flight_batches_.size()) runner_.finish();
    const std::size_t first = sequences.size() * part / in_flight_batches_.size();
    const std::size_t size = sequences.size() * (part + 1) / in_flight_batches_.size() - first;
    auto& [tokens, batch] = in_flight_batches_[part];
    tokens.resize(size * count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % runner_.model().vocabulary());
    batch.clear();
    for (std::size_t i = 0; i < size; ++i)
      batch.push_back({.sequence = &sequences[first + i],
                       .tokens = std::span(tokens).subspan(i * count, count),
                       .logit_rows = samples ? 1U : 0U,
                       .sink = sample,
                       .is_concurrent = true,
                       .top_sink = [](const TopLogits& top) { return argmax(top) >= 0; }});
    runner_.start(batch);
  }
}

void Workload::finish_in_flight() {
  while (runner_.in_flight() > 0) runner_.finish();
}

}  // namespace sluice::cli
