#include "output/function_tags.h"

#include <array>

#include "chat/markers.h"

namespace sluice {

FunctionTags::FunctionTags(const Tokenizer& tokenizer, CallSyntax syntax)
    : has_lines(syntax != CallSyntax::kKeyValueTags),
      call(marked(markers::kCall, tokenizer)),
      call_end(marked(markers::kCallEnd, tokenizer)),
      function(has_lines ? marked(markers::kFunction, tokenizer) : call),
      function_end(has_lines ? marked(markers::kFunctionEnd, tokenizer) : call_end),
      parameter(marked(has_lines ? markers::kParameter : markers::kKey, tokenizer)),
      key_end(has_lines ? ">" : marked(markers::kKeyEnd, tokenizer)),
      value(has_lines ? "\n" : marked(markers::kValue, tokenizer)),
      parameter_end(marked(has_lines ? markers::kParameterEnd : markers::kValueEnd, tokenizer)) {}

std::string CallKeys::key_for(std::string_view written) const {
  if (declared.contains(written)) return std::string(written);
  constexpr std::string_view kWrapping = " \t\r\n\"'`";
  written.remove_prefix(std::min(written.find_first_not_of(kWrapping), written.size()));
  return std::string(written.substr(0, written.find_last_not_of(kWrapping) + 1));
}

// A place where the value could end.
struct ValueEndFinder::Candidate {
  End end;
  Lookahead sequel;
  std::string key;        // the key that follows, if it is a declared one
  bool is_closed;         // whether the value's own closing tag is here
  bool is_balanced;       // whether the tags within the value pair up
  bool is_in_other_call;  // whether a tool call that opened within the value is still open
};

// Returns the key in the tag at `offset`, or nullopt until the tag is complete.
std::optional<std::string> ValueEndFinder::key_at(std::size_t offset) const {
  const auto [end, sighting] = in_.find({tags_.key_end, tags_.value}, offset);
  if (sighting.marker.empty()) return std::nullopt;
  return keys_.key_for(unmarked(std::string(in_.rest().substr(offset, end - offset))));
}

ValueEndFinder::Lookahead ValueEndFinder::sequel_at(std::size_t offset) const {
  const MarkedInput::MarkerMatch next =
      in_.look_past_spaces({tags_.parameter, tags_.function_end, tags_.call_end, tags_.function}, offset);
  if (!next.is_certain) return Lookahead::kOpen;
  if (next.marker == tags_.call_end || next.marker == tags_.function) return Lookahead::kEndOfCall;
  if (next.marker == tags_.function_end) return sequel_after_function(next.end);
  if (next.marker.empty()) return sequel_without_tag(offset);
  const std::optional<std::string> key = key_at(next.end);
  if (!key) return in_.is_closed() ? Lookahead::kText : Lookahead::kOpen;
  if (keys_.given.contains(*key)) return Lookahead::kText;
  return keys_.declared.contains(*key) ? Lookahead::kDeclaredKey : Lookahead::kOtherKey;
}

ValueEndFinder::Lookahead ValueEndFinder::sequel_without_tag(std::size_t offset) const {
  if (in_.rest().find_first_not_of(kSpaces, offset) == std::string_view::npos)
    return in_.is_cut() ? Lookahead::kText : Lookahead::kEndOfCall;
  // GLM may forget the tag before a key.
  const auto follows = [&](const std::string& key) {
    return !keys_.given.contains(key) && in_.look_past_spaces({key + tags_.key_end}, offset).end != 0;
  };
  return !tags_.has_lines && std::ranges::any_of(keys_.declared, follows) ? Lookahead::kDeclaredKey
                                                                          : Lookahead::kText;
}

ValueEndFinder::Lookahead ValueEndFinder::sequel_after_function(std::size_t offset) const {
  constexpr int kMaxStrayTags = 4;
  for (int strays = 0; strays <= kMaxStrayTags; ++strays) {
    const MarkedInput::MarkerMatch next = in_.look_past_spaces(
        {tags_.function_end, tags_.parameter_end, tags_.call_end, tags_.function, tags_.call}, offset);
    if (!next.is_certain) return Lookahead::kOpen;
    if (next.marker.empty()) {
      const bool is_last = in_.rest().find_first_not_of(kSpaces, offset) == std::string_view::npos;
      return is_last ? Lookahead::kEndOfCall : Lookahead::kEndOfFunction;
    }
    if (!tags_.has_lines && next.marker == tags_.parameter_end) return Lookahead::kText;
    if (next.marker != tags_.function_end && next.marker != tags_.parameter_end) return Lookahead::kEndOfCall;
    offset = next.end;
  }
  return Lookahead::kEndOfFunction;
}

// Ends the value before a tag. Where tags have their own lines, the line feed is not part of the value.
ValueEndFinder::End ValueEndFinder::end_before(std::size_t tag, std::size_t next) const {
  return {tags_.has_lines && tag > 0 && in_.rest()[tag - 1] == '\n' ? tag - 1 : tag, next};
}

std::optional<ValueEndFinder::End> ValueEndFinder::find() const {
  const std::size_t tag = in_.rest().starts_with('\n') ? 1 : 0;
  if (const MarkedInput::MarkerMatch closing = in_.look_at(tag, {tags_.parameter_end});
      !closing.marker.empty()) {
    const Lookahead sequel = sequel_at(closing.end);
    if (sequel == Lookahead::kDeclaredKey || sequel == Lookahead::kOtherKey ||
        sequel == Lookahead::kEndOfCall)
      return End{0, closing.end};
  }
  return in_.is_closed() ? best_candidate() : std::nullopt;
}

std::vector<ValueEndFinder::Candidate> ValueEndFinder::candidates() const {
  std::vector<Candidate> found;
  std::array<int, 3> open = {};  // the counts of open parameters, functions and calls
  bool has_closed_too_many = false;
  for (std::size_t offset = 0;;) {
    const auto [at, sighting] = in_.find({tags_.parameter, tags_.parameter_end, tags_.function,
                                          tags_.function_end, tags_.call, tags_.call_end},
                                         offset);
    const std::string_view tag = sighting.marker;
    if (tag.empty()) return found;
    offset = sighting.end;
    const bool is_closed = tag == tags_.parameter_end;
    const bool is_in_place = !tags_.has_lines || (at > 0 && in_.rest()[at - 1] == '\n');
    const bool follows_closing = !found.empty() && found.back().is_closed &&
                                 in_.rest().find_first_not_of(kSpaces, found.back().end.next) == at;
    if (is_closed ||
        (is_in_place && !follows_closing && (tag == tags_.parameter || tag == tags_.function_end))) {
      const std::size_t next = is_closed ? offset : at;
      const Lookahead sequel = tag == tags_.function_end ? sequel_after_function(offset) : sequel_at(next);
      const std::size_t key_start = std::max(next, in_.look_past_spaces({tags_.parameter}, next).end);
      const std::string key = sequel == Lookahead::kDeclaredKey ? key_at(key_start).value_or("") : "";
      found.push_back({end_before(at, next), sequel, key, is_closed,
                       !has_closed_too_many && open == std::array<int, 3>{}, open[2] > 0 && open[1] > 0});
    }
    const bool opens = tag == tags_.parameter || tag == tags_.function || tag == tags_.call;
    int& count = open[tag == tags_.parameter || is_closed                  ? 0
                      : tag == tags_.function || tag == tags_.function_end ? 1
                                                                           : 2];
    has_closed_too_many = has_closed_too_many || (!opens && count == 0);
    count = std::max(0, count + (opens ? 1 : -1));
  }
}

std::optional<ValueEndFinder::End> ValueEndFinder::best_candidate() const {
  const std::vector<Candidate> all = candidates();
  // Prefer an end at which the tags are well formed.
  for (const Candidate& each : all) {
    if (each.is_closed && each.is_balanced && each.sequel != Lookahead::kText &&
        each.sequel != Lookahead::kEndOfFunction)
      return each.end;
  }
  // In a truncated reply, such an end may have been in the missing part.
  if (in_.is_cut()) return std::nullopt;

  // Otherwise take the first place after which the call continues, unless its key is given properly later.
  std::optional<End> first;
  std::set<std::string> later_keys;
  for (auto each = all.rbegin(); each != all.rend(); ++each) {
    if (each->is_in_other_call) continue;
    if (each->sequel == Lookahead::kEndOfCall) later_keys.clear();
    if (each->sequel == Lookahead::kEndOfCall ||
        (each->sequel == Lookahead::kDeclaredKey && !later_keys.contains(each->key)))
      first = each->end;
    if (each->is_closed && each->sequel == Lookahead::kDeclaredKey) later_keys.insert(each->key);
  }
  if (first) return first;

  const auto last_resort = std::ranges::find_if(all, [&](const Candidate& each) {
    return (each.is_closed || !tags_.has_lines) && each.sequel != Lookahead::kText;
  });
  return last_resort == all.end() ? std::nullopt : std::optional(last_resort->end);
}

}  // namespace sluice
