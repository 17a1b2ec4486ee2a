#include "chat/images.h"

#include <algorithm>

#include "base/base64.h"
#include "jinja/json_value.h"

namespace sluice {
namespace {

using jinja::Value;

constexpr std::array<ImageMarkers, 2> kImageMarkers = {
    {{"<|vision_start|>", "", "<|image_pad|>", "<|vision_end|>"},
     {"<|media_begin|>", "<|media_content|>", "<|media_pad|>", "<|media_end|>"}}};

// OpenAI's low detail is 512 by 512 pixels.
constexpr std::size_t kLowDetailTokens = 256;

// A data URL's media type is not read, since clients often state the wrong one.
std::string file_in(std::string_view url, const std::string& name) {
  constexpr std::string_view kBeforeData = ";base64,";
  if (const std::size_t at = url.find(kBeforeData); url.starts_with("data:") && at != std::string_view::npos)
    url.remove_prefix(at + kBeforeData.size());
  std::optional<std::string> file = from_base64(url);
  if (!file)
    fail("'{}' must be base64, or a data URL in base64: Sluice fetches no URL and opens no path for a client",
         name);
  return *std::move(file);
}

}  // namespace

const ImageMarkers* find_image_markers(const Tokenizer& tokenizer) {
  const auto is_known = [&](std::string_view marker) {
    return marker.empty() || tokenizer.find_special(marker);
  };
  for (const ImageMarkers& markers : kImageMarkers) {
    if (std::ranges::all_of(std::array{markers.start, markers.after_size, markers.placeholder, markers.end},
                            is_known))
      return &markers;
  }
  return nullptr;
}

Value image_url_part(const Value& url, std::string_view origin, const Value& detail) {
  return object_value({{"type", text_value("image_url")},
                       {"image_url", object_value({{"url", url}, {"detail", detail}})},
                       {"origin", text_value(origin)}});
}

bool is_image(const Value& part) {
  return part.member("type").is_string() && part.member("type").as_string() == "image";
}

std::size_t image_index(const Value& part) {
  return static_cast<std::size_t>(part.member("index").as_number());
}

Value ImageReader::read(const Field& part) {
  const std::string name(part["origin"].is_absent() ? part.path() : part["origin"].string());
  if (images_.size() == ImageLimits::kMaxInRequest)
    fail("'{}' is one image too many: a request may have {}", name, ImageLimits::kMaxInRequest);
  const Field given = part["image_url"];
  const bool is_bare = given.value().is_string();
  const bool is_low = !is_bare && given["detail"].string_or_empty() == "low";
  const Image& image =
      *images_.emplace_back(processor_.open(file_in((is_bare ? given : given["url"]).string(), name), name,
                                            salt_, is_low ? kLowDetailTokens : SIZE_MAX));
  const std::string number = numbers_images_ ? fmt::format("Picture {}: ", images_.size()) : "";
  const std::string size = markers_.after_size.empty() ? ""
                                                       : fmt::format("image {}x{}{}", image.size.width,
                                                                     image.size.height, markers_.after_size);
  const std::string text =
      fmt::format("{}{}{}{}{}", number, markers_.start, size, markers_.placeholder, markers_.end);
  return object_value({{"type", text_value("image")},
                       {"text", Value::string(text, Origin::kTemplate)},
                       {"index", Value::unsigned_integer(images_.size() - 1)}});
}

void expand_images(Prompt& prompt, const Tokenizer& tokenizer) {
  if (prompt.images.empty()) return;
  const Token placeholder = tokenizer.find_special(find_image_markers(tokenizer)->placeholder).value();
  if (const std::size_t found = std::ranges::count(prompt.ids, placeholder); found != prompt.images.size())
    fail("the chat template writes {} images for the request's {}", found, prompt.images.size());
  std::vector<Token> ids;
  auto image = prompt.images.begin();
  for (const Token token : prompt.ids) {
    if (token == placeholder) image->start = ids.size();
    ids.resize(token == placeholder ? image++->end() : ids.size() + 1, token);
  }
  prompt.ids = std::move(ids);
}

}  // namespace sluice
