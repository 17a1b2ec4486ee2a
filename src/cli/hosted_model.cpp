#include "cli/hosted_model.h"

#include "base/unicode.h"
#include "chat/infill.h"
#include "session/dialects/events.h"

namespace sluice::cli {
namespace {

// Names the settings that have an effect.
std::string describe_sampling(const Sampling& sampling) {
  if (sampling.temperature == 0 && !sampling.has_penalties()) return "greedy";
  std::string text = fmt::format("temperature {}", sampling.temperature);
  if (sampling.top_k != 0) text += fmt::format(", top_k {}", sampling.top_k);
  for (const SamplingRange& range : kSamplingRanges) {
    if (range.setting != &Sampling::temperature && sampling.*range.setting != Sampling().*range.setting)
      text += fmt::format(", {} {}", range.name, sampling.*range.setting);
  }
  return text;
}

std::vector<std::string> capabilities_of(const session::ServedModel& model) {
  if (model.pooling.embeds()) return {"embedding"};
  if (model.pooling.ranks()) return {"rerank"};
  const TextModel& text = model.text;
  const bool chats = text.has_chat_template() && text.chat_error().empty();
  std::vector<std::string> capabilities = {"completion"};
  if (chats && text.call_syntax() != CallSyntax::kUnknown) capabilities.emplace_back("tools");
  if (chats && text.reasons()) capabilities.emplace_back("thinking");
  if (model.images != nullptr) capabilities.emplace_back("vision");
  if (can_infill(text.tokenizer())) capabilities.emplace_back("insert");
  return capabilities;
}

session::ModelCard card_of(const ChosenModel& chosen, const OpenModel& open,
                           const session::ServedModel& model) {
  session::ModelCard card{.name = chosen.name,
                          .aliases = chosen.aliases,
                          .capabilities = capabilities_of(model),
                          .architecture = ascii_lower(open.model->family),
                          .format = open.checkpoint.is_gguf() ? "gguf" : "safetensors",
                          .hidden_size = model.hidden_size,
                          .context = open.model->context_length,
                          .is_default = chosen.is_default,
                          .created = session::unix_time()};
  std::erase(card.architecture, ' ');  // clients use it in keys
  for (const auto& tensor : open.checkpoint.tensors()) card.file_bytes += tensor.second.bytes.size;
  std::uint64_t most = 0;
  for (const auto& [encoding, use] : open.model->weights.encodings()) {
    card.parameters += use.weights;
    if (use.weights > most) card.quantization = encoding;
    most = std::max<std::uint64_t>(most, use.weights);
  }
  return card;
}

}  // namespace

HostedModel::HostedModel(const ChosenModel& chosen)
    : parallel_(chosen.parallel),
      serving_(chosen.serving),
      model_(session::open_served_model(serving_, chosen.name, chosen.sampling)),
      card_(card_of(chosen, serving_.open(), model_)) {
  model_.hides_template_errors = true;
}

void HostedModel::warn_of_template() const {
  if (!card_.can("completion")) return;
  const TextModel& text = model_.text;
  if (!text.has_chat_template()) {
    warn("the model has no chat template, so only /v1/completions works; see --chat-template");
  } else if (!text.chat_error().empty()) {
    warn(fmt::format("only /v1/completions works, since the chat template is faulty: {}", text.chat_error()));
  }
}

server::Models& HostedModel::start(const ServeOptions& options, const server::Options& http) {
  Engine& engine = serving_.start(parallel_, http.request_memory + http.stored_responses);
  TokenSource& source = options.source_of ? options.source_of(engine, model_.text) : engine;
  card_.context = source.longest_prompt();
  card_.gpu_bytes = serving_.open().model->weights.placement().device_bytes;
  return endpoint_.emplace(http, model_, card_, source);
}

std::string HostedModel::description() const {
  return fmt::format("{} on {}; {}", printable(card_.name), serving_.open().backend->description(),
                     card_.can("completion")
                         ? describe_sampling(model_.sampling_flags.applied_to(model_.default_sampling))
                         : card_.capabilities.front());
}

std::uint64_t request_memory_within(std::uint64_t limit) {
  constexpr std::uint64_t kMaxForRequests = std::uint64_t{512} << 20;
  return std::clamp(limit / 32, MemoryPlan::kMinForRequests, kMaxForRequests);
}

}  // namespace sluice::cli
