#include "text/traced_text.h"

#include <algorithm>

#include "base/error.h"

namespace sluice {

void TracedText::make_room(std::size_t extra) {
  if (extra > kMaxBytes - size()) fail("the text is longer than {} MiB", kMaxBytes >> 20);
  footprint_.grow(2 * extra);
}

void TracedText::append(std::string_view text, Origin origin) {
  make_room(text.size());
  text_ += text;
  origins_.append(text.size(), static_cast<char>(origin));
}

void TracedText::append(const TracedText& other, std::size_t begin, std::size_t end) {
  make_room(end - begin);
  text_.append(other.text_, begin, end - begin);
  origins_.append(other.origins_, begin, end - begin);
}

TracedText TracedText::slice(std::size_t begin, std::size_t end) const {
  TracedText part;
  part.append(*this, begin, end);
  return part;
}

std::vector<std::string_view> TracedText::template_spans() const {
  const auto next = [&](Origin origin, std::size_t from) {
    return std::min(origins_.find(static_cast<char>(origin), from), size());
  };
  std::vector<std::string_view> spans;
  for (std::size_t begin = next(Origin::kTemplate, 0); begin < size();) {
    const std::size_t end = next(Origin::kRequest, begin);
    spans.emplace_back(text_.data() + begin, end - begin);
    begin = next(Origin::kTemplate, end);
  }
  return spans;
}

}  // namespace sluice
