#include "loading/serving.h"
#include "session/served_model.h"

namespace sluice::session {

ServedModel open_served_model(Serving& serving, std::string name, const SamplingOptions& sampling_flags) {
  const OpenModel& open = serving.open();
  const TextModel text = read_text_model(open.checkpoint, open.options.chat_template);
  serving.check_draft_model(text.tokenizer());
  return {.name = std::move(name),
          .text = text.with_trailing_token(open.model->pooling.last_token),
          .sampling_flags = sampling_flags,
          .default_sampling = Sampling::defaults_of(open.checkpoint),
          .vocabulary = open.model->vocabulary(),
          .images = serving.open_vision(text.tokenizer()),
          .pooling = with_labels(open.model->pooling, text.tokenizer(), open.model->vocabulary()),
          .hidden_size = open.model->hidden_size()};
}

}  // namespace sluice::session
