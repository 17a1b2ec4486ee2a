// Parses the tool call formats whose arguments are JSON, which is streamed as it arrives.
#include "chat/markers.h"
#include "jinja/json_value.h"
#include "output/json_repairer.h"
#include "output/readers.h"

namespace sluice {
namespace {

using namespace markers;
using jinja::Value;
using Kind = ReplyPiece::Kind;

class KimiCallReader final : public CallReader {
 public:
  KimiCallReader(const Tokenizer& tokenizer, const ReplyRules& rules)
      : rules_(rules),
        arguments_(marked(kKimiArguments, tokenizer)),
        end_(marked(kKimiCallEnd, tokenizer)),
        next_(marked(kKimiCall, tokenizer)),
        section_end_(marked(kKimiSectionEnd, tokenizer)) {}

  Result read(MarkedInput& in, PieceWriter& out) override {
    if (!has_begun_) {
      const auto [id_end, sighting] = in.find({arguments_, "{", end_});
      if (sighting.marker.empty()) return in.is_closed() ? Result::kNoCall : Result::kWaiting;
      const std::string id = unmarked(std::string(without_spaces(in.rest().substr(0, id_end))));
      const Tool* tool = tool_for(id);
      if (sighting.marker == "{" && tool == nullptr) return Result::kNoCall;
      begin(id, tool, out);
      in.drop(id_end);
    }
    while (true) {
      const auto [text, marker] = in.read_before({arguments_, end_, next_, section_end_});
      std::string json;
      for (const char byte : spaces_.pass(text)) repairer_.pass(byte, json);
      const bool has_ended = marker.empty() ? in.is_closed() && !in.is_cut() : marker != arguments_;
      if (has_ended) repairer_.finish(json);
      out.write(Kind::kArguments, json);
      if (has_ended) break;
      if (marker.empty()) return Result::kWaiting;
      in.drop(marker.size());
    }
    out.end_call();
    return Result::kDone;
  }

 private:
  static constexpr std::string_view kPrefix = "functions.";

  // Finds the tool for a call id of the form "functions.NAME:INDEX". If the colon is missing, any of the last
  // digits may be the index.
  const Tool* tool_for(std::string_view id) const {
    if (const Tool* tool = rules_.find_tool(name_in(id))) return tool;
    if (id.find(':') != std::string_view::npos && rules_.find_tool_like(name_in(id)) != nullptr)
      return rules_.find_tool_like(name_in(id));
    const Tool* found = nullptr;
    for (; !id.empty(); id.remove_suffix(1)) {
      const Tool* tool = rules_.find_tool_like(id);
      if (tool != nullptr && found != nullptr && tool != found) return nullptr;
      if (tool != nullptr) found = tool;
      if (std::isdigit(static_cast<unsigned char>(id.back())) == 0) break;
    }
    return found;
  }

  static std::string_view name_in(std::string_view id) {
    id.remove_prefix(id.starts_with(kPrefix) ? kPrefix.size() : 0);
    return id.substr(0, id.rfind(':'));
  }

  // Begins a tool call. An id that had to be repaired is not passed on.
  void begin(std::string_view id, const Tool* tool, PieceWriter& out) {
    const std::string_view name = tool != nullptr ? tool->name : name_in(id);
    out.begin_json_call(name, name == name_in(id) ? id : "");
    has_begun_ = true;
  }

  const ReplyRules& rules_;
  std::string arguments_;
  std::string end_;
  std::string next_;
  std::string section_end_;
  bool has_begun_ = false;
  WhitespaceTrimmer spaces_{true};
  JsonRepairer repairer_;
};

// Reads {"name": ..., "arguments": ...}, as Hermes has it. Inkling has "args" for "arguments".
class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(std::string end, const ReplyRules& rules, const Tool* announced)
      : rules_(rules), end_(std::move(end)), announced_(announced) {}

  Result read(MarkedInput& in, PieceWriter& out) override {
    if (stage_ == Stage::kHeader) {
      if (const Result result = read_header(in, out); result != Result::kDone) return result;
    }
    if (stage_ == Stage::kArguments) read_arguments(in, out);
    return stage_ == Stage::kDone ? Result::kDone : Result::kWaiting;
  }

 private:
  enum class Stage { kHeader, kArguments, kDone };
  enum class Scan { kPassed, kWaiting, kEnded };

  Scan scan(const MarkedInput& in, std::string& json) {
    if (scanned_ == in.rest().size()) return in.is_closed() ? Scan::kEnded : Scan::kWaiting;
    if (!repairer_.is_in_string()) {
      const MarkedInput::MarkerMatch sighting = in.look_at(scanned_, {end_});
      if (!sighting.is_certain) return Scan::kWaiting;
      if (!sighting.marker.empty()) return Scan::kEnded;
    }
    repairer_.pass(in.rest()[scanned_++], json);
    return Scan::kPassed;
  }

  // Reads a call up to its arguments. If the name comes first, the arguments can be streamed. In any other
  // order the whole call is needed first.
  Result read_header(MarkedInput& in, PieceWriter& out) {
    const MarkedInput::MarkerMatch brace = in.look_past_spaces({"{"});
    if (brace.marker.empty()) return brace.is_certain ? Result::kNoCall : Result::kWaiting;
    Scan last = Scan::kPassed;
    while ((last = scan(in, header_)) == Scan::kPassed && (scanned_ < brace.end || repairer_.depth() > 0)) {
      if (repairer_.depth() != 2 || std::exchange(has_nested_, true)) continue;
      const Value call = try_parse_value(header_ + "}}").value_or(Value());
      if (!call.member("name").is_string() || !arguments_of(call).is_mapping()) continue;
      begin(call, in, out);
      out.write(Kind::kArguments, "{");
      stage_ = Stage::kArguments;
      return Result::kDone;
    }
    if (last == Scan::kWaiting) return Result::kWaiting;
    repairer_.finish(header_);
    const Value call = with_announced_name(try_parse_value(header_).value_or(Value()));
    if (!call.member("name").is_string() || (last == Scan::kEnded && in.is_cut())) return Result::kNoCall;
    begin(call, in, out);
    if (const Value arguments = arguments_of(call); !arguments.is_absent())
      out.write(Kind::kArguments,
                arguments.is_string() ? std::string(arguments.as_string()) : spaced_json(arguments));
    end(out);
    return Result::kDone;
  }

  static Value arguments_of(const Value& call) {
    for (const char* key : {"arguments", "args"}) {
      if (Value arguments = call.member(key); arguments.is_defined()) return arguments;
    }
    return call.member("parameters");
  }

  // Completes a call that does not repeat the announced tool's name, or that is only its arguments.
  Value with_announced_name(const Value& call) const {
    if (announced_ == nullptr || !call.is_mapping()) return call;
    const Value name = call.member("name");
    const Value arguments = arguments_of(call);
    if (name.is_string() && (arguments.is_defined() || rules_.find_tool_like(name.as_string()) == announced_))
      return call;
    const bool is_wrapped = arguments.is_mapping() && call.as_mapping().size() == 1;
    return object_value({{"name", text_value(announced_->name)}, {"args", is_wrapped ? arguments : call}});
  }

  void read_arguments(MarkedInput& in, PieceWriter& out) {
    std::string json;
    Scan last = Scan::kPassed;
    while (repairer_.depth() > 1 && (last = scan(in, json)) == Scan::kPassed) {
    }
    in.drop(std::exchange(scanned_, 0));
    const bool has_ended =
        last == Scan::kPassed || (last == Scan::kEnded && !(in.is_cut() && in.rest().empty()));
    if (has_ended) repairer_.finish(json, 1);
    out.write(Kind::kArguments, json);
    if (has_ended) end(out);
  }

  void begin(const Value& call, MarkedInput& in, PieceWriter& out) {
    out.begin_json_call(rules_.name_for(call.member("name").as_string()));
    in.drop(std::exchange(scanned_, 0));
  }

  void end(PieceWriter& out) {
    out.end_call();
    stage_ = Stage::kDone;
  }

  const ReplyRules& rules_;
  std::string end_;
  const Tool* announced_;
  Stage stage_ = Stage::kHeader;
  JsonRepairer repairer_;
  std::size_t scanned_ = 0;  // input bytes scanned but not yet dropped
  std::string header_;
  bool has_nested_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_kimi_call_reader(const Tokenizer& tokenizer, const ReplyRules& rules) {
  return std::make_unique<KimiCallReader>(tokenizer, rules);
}

std::unique_ptr<CallReader> make_json_call_reader(std::string end, const ReplyRules& rules,
                                                  const Tool* announced) {
  return std::make_unique<JsonCallReader>(std::move(end), rules, announced);
}

}  // namespace sluice
