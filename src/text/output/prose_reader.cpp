#include "text/markers.h"
#include "text/output/readers.h"

namespace sluice {
namespace {

using namespace markers;
using Kind = ReplyPiece::Kind;

class ProseReader final : public ReplyReader {
 public:
  ProseReader(const Tokenizer& tokenizer, CallSyntax syntax, ReplyStart start, const ReplyRules& rules)
      : tokenizer_(tokenizer),
        syntax_(syntax),
        rules_(rules),
        place_(start),
        think_(marked(kThink, tokenizer)),
        think_end_(marked(kThinkEnd, tokenizer)) {
    if (rules.tools.empty()) return;
    const bool is_kimi = syntax == CallSyntax::kKimiSections;
    opener_ = marked(is_kimi ? kKimiCall : kCall, tokenizer);
    if (!is_kimi) return;
    section_ = marked(kKimiSection, tokenizer);
    section_end_ = marked(kKimiSectionEnd, tokenizer);
  }

  void read() override {
    while (call_ ? read_call() : place_ == ReplyStart::kEither ? read_start() : read_text()) {
    }
    if (in.is_closed() && out.calls() == 0) out.write(Kind::kText, answer_.release());
  }

 private:
  // These return whether there may be more to read.
  bool read_start() {
    const MarkedInput::Sighting sighting = in.look_past_spaces({think_});
    if (!sighting.is_certain) return false;
    in.drop(sighting.end);
    place_ = sighting.marker.empty() ? ReplyStart::kAnswer : ReplyStart::kReasoning;
    return true;
  }

  bool read_text() {
    // Models sometimes call a tool without ending their reasoning. Only a control token is taken to mean
    // that.
    const std::string_view early_opener = opener_.starts_with(kControlStart) ? std::string_view(opener_) : "";
    const auto [text, marker] = place_ == ReplyStart::kReasoning
                                    ? in.read_until({think_end_, early_opener})
                                    : in.read_until({opener_, section_, section_end_});
    write(text);
    if (marker.empty()) return false;
    // Kimi's template puts nothing between an answer and its calls, so the spaces there are the answer's.
    if (marker == section_) out.write(Kind::kText, answer_.release());
    if (marker == opener_) call_ = new_call_reader();
    if (marker == think_end_) {
      place_ = ReplyStart::kAnswer;
      answer_.drop_leading();
    }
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
    if (result == CallReader::Result::kNoCall) write(unmarked(opener_));
    call_.reset();
    return true;
  }

  void write(std::string_view text) {
    if (place_ == ReplyStart::kReasoning) return out.write(Kind::kReasoning, reasoning_.pass(text));
    out.write(Kind::kText, answer_.pass(text));
  }

  std::unique_ptr<CallReader> new_call_reader() const {
    if (syntax_ == CallSyntax::kKimiSections) return make_kimi_call_reader(tokenizer_);
    if (syntax_ == CallSyntax::kFunctionTags) return make_function_tag_reader(tokenizer_, rules_);
    return make_hermes_call_reader(tokenizer_);
  }

  Tokenizer tokenizer_;
  CallSyntax syntax_;
  const ReplyRules& rules_;
  ReplyStart place_;
  std::string think_;
  std::string think_end_;
  std::string opener_;
  std::string section_;
  std::string section_end_;
  SpaceHolder reasoning_{true};
  SpaceHolder answer_{false};
  std::unique_ptr<CallReader> call_;
};

}  // namespace

std::unique_ptr<ReplyReader> make_prose_reader(const Tokenizer& tokenizer, CallSyntax syntax,
                                               ReplyStart start, const ReplyRules& rules) {
  return std::make_unique<ProseReader>(tokenizer, syntax, start, rules);
}

}  // namespace sluice
