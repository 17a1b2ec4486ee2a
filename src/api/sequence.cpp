#include "api/impl.h"
#include "text/stream_decoder.h"

namespace sluice::api {

Sequence::Impl::~Impl() {
  const std::lock_guard lock(model_->mutex);
  own_.reset();
}

std::unique_ptr<Sequence::Impl> Sequence::Impl::fork() const {
  return std::make_unique<Impl>(model_, [&] {
    return TokenSequence{own_->tokens, own_->state.fork(), own_->logits};
  });
}

void Sequence::Impl::run_pass() {
  const std::lock_guard lock(model_->mutex);
  Runner& runner = model_->runner;
  const std::span<const Token> unseen = tokens().subspan(own_->state.position());
  const std::size_t count = std::min(unseen.size(), runner.chunk());
  try {
    // Each pass asks for logits, since the work may be stopped after any.
    runner.feed({&own_->state, unseen.first(count), 1,
                 [&](std::span<const float> logits) { own_->logits.assign(logits.begin(), logits.end()); }});
  } catch (...) {
    // Half-changed state is of no use, but the tokens can give it again.
    if (!own_->state.is_intact()) own_->state = runner.new_sequence();
    throw;
  }
}

bool Sequence::Impl::catch_up(const Progress& on_progress) {
  const std::size_t start = own_->state.position();
  while (own_->state.position() < tokens().size()) {
    if (on_progress && !on_progress(own_->state.position() - start, tokens().size() - start)) return false;
    run_pass();
  }
  if (on_progress) on_progress(tokens().size() - start, tokens().size() - start);
  return true;
}

bool Sequence::Impl::prefill(std::span<const Token> more, const Progress& on_progress) {
  const std::size_t before = tokens().size();
  const std::size_t context = model_->runner.model().context_length;
  if (more.size() > context - before)
    fail("{} tokens do not fit in the model's context of {}", before + more.size(), context);
  model_->runner.check_tokens(more, before);
  const std::vector<Token> copy(more.begin(), more.end());  // they may be the sequence's own
  own_->tokens.insert(own_->tokens.end(), copy.begin(), copy.end());

  const auto drop_unseen = [&] { own_->tokens.resize(std::max(before, own_->state.position())); };
  try {
    if (catch_up(on_progress)) return true;
  } catch (...) {
    drop_unseen();
    throw;
  }
  drop_unseen();
  return false;
}

std::span<const float> Sequence::Impl::logits() {
  if (tokens().empty()) fail("the sequence is empty; prefill a prompt first");
  catch_up({});
  return own_->logits;
}

End Sequence::Impl::generate(const GenerateOptions& options, const OnToken& on_token) {
  const Sampling& given = options.sampling;
  Sampler sampler({given.repetition_penalty, given.presence_penalty, given.frequency_penalty,
                   given.temperature, given.top_k, given.top_p, given.min_p, given.seed},
                  tokens());
  // An earlier call may have ended inside a character, which has at most three bytes so far.
  StreamDecoder decoder(model_->text.tokenizer());
  for (const Token token : tokens().last(std::min<std::size_t>(3, tokens().size()))) decoder.push(token);
  for (std::size_t count = 0; count < options.max_tokens; ++count) {
    if (tokens().size() == model_->runner.model().context_length) return End::kContextFull;
    const Token token = sampler.next(logits());
    if (!options.ignore_stop_tokens && std::ranges::binary_search(model_->text.stop_tokens(), token))
      return End::kStopToken;
    own_->tokens.push_back(token);
    if (on_token && !on_token(token, decoder.push(token))) return End::kCancelled;
  }
  return End::kMaxTokens;
}

void Sequence::Impl::save(const Path& file) const {
  const std::lock_guard lock(model_->mutex);
  write_sequence_file(file, *own_, model_->origin(), model_->runner);
}

Sequence::Sequence(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

Sequence Sequence::fork() const { return Sequence(impl_->fork()); }

std::span<const Token> Sequence::tokens() const { return impl_->tokens(); }

bool Sequence::prefill(std::span<const Token> tokens, const Progress& on_progress) {
  return at_boundary([&] { return impl_->prefill(tokens, on_progress); });
}

std::span<const float> Sequence::logits() {
  return at_boundary([&] { return impl_->logits(); });
}

End Sequence::generate(const GenerateOptions& options, const OnToken& on_token) {
  return at_boundary([&] { return impl_->generate(options, on_token); });
}

void Sequence::save(const std::filesystem::path& file) const {
  at_boundary([&] { impl_->save(file); });
}

}  // namespace sluice::api
