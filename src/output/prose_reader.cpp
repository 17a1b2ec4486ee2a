#include "chat/markers.h"
#include "output/function_tags.h"
#include "output/readers.h"

namespace sluice {
namespace {

using namespace markers;
using Kind = ReplyPiece::Kind;

constexpr std::string_view kJsonCall = "{\"name\"";

// Tracks whether Markdown would show the next text as code.
class CodeSpans {
 public:
  void pass(std::string_view text) {
    for (const char byte : text) {
      backticks_ = byte == '`' ? backticks_ + 1 : 0;
      if (backticks_ == 3) is_fenced_ = !is_fenced_;
    }
  }

  bool is_in_code() const { return is_fenced_ || backticks_ == 1; }

 private:
  int backticks_ = 0;  // consecutive backticks at the end of the text so far
  bool is_fenced_ = false;
};

class ProseReader final : public ReplyReader {
 public:
  ProseReader(const Tokenizer& tokenizer, CallSyntax syntax, ReplyStart start, const ReplyRules& rules)
      : tokenizer_(tokenizer),
        is_kimi_(syntax == CallSyntax::kKimiSections),
        is_glm_(syntax == CallSyntax::kKeyValueTags),
        rules_(rules),
        place_(start),
        tags_(tokenizer, syntax),
        think_(marked(rules.reasoning_tags.start, tokenizer)),
        think_end_(marked(rules.reasoning_tags.end, tokenizer)) {
    // Under constrained decoding, an answer cannot contain a stray </think>.
    if (think_end_.starts_with(kSpecialStart) && !rules.answer) stray_think_end_ = '\n' + think_end_;
    if (!rules.tools.empty()) choose_call_markers();
    answer_markers_ = {opener_, section_, section_end_, stray_think_end_, bare_function_, bare_json_};
    answer_markers_.insert(answer_markers_.end(), bare_names_.begin(), bare_names_.end());
  }

  void read() override {
    while (step()) {
    }
    if (in.is_closed() && out.calls() == 0) out.write(Kind::kText, answer_.release());
  }

  bool is_reasoning() const override { return place_ == ReplyStart::kReasoning && stage_ == Stage::kText; }

 private:
  enum class Stage {
    kText,
    kStrayThinkEnd,  // at a </think> in the answer, which is dropped if it is alone on its line
    kBareCall,       // at what may be a tool call without its opening tag
    kOpened,         // after a tool call's opening tag
    kCall,
    kAmongCalls,  // within a <tool_call> or a section, after its start or a call
    kAfterCalls,
  };

  void choose_call_markers() {
    opener_ = marked(is_kimi_ ? kKimiCall : kCall, tokenizer_);
    closer_ = marked(is_kimi_ ? kKimiCallEnd : kCallEnd, tokenizer_);
    if (is_kimi_) {
      section_ = marked(kKimiSection, tokenizer_);
      section_end_ = marked(kKimiSectionEnd, tokenizer_);
    }
    if (is_kimi_ || rules_.answer) return;
    bare_json_ = kJsonCall;
    if (is_glm_) {
      for (const Tool& tool : rules_.tools) bare_names_.push_back(tool.name + tags_.parameter);
    } else {
      bare_function_ = tags_.function;
    }
  }

  // Runs the current stage. Like the read_*() methods below, returns whether there may be more to read.
  bool step() {
    switch (stage_) {
      case Stage::kText:
        return place_ == ReplyStart::kEither      ? read_start()
               : place_ == ReplyStart::kReasoning ? read_reasoning()
                                                  : read_answer();
      case Stage::kStrayThinkEnd:
        return read_stray_think_end();
      case Stage::kBareCall:
        return read_bare_call();
      case Stage::kOpened:
        return read_opened();
      case Stage::kCall:
        return read_call();
      default:
        return is_kimi_ ? read_in_section() : read_after_call();
    }
  }

  bool read_start() {
    const MarkedInput::MarkerMatch sighting = in.look_past_spaces({think_});
    if (!sighting.is_certain) return false;
    in.drop(sighting.end);
    place_ = sighting.marker.empty() ? ReplyStart::kAnswer : ReplyStart::kReasoning;
    return true;
  }

  bool read_reasoning() {
    // Models sometimes call a tool without ending their reasoning. The opening tag counts as such a call only
    // if it is a special token.
    const std::string_view early_opener = opener_.starts_with(kSpecialStart) ? std::string_view(opener_) : "";
    const auto [text, marker] = in.read_until({think_end_, early_opener});
    write(text);
    if (marker == think_end_) {
      place_ = ReplyStart::kAnswer;
      answer_.drop_leading();
    } else if (!marker.empty()) {
      open(opener_);
    }
    return !marker.empty();
  }

  bool read_answer() {
    const auto [text, marker] = in.read_before(MarkedInput::Markers(answer_markers_));
    write(text);
    if (marker.empty()) return false;
    if (marker == stray_think_end_) {
      stage_ = Stage::kStrayThinkEnd;
    } else if (marker != opener_ && marker != section_ && marker != section_end_) {
      stage_ = Stage::kBareCall;
      bare_start_ = marker;
      searched_ = 0;
    } else {
      in.drop(marker.size());
      if (marker == opener_) open(opener_);
      if (marker != section_) return true;
      // Kimi's template puts nothing between an answer and its calls, so the spaces there are the answer's.
      out.write(Kind::kText, answer_.release());
      stage_ = Stage::kAmongCalls;
    }
    return true;
  }

  bool read_stray_think_end() {
    const MarkedInput::MarkerMatch line_end = in.look_at(stray_think_end_.size(), {"\n"});
    if (!line_end.is_certain) return false;
    const bool is_alone = !line_end.marker.empty() || in.rest().size() == stray_think_end_.size();
    if (is_alone && !code_.is_in_code()) {
      in.drop(stray_think_end_.size());
      stage_ = Stage::kText;
      return true;
    }
    return pass_as_text(stray_think_end_.size());
  }

  // Reads what may be a tool call without its opening tag. It is one if it names a declared tool, and has its
  // own end before a </tool_call>. The text is held back until that is known.
  bool read_bare_call() {
    const bool is_json = bare_start_ == bare_json_;
    const std::size_t start = bare_start_.size();
    if (code_.is_in_code()) return pass_as_text(start);
    if (is_glm_ && !is_json) return read_bare_call_end(tags_.parameter_end);
    const std::size_t name_end = in.rest().find_first_of(is_json ? ",}" : ">\n", start);
    if (name_end == std::string_view::npos && !in.is_closed()) return false;
    if (name_end == std::string_view::npos ||
        rules_.find_tool_like(in.rest().substr(start, name_end - start)) == nullptr)
      return pass_as_text(start);
    if (!is_json) {
      const MarkedInput::MarkerMatch next =
          in.look_past_spaces({tags_.parameter, tags_.function_end}, name_end + 1);
      if (!next.is_certain) return false;
      if (next.marker.empty()) return pass_as_text(start);
    }
    return read_bare_call_end(is_json ? std::string_view("}") : tags_.function_end);
  }

  bool read_bare_call_end(std::string_view own_end) {
    const auto [end, sighting] = in.find({closer_, opener_}, searched_);
    searched_ = end;
    if (sighting.marker.empty() && !in.is_closed()) return false;
    if (sighting.marker != closer_ || !without_spaces(in.rest().substr(0, end)).ends_with(own_end))
      return pass_as_text(bare_start_.size());
    open("");
    return true;
  }

  bool pass_as_text(std::size_t bytes) {
    write(unmarked(std::string(in.rest().substr(0, bytes))));
    in.drop(bytes);
    stage_ = Stage::kText;
    return true;
  }

  // Notes that a tool call has opened. `taken` is emitted as text if no call follows.
  void open(std::string_view taken) {
    taken_ = taken;
    stage_ = Stage::kOpened;
  }

  // Reads what follows an opening tag. Qwen models write either JSON or function tags, whichever format their
  // template shows.
  bool read_opened() {
    const MarkedInput::MarkerMatch next = in.look_past_spaces({opener_, "{"});
    if (!next.is_certain) return false;
    if (next.marker == opener_) {
      in.drop(next.end);
      return true;
    }
    call_ = is_kimi_             ? make_kimi_call_reader(tokenizer_, rules_)
            : next.marker == "{" ? make_json_call_reader(closer_, rules_)
            : is_glm_            ? make_key_value_reader(tokenizer_, rules_)
                                 : make_function_tag_reader(tokenizer_, rules_);
    stage_ = Stage::kCall;
    return true;
  }

  bool read_call() {
    const std::size_t earlier = out.calls();
    const CallReader::Result result = call_->read(in, out);
    if (out.calls() != earlier) {
      answer_.release();
      answer_.drop_leading();
    }
    if (result == CallReader::Result::kWaiting || (result == CallReader::Result::kNoCall && in.is_cut()))
      return false;
    if (result == CallReader::Result::kDone) {
      stage_ = Stage::kAmongCalls;
      return true;
    }
    write(unmarked(std::string(taken_)));
    // Some text must be consumed, or it would be taken for a bare call again.
    return pass_as_text(in.look_at(0, {bare_json_, bare_function_, bare_start_}).end);
  }

  // Closing tags are dropped, however many there are. Another call may follow before the </tool_call>.
  bool read_after_call() {
    const MarkedInput::MarkerMatch next =
        stage_ == Stage::kAmongCalls
            ? in.look_past_spaces(
                  {closer_, tags_.function_end, tags_.parameter_end, "}", ",", tags_.function, "{"})
            : in.look_past_spaces({closer_, tags_.function_end, tags_.parameter_end});
    if (!next.is_certain) return false;
    if (next.marker == tags_.function || next.marker == "{") {
      open("");
      return true;
    }
    in.drop(next.end);
    if (next.marker == closer_) stage_ = Stage::kAfterCalls;
    if (next.marker.empty()) stage_ = Stage::kText;
    return true;
  }

  bool read_in_section() {
    const MarkedInput::MarkerMatch next = in.look_past_spaces({closer_, section_, "functions"});
    if (!next.is_certain) return false;
    if (next.marker == "functions") {
      open("");
      return true;
    }
    in.drop(next.end);
    if (next.marker.empty()) stage_ = Stage::kText;
    return true;
  }

  void write(std::string_view text) {
    if (place_ == ReplyStart::kReasoning) return out.write(Kind::kReasoning, reasoning_.pass(text));
    code_.pass(text);
    out.write(Kind::kText, answer_.pass(text));
  }

  Tokenizer tokenizer_;
  bool is_kimi_;
  bool is_glm_;
  const ReplyRules& rules_;
  ReplyStart place_;
  Stage stage_ = Stage::kText;
  // A marker that is empty is not looked for.
  FunctionTags tags_;
  std::string think_;
  std::string think_end_;
  std::string stray_think_end_;
  std::string opener_;
  std::string closer_;
  std::string section_;
  std::string section_end_;
  std::string bare_function_;
  std::string bare_json_;
  std::vector<std::string> bare_names_;           // each tool's name with the <arg_key> after it
  std::vector<std::string_view> answer_markers_;  // all that interrupt an answer

  WhitespaceTrimmer reasoning_{true};
  WhitespaceTrimmer answer_{false};
  CodeSpans code_;
  std::string_view bare_start_;  // the marker at which the latest bare call starts
  std::size_t searched_ = 0;     // input bytes already searched for the end of a bare call
  std::string_view taken_;
  std::unique_ptr<CallReader> call_;
};

}  // namespace

std::unique_ptr<ReplyReader> make_prose_reader(const Tokenizer& tokenizer, CallSyntax syntax,
                                               ReplyStart start, const ReplyRules& rules) {
  return std::make_unique<ProseReader>(tokenizer, syntax, start, rules);
}

}  // namespace sluice
