// Parses replies in Inkling's format: messages of reasoning, of text, or of one tool call each. Any marker
// also ends the message before it, so a missing one does no harm.
#include "chat/markers.h"
#include "output/readers.h"

namespace sluice {
namespace {

using Kind = ReplyPiece::Kind;

class ChannelReader final : public ReplyReader {
 public:
  ChannelReader(const Tokenizer& tokenizer, ReplyStart start, const ReplyRules& rules)
      : rules_(rules),
        message_(marked(markers::kMessage, tokenizer)),
        end_(marked(markers::kMessageEnd, tokenizer)),
        thinking_(marked(markers::kThinkingChannel, tokenizer)),
        text_(marked(markers::kTextChannel, tokenizer)),
        call_(marked(markers::kCallChannel, tokenizer)),
        place_(start == ReplyStart::kReasoning ? Place::kReasoning
               : start == ReplyStart::kAnswer  ? Place::kAnswer
                                               : Place::kHeader) {}

  void read() override {
    while (step()) {
    }
  }

  bool is_reasoning() const override { return place_ == Place::kReasoning; }

 private:
  enum class Place { kHeader, kReasoning, kAnswer, kCall, kAfterCall };

  // Reads at the current place. Like the read_*() methods below, returns whether there may be more to read.
  bool step() {
    switch (place_) {
      case Place::kHeader:
        return read_header();
      case Place::kCall:
        return read_call();
      case Place::kAfterCall:
        return read_after_call();
      default:
        return read_content();
    }
  }

  // Reads the name before a channel's marker. Text that is no such name is an answer that lacks its marker.
  bool read_header() {
    const auto [end, sighting] = in.find({message_, end_, thinking_, text_, call_, "{"});
    const std::string_view marker = sighting.marker;
    const std::string name = unmarked(std::string(without_spaces(in.rest().substr(0, end))));
    const bool is_name = end <= 2 * Tool::kLongestName && name.find_first_of(kSpaces) == std::string::npos;
    if (is_name && marker.empty() && (!in.is_closed() || in.is_cut() || name.empty())) return false;
    const Tool* tool = is_name ? rules_.find_tool_like(name) : nullptr;
    if (tool != nullptr && (marker == call_ || marker == text_ || marker == "{")) {
      in.drop(marker == "{" ? end : sighting.end);
      open_call(tool);
    } else if (is_name && (marker == thinking_ || marker == text_ || marker == call_ ||
                           (name.empty() && marker != "{"))) {
      in.drop(sighting.end);
      follow(marker);
    } else {
      place_ = Place::kAnswer;
    }
    return true;
  }

  bool read_content() {
    const auto [text, marker] = in.read_until({message_, end_, thinking_, text_, call_});
    out.write(place_ == Place::kReasoning ? Kind::kReasoning : Kind::kText, text);
    if (!marker.empty()) follow(marker);
    return !marker.empty();
  }

  void follow(std::string_view marker) {
    if (marker == call_ && !rules_.tools.empty()) return open_call(nullptr);
    place_ = marker == thinking_                  ? Place::kReasoning
             : marker == text_ || marker == call_ ? Place::kAnswer
                                                  : Place::kHeader;
  }

  void open_call(const Tool* announced) {
    reader_ = make_json_call_reader(end_, rules_, announced);
    place_ = Place::kCall;
  }

  bool read_call() {
    const CallReader::Result result = reader_->read(in, out);
    if (result == CallReader::Result::kWaiting || (result == CallReader::Result::kNoCall && in.is_cut()))
      return false;
    place_ = result == CallReader::Result::kDone ? Place::kAfterCall : Place::kAnswer;
    return true;
  }

  // Closing braces are dropped, however many there are. Another call may follow in the same message.
  bool read_after_call() {
    const MarkedInput::MarkerMatch next = in.look_past_spaces({"}", ",", "{"});
    if (!next.is_certain) return false;
    if (next.marker == "{") {
      open_call(nullptr);
    } else {
      in.drop(next.end);
      if (next.marker.empty()) place_ = Place::kHeader;
    }
    return true;
  }

  const ReplyRules& rules_;
  std::string message_;
  std::string end_;
  std::string thinking_;
  std::string text_;
  std::string call_;
  Place place_;
  std::unique_ptr<CallReader> reader_;
};

}  // namespace

std::unique_ptr<ReplyReader> make_channel_reader(const Tokenizer& tokenizer, ReplyStart start,
                                                 const ReplyRules& rules) {
  return std::make_unique<ChannelReader>(tokenizer, start, rules);
}

}  // namespace sluice
