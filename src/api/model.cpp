#include "api/impl.h"
#include "checkpoint/digest.h"
#include "engine/cache/prefix_cache.h"
#include "tokenizer/stream_decoder.h"

namespace sluice::api {
namespace {

// The most sequences that run at once; further ones wait. Each has a sampler, whose memory is set aside at
// load.
constexpr std::size_t kBatchedSequences = 8;

Pooling::Mode pooling_named(const std::string& name) {
  if (name == "mean") return Pooling::Mode::kMean;
  if (name == "last") return Pooling::Mode::kLastToken;
  if (name == "rank") return Pooling::Mode::kRank;
  if (name != "none") fail("pooling must be mean, last, rank or none, but is '{}'", name);
  return Pooling::Mode::kNone;
}

ModelOptions model_options(const std::string& name, const LoadOptions& given) {
  ModelOptions options;
  options.model = name;
  options.device = given.cuda ? Device::kCuda : Device::kCpu;
  if (given.threads > kMaxThreads) fail("threads must be at most {}, but is {}", kMaxThreads, given.threads);
  options.cpu.threads = given.threads;
  options.cpu.precision = given.exact ? Precision::kExact : Precision::kFast;
  if (given.memory != 0) options.memory = given.memory;
  if (!given.quantize.empty()) options.quantize = given.quantize;
  if (!given.chat_template.empty()) options.chat_template = given.chat_template;
  if (!given.pooling.empty()) options.pooling = pooling_named(given.pooling);
  if (given.on_progress) {
    options.display = [name, proceed = given.on_progress](const std::string& /*label*/) {
      return [name, proceed](std::uint64_t done, std::uint64_t total) {
        if (!proceed(done, total)) fail("{}: loading was stopped", name);
      };
    };
  }
  return options;
}

}  // namespace

const char* version() { return SLUICE_VERSION; }

void on_warning(std::function<void(std::string_view)> handler) { set_warning_handler(std::move(handler)); }

// An MTP head would add its state to saved sequences, so the library loads none.
Model::Impl::Impl(const ModelOptions& options)
    : serving({.model = options, .cache_dir = {}, .cache_size = 0, .speculate = "ngram"}),
      served(session::open_served_model(serving, "sluice")),
      engine(serving.start(kBatchedSequences)) {}

const SequenceOrigin& Model::Impl::origin(PrefixCache& cache) {
  if (!known_origin) {
    cache.make_room(serving.runner().new_sequence(), kPageTokens);  // for the pass that signature_of() runs
    known_origin = {digest_of(serving.open().checkpoint),
                    sha256(serving.open().numerics_id() + signature_of(serving.runner()))};
  }
  return *known_origin;
}

Model::Model(const std::string& name, const LoadOptions& options) {
  try {
    impl_ = at_boundary([&] { return std::make_shared<Impl>(model_options(name, options)); });
  } catch (const std::filesystem::filesystem_error& error) {
    throw Error(error.what());
  }
}

std::size_t Model::context_length() const { return impl_->serving.open().model->context_length; }

Sampling Model::advised_sampling() const {
  const sluice::Sampling own = SamplingOptions().applied_to(impl_->served.default_sampling);
  return {
      own.temperature,       own.top_k, own.top_p, own.min_p, own.repetition_penalty, own.presence_penalty,
      own.frequency_penalty, own.seed};
}

std::vector<Token> Model::tokenize(std::string_view text) const {
  return at_boundary([&] { return impl_->served.text.tokenizer().encode(text, SpecialStrings::kPlainText); });
}

std::vector<Token> Model::raw_prompt(std::string_view text) const {
  return at_boundary([&] { return impl_->served.text.raw_prompt(text); });
}

std::vector<Token> Model::chat_prompt(std::span<const Message> messages) const {
  std::vector<sluice::Message> own;
  for (const Message& message : messages) own.push_back({message.role, message.content});
  return at_boundary([&] { return impl_->served.text.chat_prompt(read_conversation(own)).ids; });
}

std::string Model::detokenize(std::span<const Token> tokens) const {
  at_boundary([&] { impl_->serving.runner().check_tokens(tokens, 0); });
  StreamDecoder decoder(impl_->served.text.tokenizer());
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text + decoder.finish();
}

Sequence Model::new_sequence() const {
  at_boundary([&] { impl_->served.pooling.require_lm_head(); });
  return Sequence(std::make_unique<Sequence::Impl>(impl_));
}

Sequence Model::restore(const std::filesystem::path& file) const {
  Sequence sequence = new_sequence();
  at_boundary([&] { sequence.impl_->restore(file); });
  return sequence;
}

}  // namespace sluice::api
