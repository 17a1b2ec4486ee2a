#include "session/served_model.h"

namespace sluice::session {

Conversation ServedModel::read_chat(const jinja::Value& body, const std::string& cache_salt) const {
  if (images == nullptr) return read_conversation(body);
  ImageReader reader(*images, *find_image_markers(text.tokenizer()), cache_salt);
  return read_conversation(body, &reader);
}

Prompt ServedModel::chat_prompt(const Conversation& conversation, RequestMemory::Lease& lease,
                                std::size_t max_tokens) const {
  if (hides_template_errors && !text.has_chat_template())
    fail("the model has no chat template; start the server with --chat-template");
  if (hides_template_errors && !text.chat_error().empty())
    fail("the model's chat template is faulty; the server's log says why");
  lease.take(kMemoryPerTextByte * text_bytes(conversation));
  for (const auto& image : conversation.images) lease.take(kMemoryPerTextByte * image->grid.area());
  return text_for(lease, max_tokens).chat_prompt(conversation);
}

const grammar::TokenTrie& ServedModel::token_index() const {
  std::call_once(lazy_token_index->built,
                 [&] { lazy_token_index->index.emplace(text.tokenizer(), text.stop_tokens()); });
  return lazy_token_index->index.value();
}

TextModel ServedModel::text_for(RequestMemory::Lease& lease, std::size_t max_tokens) const {
  return text.with_limits({max_tokens, lease.scratch_charge()});
}

}  // namespace sluice::session
