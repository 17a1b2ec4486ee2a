// Parses tool calls in Qwen's <function=NAME><parameter=KEY> format.
#include "output/tagged_call_reader.h"

namespace sluice {
namespace {

class FunctionTagReader final : public TaggedCallReader {
 public:
  FunctionTagReader(const Tokenizer& tokenizer, const ReplyRules& rules)
      : TaggedCallReader(tokenizer, CallSyntax::kFunctionTags, rules) {}

 private:
  Result read_name(MarkedInput& in, PieceWriter& out) override {
    const MarkedInput::MarkerMatch tag =
        in.look_past_spaces({tags().function, tags().parameter, "<function name=", "<", "function="});
    if (!tag.is_certain) return Result::kWaiting;
    const std::size_t start = std::min(in.rest().find_first_not_of(kSpaces, tag.end), in.rest().size());
    const std::size_t end = in.rest().find_first_of(">\n", start);
    if (end == std::string_view::npos) return in.is_closed() ? Result::kNoCall : Result::kWaiting;
    const std::string written = unmarked(std::string(without_spaces(in.rest().substr(start, end - start))));
    const Tool* tool = rules().find_tool_like(written);
    std::size_t next = end + 1;
    // Any other tag starts a call only if it identifies one of the tools and the call continues after it.
    if (tag.marker != tags().function) {
      const MarkedInput::MarkerMatch sequel =
          in.look_past_spaces({tags().parameter, tags().function_end}, next);
      if (tool != nullptr && !sequel.is_certain) return Result::kWaiting;
      if (tool == nullptr || sequel.marker.empty()) {
        tool = tag.marker == tags().parameter ? only_tool_with(written) : nullptr;
        next = 0;
      }
      if (tool == nullptr) return Result::kNoCall;
    }
    in.drop(next);
    begin_call(tool, written, out);
    return Result::kDone;
  }

  bool read_key(MarkedInput& in, PieceWriter& out) override {
    const std::string_view marker =
        in.read_before({tags().parameter, tags().function_end, tags().call_end, tags().function, tags().call})
            .marker;
    if (marker.empty() && (!in.is_closed() || in.is_cut())) return false;
    if (marker != tags().parameter) {
      end_call(out);
      return true;
    }
    const auto [end, sighting] = in.find({">\n", ">", "\n"}, marker.size());
    if (sighting.marker.empty() || !in.look_at(end, {">\n"}).is_certain) return false;
    begin_argument(unmarked(std::string(in.rest().substr(marker.size(), end - marker.size()))), out);
    in.drop(sighting.end);
    return true;
  }
};

}  // namespace

std::unique_ptr<CallReader> make_function_tag_reader(const Tokenizer& tokenizer, const ReplyRules& rules) {
  return std::make_unique<FunctionTagReader>(tokenizer, rules);
}

}  // namespace sluice
