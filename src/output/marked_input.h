#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tokenizer/marked_text.h"

namespace sluice {

inline constexpr std::string_view kSpaces = " \t\r\n";

inline std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

// A buffer of marked text (see tokenizer/marked_text.h) that is still being generated. No result depends on
// how much of the text has arrived. An empty marker is never found.
class MarkedInput {
 public:
  // A view of markers, for use as a parameter.
  struct Markers : std::span<const std::string_view> {
    Markers(std::initializer_list<std::string_view> list) : span(list.begin(), list.size()) {}
    explicit Markers(const std::vector<std::string_view>& list) : span(list) {}
  };

  void append(std::string_view text) { text_ += text; }
  void close(bool is_cut) {
    is_closed_ = true;
    is_cut_ = is_cut;
  }
  bool is_closed() const { return is_closed_; }
  bool is_cut() const { return is_cut_; }

  std::string_view rest() const { return text_; }
  void drop(std::size_t bytes) { text_.erase(0, bytes); }

  // The result of looking for a marker. It is uncertain while more input could change it.
  struct MarkerMatch {
    bool is_certain = true;
    std::string_view marker = {};  // the marker found; empty if none
    std::size_t end = 0;
  };
  // Checks whether one of the markers starts exactly at `offset`.
  MarkerMatch look_at(std::size_t offset, Markers markers) const;
  // Checks whether one of the markers follows the whitespace at `offset`.
  MarkerMatch look_past_spaces(Markers markers, std::size_t offset = 0) const;
  // Returns the first position from `offset` on where a marker starts or may start, or else the end.
  std::pair<std::size_t, MarkerMatch> find(Markers markers, std::size_t offset = 0) const;

  struct Stretch {
    std::string text;              // the text without mark bytes
    std::string_view marker = {};  // the marker that ended the text; empty if the input ran out
  };
  // Consumes input up to and including the first marker, or else all that cannot be the start of a marker.
  Stretch read_until(Markers markers);
  // Reads like read_until(), but leaves the marker in the input.
  Stretch read_before(Markers markers);
  // Reads like read_until(), but returns nullopt unless a marker has arrived.
  std::optional<Stretch> read_whole(Markers markers);

 private:
  std::string text_;
  bool is_closed_ = false;
  bool is_cut_ = false;
};

}  // namespace sluice
