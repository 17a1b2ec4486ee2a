// The content of one message of a chat-completions body.
#pragma once

#include "chat/images.h"

namespace sluice {

struct Content {
  jinja::Value given;     // absent, a string, or a list of parts that all have a text
  std::string reasoning;  // the text of the content's thinking parts
};

struct ContentRules {
  bool is_system = false;
  // Whether media other than images is an error, as it is in a new message. The client resends older messages
  // with every turn, so media in those is replaced with a note to the model instead.
  bool refuses_media = false;
  ImageReader* images = nullptr;  // without one, images get such a note too
};

Content read_content(const Field& content, const ContentRules& rules);
// Concatenates all the text in a Content's `given`.
jinja::Value joined_text(const jinja::Value& given);

jinja::Value text_part(std::string_view text, const jinja::Value& cache_control = {});
// Returns a text part that replaces an image or other media.
jinja::Value placeholder_part(std::string_view kind);

}  // namespace sluice
