#include "output/line_limits.h"

namespace sluice {

std::string_view LineLimits::pass(std::string_view text) {
  if (is_reached_) return {};
  const double seconds = (since_start_ ? *since_start_ : since_start_.emplace()).seconds();
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (indent_ && (text[i] == ' ' || text[i] == '\t')) {
      ++*indent_;
      continue;
    }
    const bool ends_line = text[i] == '\n';
    is_reached_ = (indent_ && *indent_ < settings_.least_indent) ||
                  (ends_line && settings_.seconds && seconds >= *settings_.seconds);
    if (is_reached_) return text.substr(0, i);
    indent_ = ends_line ? std::optional<std::size_t>(0) : std::nullopt;
  }
  return text;
}

}  // namespace sluice
