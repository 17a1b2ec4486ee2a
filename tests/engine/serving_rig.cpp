#include "engine/serving_rig.h"

#include <random>

namespace sluice::test {
namespace {

MemoryBudget budget_for(const ServingRig::Setup& setup, const PlacedModel& served) {
  if (setup.room_for == 0) return MemoryBudget();
  const std::uint64_t room =
      setup.room_for * Sequence(served.backend(), served.model().state).cost_at(setup.of_tokens, setup.chunk);
  if (setup.swapped == 0) return MemoryBudget(room);
  return MemoryBudget(
      std::make_shared<SwapSpace>(served.backend(), SwapSpace::Limits{room, setup.swapped * room, true}));
}

}  // namespace

Tokens random_tokens(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Tokens tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(10 + random() % 251);
  return tokens;
}

Tokens joined(Tokens first, std::span<const Token> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens first_of(const Tokens& tokens, std::size_t count) {
  return joined({}, std::span(tokens).first(count));
}

ServingRig::ServingRig(const Setup& setup)
    : cold_(setup.model, {.backend = setup.placing.backend, .edit = setup.placing.edit},
            {Runner::kDefaultChunk, 0}, setup.cpu),
      cold_runner_(cold_.runner()),
      served_(setup.model, setup.placing, {setup.chunk, Scheduler::kDraftRows}, setup.cpu,
              {.mtp_head = setup.options.drafts.source == DraftOptions::Source::kMtp}),
      runner_(served_.runner(budget_for(setup, served_))),
      options_(setup.options) {
  if (!setup.draft_model.empty()) {
    const TinyModel& draft = draft_.emplace(setup.draft_model, setup.placing.make_backend(setup.cpu));
    options_.drafts.source = DraftOptions::Source::kModel;
    options_.drafts.model =
        &draft_runner_.emplace(*draft.model, *draft.backend, setup.chunk, 0, runner_.budget());
  }
  if (!options_.clock) options_.clock = [ticks = std::make_shared<double>(0)] { return ++*ticks; };
  restart();
}

void ServingRig::restart() {
  scheduler_.reset();
  EXPECT_EQ(budget().used(), 0U);
  scheduler_ = std::make_unique<Scheduler>(runner_, options_);
}

Exchange& ServingRig::submit(Request request) {
  Exchange& exchange = exchanges_.emplace_back(Exchange{exchanges_.size() + 1, request});
  request.on_token = [&exchange](Token token, std::span<const float> logits) {
    collect(exchange.logits)(logits);
    return !exchange.request.on_token || exchange.request.on_token(token, logits);
  };
  request.on_end = [&exchange](Reply reply) {
    exchange.reply = std::move(reply);
    ++exchange.endings;
  };
  scheduler_->submit(exchange.id, std::move(request));
  return exchange;
}

Exchange& ServingRig::submit(const Tokens& prompt, std::size_t max_tokens) {
  return submit({.prompt = prompt, .max_tokens = max_tokens, .sampling = {.seed = 1}});
}

void ServingRig::finish() {
  for (std::size_t steps = 0; scheduler_->has_work(); ++steps) {
    ASSERT_LT(steps, 100'000U);
    scheduler_->step();
  }
}

Exchange& ServingRig::answer(Request request) {
  Exchange& exchange = submit(std::move(request));
  finish();
  return exchange;
}

Exchange& ServingRig::answer(const Tokens& prompt, std::size_t max_tokens) {
  Exchange& exchange = submit(prompt, max_tokens);
  finish();
  return exchange;
}

testing::AssertionResult ServingRig::is_as_if_alone(const Exchange& exchange) {
  const Request& request = exchange.request;
  const Reply& reply = exchange.reply;
  if (exchange.endings != 1)
    return testing::AssertionFailure() << "it ended " << exchange.endings << " times";
  if (reply.end == Reply::End::kFailed) return testing::AssertionFailure() << reply.error;
  if (reply.end == Reply::End::kMaxTokens && reply.tokens.size() != request.max_tokens)
    return testing::AssertionFailure() << "it has " << reply.tokens.size() << " tokens";
  const std::size_t rows = reply.tokens.size() + (reply.end == Reply::End::kStopToken ? 1 : 0);
  if (rows == 0) return testing::AssertionSuccess();

  Logits cold;
  Sequence sequence = cold_runner_.new_sequence();
  cold_runner_.feed(
      {&sequence, first_of(exchange.tokens(), request.prompt.size() + rows - 1), rows, collect(cold)});
  Sampler sampler(request.sampling, request.prompt);
  for (std::size_t i = 0; i < rows; ++i) {
    const Token token = sampler.next(cold[i]);
    const bool stops = std::ranges::count(request.stop_tokens, token) != 0;
    if (stops != (i == reply.tokens.size()) ||
        (!stops &&
         (token != reply.tokens[i] || (request.needs_all_logits && cold[i] != exchange.logits.at(i)))))
      return testing::AssertionFailure() << "request " << exchange.id << " differs at token " << i;
  }
  return testing::AssertionSuccess();
}

}  // namespace sluice::test
