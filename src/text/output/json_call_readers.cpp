// The formats whose arguments are JSON, which is passed on as it comes.
#include "text/json/json_value.h"
#include "text/markers.h"
#include "text/output/readers.h"

namespace sluice {
namespace {

using namespace markers;
using jinja::Value;
using Kind = ReplyPiece::Kind;

class JsonScanner {
 public:
  // Appends the byte; escaped if it is a control character that the model left bare in a string.
  void pass(char byte, std::string& json) {
    if (is_control_mark(byte)) return;
    if (is_in_string_ && !is_escaped_ && static_cast<unsigned char>(byte) < 0x20) {
      const std::string quoted = json_string({&byte, 1});
      json.append(quoted, 1, quoted.size() - 2);
      return;
    }
    json += byte;
    if (std::exchange(is_escaped_, false)) return;
    if (byte == '"') is_in_string_ = !is_in_string_;
    is_escaped_ = is_in_string_ && byte == '\\';
    if (!is_in_string_) depth_ += byte == '{' || byte == '[' ? 1 : byte == '}' || byte == ']' ? -1 : 0;
  }

  bool is_in_string() const { return is_in_string_; }
  int depth() const { return depth_; }

 private:
  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

class KimiCallReader final : public CallReader {
 public:
  explicit KimiCallReader(const Tokenizer& tokenizer)
      : arguments_(marked(kKimiArguments, tokenizer)),
        end_(marked(kKimiCallEnd, tokenizer)),
        section_end_(marked(kKimiSectionEnd, tokenizer)) {}

  Result read(MarkedInput& in, PieceWriter& out) override {
    if (!has_begun_) {
      const std::optional<MarkedInput::Stretch> header = in.read_whole({arguments_, end_});
      if (!header) return in.is_closed() ? Result::kNoCall : Result::kWaiting;
      begin(without_spaces(header->text), out);
      if (header->marker == end_) return end(out);
    }
    const auto [text, marker] = in.read_until({end_, section_end_});
    std::string json;
    for (const char byte : spaces_.pass(text)) scanner_.pass(byte, json);
    out.write(Kind::kArguments, json);
    return !marker.empty() || (in.is_closed() && !in.is_cut()) ? end(out) : Result::kWaiting;
  }

 private:
  void begin(std::string_view id, PieceWriter& out) {
    constexpr std::string_view kPrefix = "functions.";
    const std::string_view numbered = id.substr(id.starts_with(kPrefix) ? kPrefix.size() : 0);
    out.begin_call(numbered.substr(0, numbered.rfind(':')), id);
    has_begun_ = true;
  }

  static Result end(PieceWriter& out) {
    out.end_call();
    return Result::kDone;
  }

  std::string arguments_;
  std::string end_;
  std::string section_end_;
  bool has_begun_ = false;
  SpaceHolder spaces_{true};
  JsonScanner scanner_;
};

class HermesCallReader final : public CallReader {
 public:
  explicit HermesCallReader(const Tokenizer& tokenizer) : end_(marked(kCallEnd, tokenizer)) {}

  Result read(MarkedInput& in, PieceWriter& out) override {
    if (stage_ == Stage::kHeader) {
      if (const Result result = read_header(in, out); result != Result::kDone) return result;
    }
    if (stage_ == Stage::kArguments) read_arguments(in, out);
    if (stage_ != Stage::kTail) return Result::kWaiting;
    while (true) {
      const MarkedInput::Sighting sighting = in.look_past_spaces({"}", end_});
      if (!sighting.is_certain) return Result::kWaiting;
      in.drop(sighting.end);
      if (sighting.marker != "}") return Result::kDone;
    }
  }

 private:
  enum class Stage { kHeader, kArguments, kTail };
  enum class Scan { kPassed, kWaiting, kEnded };

  Scan scan(const MarkedInput& in, std::string& json) {
    if (scanned_ == in.rest().size()) return in.is_closed() ? Scan::kEnded : Scan::kWaiting;
    if (!scanner_.is_in_string()) {
      const MarkedInput::Sighting sighting = in.look_at(scanned_, {end_});
      if (!sighting.is_certain) return Scan::kWaiting;
      if (!sighting.marker.empty()) return Scan::kEnded;
    }
    scanner_.pass(in.rest()[scanned_++], json);
    return Scan::kPassed;
  }

  // With the name first, the arguments can be streamed. Any other order has to be complete.
  Result read_header(MarkedInput& in, PieceWriter& out) {
    const MarkedInput::Sighting brace = in.look_past_spaces({"{"});
    if (brace.marker.empty()) return brace.is_certain ? Result::kNoCall : Result::kWaiting;
    Scan last = Scan::kPassed;
    while ((last = scan(in, header_)) == Scan::kPassed && (scanned_ < brace.end || scanner_.depth() > 0)) {
      if (scanner_.depth() != 2 || std::exchange(has_nested_, true)) continue;
      const Value call = try_parse_value(header_ + "}}").value_or(Value());
      if (!call.member("name").is_string() || !arguments_of(call).is_mapping()) continue;
      begin(call, in, out);
      out.write(Kind::kArguments, "{");
      stage_ = Stage::kArguments;
      return Result::kDone;
    }
    if (last == Scan::kWaiting) return Result::kWaiting;
    const Value call = try_parse_value(last == Scan::kEnded ? header_ + '}' : header_).value_or(Value());
    if (!call.member("name").is_string() || (last == Scan::kEnded && in.is_cut())) return Result::kNoCall;
    begin(call, in, out);
    if (const Value arguments = arguments_of(call); !arguments.is_absent())
      out.write(Kind::kArguments,
                arguments.is_string() ? std::string(arguments.as_string()) : spaced_json(arguments));
    end(out);
    return Result::kDone;
  }

  static Value arguments_of(const Value& call) {
    return call.member(call.member("arguments").is_defined() ? "arguments" : "parameters");
  }

  void read_arguments(MarkedInput& in, PieceWriter& out) {
    std::string json;
    Scan last = Scan::kPassed;
    while (scanner_.depth() > 1 && (last = scan(in, json)) == Scan::kPassed) {
    }
    in.drop(std::exchange(scanned_, 0));
    out.write(Kind::kArguments, json);
    if (last == Scan::kPassed || (last == Scan::kEnded && !in.is_cut())) end(out);
  }

  void begin(const Value& call, MarkedInput& in, PieceWriter& out) {
    out.begin_call(call.member("name").as_string());
    in.drop(std::exchange(scanned_, 0));
  }

  void end(PieceWriter& out) {
    out.end_call();
    stage_ = Stage::kTail;
  }

  std::string end_;
  Stage stage_ = Stage::kHeader;
  JsonScanner scanner_;
  std::size_t scanned_ = 0;  // of the input, and not yet dropped
  std::string header_;
  bool has_nested_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_kimi_call_reader(const Tokenizer& tokenizer) {
  return std::make_unique<KimiCallReader>(tokenizer);
}

std::unique_ptr<CallReader> make_hermes_call_reader(const Tokenizer& tokenizer) {
  return std::make_unique<HermesCallReader>(tokenizer);
}

}  // namespace sluice
