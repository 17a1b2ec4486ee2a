#include "cluster/pipeline.h"

#include "cluster/rows.h"

namespace sluice::cluster {
namespace {

// A pass starts on the rank after the leader.
constexpr std::size_t kEmbeddingRank = 1;

void put_spans(Writer& message, Spans spans) {
  message.put(spans.size());
  for (const SpanState& span : spans) {
    for (const std::size_t count : {span.rows, span.position, span.drafts}) message.put(count);
    message.put(span.recurrent);
    message.put(span.page_tables.size());
    for (const PageAddresses pages : span.page_tables) message.put(pages);
  }
}

// Returns the rows at which microbatches end. A span with draft tokens is never split.
std::vector<std::size_t> microbatch_ends(Spans spans, std::size_t microbatch_rows) {
  std::vector<std::size_t> ends;
  std::size_t first = 0;
  for (const SpanState& span : spans) {
    const std::size_t end = span.first_row + span.rows;
    while (end - first >= microbatch_rows) {
      first = span.drafts > 0 ? end : first + microbatch_rows;
      ends.push_back(first);
    }
  }
  if (const std::size_t rows = spans.back().first_row + spans.back().rows; first < rows) ends.push_back(rows);
  return ends;
}

// Returns the parts of the spans within rows [first, end), with rows counted from `first`.
std::vector<SpanState> spans_within(Spans spans, std::size_t first, std::size_t end) {
  std::vector<SpanState> parts;
  for (SpanState span : spans) {
    const std::size_t from = std::max(first, span.first_row);
    const std::size_t to = std::min(end, span.first_row + span.rows);
    if (from >= to) continue;
    span.position += from - span.first_row;
    span.first_row = from - first;
    span.rows = to - from;
    parts.push_back(span);
  }
  return parts;
}

// Receives each microbatch from the previous rank, runs it through `blocks`, and sends it to the next rank.
// After a failure here or on an earlier rank, the remaining microbatches only keep the ranks in step. Returns
// that failure's message.
std::string relay(Link& link, const Model& model, BlockRange blocks, const Batch& batch,
                  std::span<const std::size_t> ends) {
  const std::size_t rank = link.rank();
  const std::size_t before = (rank + link.ranks() - 1) % link.ranks();
  std::string failure;
  std::size_t first = 0;
  for (const std::size_t end : ends) {
    const std::vector<SpanState> spans = spans_within(batch.spans, first, end);
    const Batch microbatch = batch.slice(spans, first, end - first);
    if (rank == kEmbeddingRank) {
      model.embed(microbatch);
    } else if (failure.empty()) {
      failure = receive_rows(link, before, batch.backend, {model.residuals(microbatch, blocks.first)});
    } else {
      discard_rows(link, before);
    }
    if (failure.empty())
      failure = failure_of(link, [&] {
        model.run(microbatch, blocks);
        batch.backend.wait();  // a GPU reads offloaded weights only now
      });
    if (rank != 0)
      send_rows(link, (rank + 1) % link.ranks(), batch.backend, {model.residuals(microbatch, blocks.end)},
                failure);
    first = end;
  }
  return failure;
}

}  // namespace

Pipeline::Pipeline(Link& link, const Model& model, Backend& backend, const Partition& partition,
                   std::size_t min_microbatch)
    : link_(link),
      model_(model),
      blocks_(partition.blocks(0)),
      min_microbatch_(min_microbatch),
      state_(link, backend, partition) {}

void Pipeline::start(const Batch& batch) {
  in_flight_batches_.push_back(
      microbatch_ends(batch.spans, std::max(min_microbatch_, ceil_div(batch.tokens.size(), 2 * depth()))));
  Writer command(Command::kPass, in_flight_batches_.back(), batch.tokens, batch.positions,
                 batch.group_positions, batch.image_rows.size());
  put_spans(command, batch.spans);
  link_.broadcast(command);
  if (batch.image_rows.empty()) return;
  Writer images;
  for (const float* row : batch.image_rows)
    images.put(std::span(row, row != nullptr ? model_.hidden_size() : 0));
  link_.send(kEmbeddingRank, Channel::kRows, std::move(images));
}

std::vector<std::size_t> Pipeline::take_oldest() {
  std::vector<std::size_t> ends = std::move(in_flight_batches_.front());
  in_flight_batches_.pop_front();
  ++ended_;
  return ends;
}

void Pipeline::finish(const Batch& batch) {
  if (const std::string failure = relay(link_, model_, blocks_, batch, take_oldest()); !failure.empty())
    throw Error(failure);
}

void Pipeline::drop() {
  for (std::size_t microbatches = take_oldest().size(); microbatches > 0; --microbatches)
    discard_rows(link_, link_.ranks() - 1);
}

void Pipeline::replay(const Batch& batch, Spans spans) {
  if (model_.state.record_width() == 0) return;
  Writer command(Command::kReplay, ended_ - 1);
  put_spans(command, spans);
  link_.broadcast(command);
  model_.replay(batch, blocks_);
}

std::uint64_t Stage::record_bytes(const Model& model, std::size_t ranks, std::size_t draft_rows) {
  return ranks * draft_rows * spread_stride(model.state.record_width()) * sizeof(float);
}

Stage::Stage(Link& link, const Model& model, Backend& backend, const Partition& partition,
             const RunConfig& run_config)
    : link_(link),
      model_(model),
      backend_(backend),
      blocks_(partition.blocks(link.rank())),
      state_(backend, partition.state(link.rank())),
      memory_(backend.allocate(run_config.chunk * spread_stride(model.scratch_width()) * sizeof(float) +
                               record_bytes(model, link.ranks(), run_config.draft_rows))) {
  Address next = memory_.address();
  scratch_ = take_spread(next, run_config.chunk, model.scratch_width());
  while (records_.size() < link.ranks())
    records_.push_back({take_spread(next, run_config.draft_rows, model.state.record_width())});
}

void Stage::execute_command(Command command, Reader& arguments) {
  if (command == Command::kPass) return batch(arguments);
  if (command == Command::kReplay) return replay(arguments);
  const auto place = arguments.get<Address>();
  switch (command) {
    case Command::kAllocate:
      return state_.allocate(place);
    case Command::kFree:
      return state_.free(place);
    case Command::kCopy:
      return state_.copy(place, arguments.get<Address>());
    case Command::kRestore:
      return state_.restore(arguments.view<std::byte>(arguments.get<std::size_t>()), place);
    case Command::kSave: {
      Writer answer;
      state_.save(place, answer.extend<std::byte>(arguments.get<std::size_t>()));
      return link_.send(0, Channel::kSaved, std::move(answer));
    }
    default:
      fail("rank 0 has sent an unknown command");
  }
}

std::size_t Stage::read_spans(Reader& arguments) {
  spans_.assign(arguments.get<std::size_t>(), {});
  page_tables_.clear();
  pages_.clear();
  std::size_t rows = 0;
  for (SpanState& span : spans_) {
    for (std::size_t* count : {&span.rows, &span.position, &span.drafts})
      *count = arguments.get<std::size_t>();
    span.first_row = std::exchange(rows, rows + span.rows);
    span.recurrent = arguments.get<Address>();
    std::vector<PageAddresses>& tables = page_tables_.emplace_back(arguments.get<std::size_t>());
    for (PageAddresses& pages : tables) pages = pages_.emplace_back(arguments.list<Address>());
    span.page_tables = tables;
  }
  return rows;
}

void Stage::batch(Reader& arguments) {
  const auto ends = arguments.list<std::size_t>();
  const auto tokens = arguments.list<Token>();
  const auto positions = arguments.list<Position>();
  const auto group_positions = arguments.list<Position>();
  std::vector<const float*> image_rows(arguments.get<std::size_t>());
  std::optional<Reader> images;
  if (!image_rows.empty() && link_.rank() == kEmbeddingRank) {
    images.emplace(link_.receive(0, Channel::kRows));
    for (const float*& row : image_rows) {
      const std::span<const float> values = images->view<float>(images->get<std::size_t>());
      row = values.empty() ? nullptr : values.data();
    }
  }
  const std::size_t rows = read_spans(arguments);
  Record& record = records_[passes_++ % records_.size()];
  record.spans.clear();
  std::size_t drafts = 0;
  for (SpanState& span : spans_) {
    span.record = record.rows.slice(std::exchange(drafts, drafts + span.drafts), span.drafts);
    record.spans.emplace_back(span.recurrent, span.record);
  }
  relay(link_, model_, blocks_,
        {backend_, state_.here(spans_), scratch_.slice(0, rows), tokens, positions, group_positions,
         image_rows},
        ends);
}

void Stage::replay(Reader& arguments) {
  const Record& record = records_[arguments.get<std::size_t>() % records_.size()];
  const std::size_t rows = read_spans(arguments);
  for (SpanState& span : spans_)
    span.record = std::ranges::find(record.spans, span.recurrent, &std::pair<Address, Tensor>::first)->second;
  model_.replay({backend_, state_.here(spans_), scratch_.slice(0, rows)}, blocks_);
  backend_.wait();  // the next command may be to save this state
}

}  // namespace sluice::cluster
