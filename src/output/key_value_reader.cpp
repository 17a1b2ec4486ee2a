// Parses tool calls in GLM's NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value> format.
#include "output/tagged_call_reader.h"

namespace sluice {
namespace {

class KeyValueReader final : public TaggedCallReader {
 public:
  KeyValueReader(const Tokenizer& tokenizer, const ReplyRules& rules)
      : TaggedCallReader(tokenizer, CallSyntax::kKeyValueTags, rules) {}

 private:
  // The text between two tags, where a name or a key belongs.
  struct Word {
    std::string text;
    std::string_view tag;  // the tag after the text; empty at the end of the reply
    std::size_t end;       // the offset of that tag
  };

  // Returns the word at `offset`, or nullopt until it is complete. Text that is too long for a name and a key
  // is prose, and gives an empty word without a tag.
  std::optional<Word> word_at(const MarkedInput& in, std::size_t offset) const {
    const auto [end, sighting] =
        in.find({tags().parameter, tags().key_end, tags().call_end, tags().call}, offset);
    if (end - offset > 2 * Tool::kLongestName) return Word{"", "", offset};
    if (sighting.marker.empty() && !in.is_closed()) return std::nullopt;
    return Word{unmarked(std::string(without_spaces(in.rest().substr(offset, end - offset)))),
                sighting.marker, end};
  }

  Result read_name(MarkedInput& in, PieceWriter& out) override {
    const std::optional<Word> name = word_at(in, 0);
    if (!name) return Result::kWaiting;
    if (name->tag.empty() && in.is_cut()) return Result::kNoCall;
    if (name->tag == tags().key_end) return read_name_and_key(*name, in, out);
    const Tool* tool = rules().find_tool_like(name->text);
    std::size_t next = name->end;
    const bool lacks_name = name->text.empty() && name->tag == tags().parameter;
    if (lacks_name || (tool != nullptr && name->tag == tags().call)) {
      const std::optional<Word> key = word_at(in, next + name->tag.size());
      if (!key) return Result::kWaiting;
      if (lacks_name) tool = only_tool_with(key->text);
      // A second <tool_call> may stand for the first <arg_key>.
      if (key->tag == tags().key_end) next += name->tag.size();
    }
    const bool has_proper_end = name->tag == tags().parameter || name->tag == tags().call_end;
    if (tool == nullptr && !(has_proper_end && looks_like_name(name->text))) return Result::kNoCall;
    in.drop(next);
    begin_call(tool, name->text, out);
    return Result::kDone;
  }

  static bool looks_like_name(std::string_view text) {
    return !text.empty() && std::isalpha(static_cast<unsigned char>(text[0])) != 0 &&
           text.find_first_of(kSpaces) == std::string_view::npos;
  }

  // Reads a name and a first key that have no <arg_key> between them, if they divide in only one way.
  Result read_name_and_key(const Word& both, MarkedInput& in, PieceWriter& out) {
    const auto key_after = [&](const Tool& tool) {
      return without_spaces(std::string_view(both.text).substr(tool.name.size()));
    };
    const auto fits = [&](const Tool& tool) {
      return both.text.starts_with(tool.name) && declared_keys(tool).contains(key_after(tool));
    };
    if (std::ranges::count_if(rules().tools, fits) != 1) return Result::kNoCall;
    const Tool& tool = *std::ranges::find_if(rules().tools, fits);
    key_ = key_after(tool);
    in.drop(both.end);
    begin_call(&tool, "", out);
    return Result::kDone;
  }

  // A key is the text before a </arg_key> or an <arg_value>, so any one of the tags may be missing.
  bool read_key(MarkedInput& in, PieceWriter& out) override {
    const auto [text, marker] = in.read_before(
        {tags().parameter, tags().key_end, tags().value, tags().parameter_end, tags().call_end, tags().call});
    key_ += text;
    if (marker.empty() && (!in.is_closed() || in.is_cut())) return false;
    if (marker.empty() || marker == tags().call_end || marker == tags().call) {
      end_call(out);
    } else if (marker == tags().key_end) {
      const MarkedInput::MarkerMatch next = in.look_past_spaces({tags().value, marker}, marker.size());
      if (!next.is_certain) return false;
      in.drop(next.marker == tags().value ? next.end : marker.size());
      if (next.marker != marker) begin_argument(std::exchange(key_, {}), out);
    } else {
      in.drop(marker.size());
      if (marker == tags().value) begin_argument(key_, out);
      key_.clear();
    }
    return true;
  }

  std::string key_;  // the next key so far
};

}  // namespace

std::unique_ptr<CallReader> make_key_value_reader(const Tokenizer& tokenizer, const ReplyRules& rules) {
  return std::make_unique<KeyValueReader>(tokenizer, rules);
}

}  // namespace sluice
