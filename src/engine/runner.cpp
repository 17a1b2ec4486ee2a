#include "engine/runner.h"

#include <algorithm>

#include "engine/sampler.h"

namespace sluice {
namespace {

// A whole chunk's logits would be larger than the rest of the scratch, so the LM head takes a few rows at a
// time.
constexpr std::size_t kLmHeadRows = 32;

// With M-RoPE, an image's tokens have one time and their places in its grid, and it advances the text's
// positions by its longer side.
Position mrope_position(std::span<const PromptImage> images, std::size_t index) {
  const auto at = [](std::size_t position) { return static_cast<std::int32_t>(position); };
  std::size_t saved = 0;
  for (const PromptImage& each : images) {
    if (index < each.start) break;
    const Size grid = each.image->grid;
    const std::size_t time = each.start - saved;
    if (const std::size_t token = index - each.start; token < grid.area())
      return {at(time), at(time + token / grid.width), at(time + token % grid.width)};
    saved += grid.area() - std::max(grid.width, grid.height);
  }
  return at(index - saved);
}

}  // namespace

NonFiniteLogits::NonFiniteLogits(std::vector<std::size_t> spans, std::size_t position)
    : Error(fmt::format(
          "the logits at position {} are not finite (NaN or infinity); the weights may be damaged",
          position)),
      spans_(std::move(spans)) {}

std::size_t Runner::scratch_bytes(const Model& model, std::size_t chunk, std::size_t draft_rows) {
  return (chunk * spread_stride(model.scratch_width()) + kLmHeadRows * spread_stride(model.output_width()) +
          draft_rows * spread_stride(model.state.record_width())) *
         sizeof(float);
}

Runner::Runner(const Model& model, Backend& backend, std::size_t chunk, std::size_t draft_rows,
               MemoryBudget budget, Stages* stages)
    : model_(model),
      backend_(backend),
      local_stages_(std::make_unique<LocalStages>(model, backend, budget.swap_space())),
      stages_(stages != nullptr ? stages : local_stages_.get()),
      budget_(std::move(budget)),
      memory_(backend.allocate(scratch_bytes(model, chunk, draft_rows))),
      staged_logits_(model.output_width()),
      in_flight_batches_(stages_->depth()) {
  assert(chunk > 0);
  model.check_supported(backend);
  Address next = memory_.address();
  scratch_ = take_spread(next, chunk, model.scratch_width());
  lm_head_out_ = take_spread(next, kLmHeadRows, model.output_width());
  record_ = take_spread(next, draft_rows, model.state.record_width());
}

void Runner::check_tokens(std::span<const Token> tokens, std::size_t position) const {
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] < 0 || static_cast<std::size_t>(tokens[i]) >= model_.vocabulary()) {
      fail("token {} at position {} is outside the model's vocabulary of {}", tokens[i], position + i,
           model_.vocabulary());
    }
  }
}

void Runner::check(const Span& span) const {
  if (span.tokens.empty()) fail("there are no tokens to run");
  if (span.logit_rows > span.tokens.size())
    fail("{} tokens cannot give {} rows of logits", span.tokens.size(), span.logit_rows);
  if (span.drafts > kMaxDrafts || (span.drafts > 0 && span.logit_rows <= span.drafts))
    fail("{} drafts cannot be verified with {} rows of logits, or are over {}", span.drafts, span.logit_rows,
         kMaxDrafts);
  if (!span.sequence->is_intact()) fail("the sequence cannot continue, since an earlier pass on it failed");
  const std::size_t position = span.sequence->position();
  if (position + span.tokens.size() > model_.context_length) {
    fail("{} tokens do not fit in the model's context of {}", position + span.tokens.size(),
         model_.context_length);
  }
  check_tokens(span.tokens, position);
}

void Runner::gather(InFlightBatch& flight) const {
  const std::span<const Span> batch = flight.batch;
  flight.tokens.clear();
  std::size_t drafts = 0;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    check(batch[i]);
    for (const Span& earlier : batch.first(i)) {
      if (earlier.sequence == batch[i].sequence) fail("a sequence appears twice in one batch");
    }
    flight.tokens.insert(flight.tokens.end(), batch[i].tokens.begin(), batch[i].tokens.end());
    drafts += batch[i].drafts;
  }
  if (flight.tokens.size() > chunk())
    fail("a batch of {} tokens exceeds the chunk size of {}", flight.tokens.size(), chunk());
  if (drafts > draft_rows()) fail("a batch of {} drafts exceeds the limit of {}", drafts, draft_rows());
}

// All batches in flight can share one record, since each uses it only while it is being finished.
void Runner::begin(InFlightBatch& flight) const {
  for (const Span& span : flight.batch) span.sequence->reserve(span.tokens.size());
  flight.states.clear();
  std::size_t first_row = 0;
  std::size_t first_draft = 0;
  for (const Span& span : flight.batch) {
    SpanState& state = flight.states.emplace_back(span.sequence->begin(first_row, span.tokens.size()));
    state.drafts = span.drafts;
    state.record = record_.slice(first_draft, span.drafts);
    first_row += state.rows;
    first_draft += state.drafts;
  }
}

template <class Owners>
void Runner::place(const Owners& owners, InFlightBatch& flight) const {
  flight.positions.clear();
  flight.group_positions.clear();
  flight.image_rows.clear();
  const std::size_t rows = flight.states.back().first_row + flight.states.back().rows;
  for (std::size_t i = 0; i < flight.states.size(); ++i) {
    const SpanState& state = flight.states[i];
    const std::span<const PromptImage> images = owners[i].images;
    const std::size_t end = state.position + state.rows;
    const auto position_of = [&](std::size_t index) {
      return mrope_position(images.first(model_.has_mrope ? images.size() : 0), index);
    };
    for (std::size_t index = state.position; index < end; ++index) {
      flight.positions.push_back(position_of(index));
      if (model_.indexer_group != 0)
        flight.group_positions.push_back(position_of(index - index % model_.indexer_group));
    }
    for (const PromptImage& each : images) {
      for (std::size_t index = std::max(each.start, state.position); index < std::min(each.end(), end);
           ++index) {
        assert(each.embeddings);
        flight.image_rows.resize(rows);
        flight.image_rows[state.first_row + index - state.position] =
            &(*each.embeddings)[(index - each.start) * model_.hidden_size()];
      }
    }
  }
}

Batch Runner::batch_of(const InFlightBatch& flight, Spans spans) const {
  const std::size_t rows = flight.positions.size();
  return {backend_,
          spans,
          scratch_.slice(0, rows),
          std::span(flight.tokens).first(rows),
          flight.positions,
          flight.group_positions,
          flight.image_rows};
}

void Runner::list_wanted(const InFlightBatch& flight) {
  wanted_rows_.clear();
  owners_.clear();
  outcomes_.clear();
  for (std::size_t i = 0; i < flight.states.size(); ++i) {
    const SpanState& state = flight.states[i];
    for (std::size_t token = state.rows - flight.batch[i].logit_rows; token < state.rows; ++token) {
      wanted_rows_.push_back(state.first_row + token);
      owners_.push_back({i, token});
    }
    outcomes_.push_back({state.rows});
  }
}

void Runner::forward(std::span<const Span> batch) {
  assert(in_flight() == 0);
  if (batch.empty()) return;
  start(batch);
  finish();
}

void Runner::start(std::span<const Span> batch) {
  assert(in_flight() < depth() && !batch.empty());
  InFlightBatch& flight = in_flight_batches_[started_ % depth()];
  flight.batch = batch;
  gather(flight);
  begin(flight);
  place(batch, flight);
  stages_->start(batch_of(flight, flight.states));
  ++started_;
}

void Runner::finish() {
  assert(in_flight() > 0);
  const InFlightBatch& flight = in_flight_batches_[ended_++ % depth()];
  const Batch batch = batch_of(flight, stages_->here(flight.states));
  stages_->finish(batch);
  list_wanted(flight);
  const Tensor hidden = model_.final_hidden_states(batch, wanted_rows_, non_finite_rows_);
  deliver(flight, hidden);
  commit(flight);
}

void Runner::abandon() {
  for (; in_flight() > 0; ++ended_) stages_->drop();
}

template <class Take>
void Runner::project(Tensor hidden, const Matrix* head, const Take& take) {
  for (std::size_t first = 0; first < hidden.rows; first += kLmHeadRows) {
    const std::size_t count = std::min(kLmHeadRows, hidden.rows - first);
    if (head == nullptr) {
      take(first, hidden.slice(first, count));
      continue;
    }
    backend_.matmul(std::array{MatmulArgs{hidden.slice(first, count), head, lm_head_out_.slice(0, count)}});
    if (model_.logit_cap != 0) backend_.soft_cap(model_.logit_cap, lm_head_out_.slice(0, count));
    take(first, lm_head_out_.slice(0, count));
  }
}

std::span<const TopLogits> Runner::wait_for_logits(Tensor logits, std::span<const float> temperatures) {
  if (!temperatures.empty() && backend_.gpu() != nullptr)
    return backend_.gpu()->top_logits(logits, temperatures);
  backend_.wait();
  return {};
}

// Without this check, a chunk that asks for no logits could leave a NaN in the state unnoticed. A draft token
// is checked by its logits instead, and only if it is accepted.
void Runner::note_non_finite(const InFlightBatch& flight) {
  for (std::size_t i = 0; i < flight.states.size(); ++i) {
    const SpanState& state = flight.states[i];
    const auto row = std::ranges::lower_bound(non_finite_rows_, state.first_row);
    if (row != non_finite_rows_.end() && *row < state.first_row + state.committed_rows())
      outcomes_[i].bad_token = *row - state.first_row;
  }
}

void Runner::deliver(const InFlightBatch& flight, Tensor hidden) {
  if (hidden.rows == 0) {
    backend_.wait();
    return note_non_finite(flight);
  }
  const bool is_concurrent = std::ranges::all_of(
      flight.batch, [](const Span& span) { return span.is_concurrent || span.logit_rows == 0; });
  project(hidden, model_.lm_head, [&](std::size_t first, Tensor logits) {
    const std::span<const LogitRow> owners = std::span(owners_).subspan(first, logits.rows);
    temperatures_.clear();
    if (std::ranges::any_of(owners,
                            [&](LogitRow row) { return flight.batch[row.span].top_sink != nullptr; })) {
      for (const LogitRow row : owners) temperatures_.push_back(flight.batch[row.span].temperature);
    }
    const std::span<const TopLogits> tops = wait_for_logits(logits, temperatures_);
    if (first == 0) note_non_finite(flight);
    // A span's rows depend on each other, so they are one task.
    const auto serve = [&](std::size_t task) {
      for (std::size_t i = 0; i < owners.size(); ++i) {
        if (owners[i].span == owners.front().span + task)
          deliver_row(flight, owners[i], logits.slice(i, 1), tops.empty() ? TopLogits() : tops[i]);
      }
    };
    const std::size_t tasks = owners.back().span + 1 - owners.front().span;
    if (is_concurrent) return backend_.run_on_host(tasks, std::cref(serve));
    for (std::size_t task = 0; task < tasks; ++task) serve(task);
  });
}

void Runner::deliver_row(const InFlightBatch& flight, LogitRow owner, Tensor logits, const TopLogits& top) {
  Outcome& outcome = outcomes_[owner.span];
  if (owner.token >= outcome.bad_token.value_or(outcome.kept)) return;
  const Span& span = flight.batch[owner.span];
  if (top.largest.empty() || !span.top_sink || !span.top_sink(top)) {
    const std::span<const float> row = backend_.host_row(logits, staged_logits_);
    if (!all_finite(row)) {
      outcome.bad_token = owner.token;
      return;
    }
    span.sink(row);
  }
  const SpanState& state = flight.states[owner.span];
  const bool draft_follows = owner.token + 1 >= state.committed_rows() && owner.token + 1 < state.rows;
  if (draft_follows && !span.accept()) outcome.kept = owner.token + 1;
}

void Runner::commit(const InFlightBatch& flight) {
  replays_.clear();
  std::size_t rows = 0;
  for (std::size_t i = 0; i < flight.batch.size(); ++i) {
    const SpanState& state = flight.states[i];
    if (outcomes_[i].bad_token || outcomes_[i].kept == state.committed_rows()) continue;
    const std::size_t accepted = outcomes_[i].kept - state.committed_rows();
    replays_.push_back(
        {rows, accepted, state.position + state.committed_rows(), state.recurrent, {}, 0, state.record});
    rows += accepted;
  }
  if (rows > 0) {
    const Batch batch{backend_, stages_->here(replays_), scratch_.slice(0, rows)};
    stages_->replay(batch, replays_);
    if (model_.mtp_head) model_.mtp_head->replay(batch);
    backend_.wait();  // another thread may save this state
  }

  std::vector<std::size_t> failed;
  std::size_t position = 0;
  for (std::size_t i = 0; i < flight.batch.size(); ++i) {
    if (const std::optional<std::size_t> bad_token = outcomes_[i].bad_token) {
      if (failed.empty()) position = flight.states[i].position + *bad_token;
      failed.push_back(i);
    } else {
      flight.batch[i].sequence->commit(outcomes_[i].kept);
    }
  }
  if (!failed.empty()) throw NonFiniteLogits(std::move(failed), position);
}

void Runner::feed(const Span& span, const Progress& progress) {
  check(span);
  const std::size_t total = span.tokens.size();
  const std::size_t first_wanted = total - span.logit_rows;
  for (std::size_t done = 0; done < total; done += chunk()) {
    if (progress) progress(done, total);
    const std::size_t end = std::min(total, done + chunk());
    const std::size_t logit_rows = end - std::clamp(first_wanted, done, end);
    forward(std::array{Span{span.sequence, span.tokens.subspan(done, end - done), logit_rows,
                            LogitSink(std::cref(span.sink))}});
  }
  if (progress) progress(total, total);
}

void Runner::propose(std::span<const MtpProposal> batch) {
  assert(model_.mtp_head && batch.size() <= chunk());
  std::vector<Token>& tokens = mtp_batch_.tokens;
  std::vector<SpanState>& states = mtp_batch_.states;
  tokens.clear();
  for (const MtpProposal& each : batch) {
    each.sequence->reserve(each.count);
    each.draft_tokens->clear();
    tokens.push_back(each.next);
  }
  for (std::size_t step = 0; !batch.empty() && step < batch.front().count; ++step) {
    states.clear();
    for (std::size_t i = 0; i < batch.size() && step < batch[i].count; ++i)
      states.push_back(batch[i].sequence->look_ahead(i, step));
    place(batch, mtp_batch_);
    const Tensor hidden = model_.mtp_head->propose(batch_of(mtp_batch_, stages_->here(states)), step == 0);
    project(hidden, model_.mtp_head->lm_head(), [&](std::size_t first, Tensor logits) {
      temperatures_.assign(logits.rows, 0);
      const std::span<const TopLogits> tops = wait_for_logits(logits, temperatures_);
      for (std::size_t i = first; i < first + logits.rows; ++i) {
        if (batch[i].draft_tokens->size() != step) continue;
        if (!tops.empty() && !tops[i - first].largest.empty() && !batch[i].sink) {
          tokens[i] = argmax(tops[i - first]);
        } else {
          const std::span<const float> row = backend_.host_row(logits.slice(i - first, 1), staged_logits_);
          if (!all_finite(row)) continue;
          tokens[i] = argmax(row);
          if (batch[i].sink) batch[i].sink(row);
        }
        batch[i].draft_tokens->push_back(tokens[i]);
      }
    });
  }
}

}  // namespace sluice
