// How images get from a request's content parts to their places in a prompt.
#pragma once

#include "chat/message.h"
#include "image/image_processor.h"
#include "jinja/field.h"
#include "tokenizer/tokenizer.h"

namespace sluice {

// The special tokens with which a model's prompts mark an image.
struct ImageMarkers {
  std::string_view start;
  std::string_view after_size;  // if the picture's size follows `start`
  std::string_view placeholder;
  std::string_view end;
};

// Returns null if the vocabulary has no such tokens.
const ImageMarkers* find_image_markers(const Tokenizer& tokenizer);

// Returns the chat-completions part for a picture in another API. Messages name it as `origin`.
jinja::Value image_url_part(const jinja::Value& url, std::string_view origin,
                            const jinja::Value& detail = {});

inline bool is_image_url(const jinja::Value& part) { return part.member("image_url").is_defined(); }

// Whether this is a part that an ImageReader has returned.
bool is_image(const jinja::Value& part);
// That part's index in ImageReader::take_images().
std::size_t image_index(const jinja::Value& part);

// Opens the images of one request, for a model that has a vision tower.
class ImageReader {
 public:
  ImageReader(ImageProcessor& processor, const ImageMarkers& markers, std::string salt)
      : processor_(processor), markers_(markers), salt_(std::move(salt)) {}

  // Starts each image with its number, as Qwen's templates do for `add_vision_id`.
  void number_images() { numbers_images_ = true; }
  // Turns an `image_url` part into one whose text has the image's markers, with one placeholder.
  jinja::Value read(const Field& part);
  std::vector<std::shared_ptr<const Image>> take_images() { return std::move(images_); }

 private:
  ImageProcessor& processor_;
  const ImageMarkers& markers_;
  std::string salt_;
  bool numbers_images_ = false;
  std::vector<std::shared_ptr<const Image>> images_;
};

// Repeats each placeholder in the prompt's ids for all the tokens of its image, and sets the images' starts.
// Throws unless there is one placeholder for each image.
void expand_images(Prompt& prompt, const Tokenizer& tokenizer);

}  // namespace sluice
