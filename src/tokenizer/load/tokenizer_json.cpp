#include <algorithm>

#include "base/error.h"
#include "tokenizer/load/added_tokens.h"
#include "tokenizer/load/load.h"
#include "tokenizer/load/patterns.h"
#include "tokenizer/load/spelling.h"
#include "tokenizer/load/tokenizer_file.h"

namespace sluice {
namespace {

std::string type_of(const Config& component) { return component.get<std::string>("type"); }

[[noreturn]] void refuse_value(const Config& component, std::string_view key) {
  component.refuse(key, fmt::format("is '{}', which is not supported", component.get<std::string>(key)));
}

void refuse_if_true(const Config& component, std::string_view key, bool fallback = false) {
  if (component.get<bool>(key, fallback)) component.refuse(key, "is true, which is not supported");
}

void flatten(const Config& component, std::string_view list_key, std::vector<Config>& out) {
  if (type_of(component) != "Sequence") return out.push_back(component);
  for (const Config& inner : component.sections(list_key)) flatten(inner, list_key, out);
}

// The steps of one stage, which may be absent, one component, or a Sequence with its list at `list_key`.
std::vector<Config> steps(const Config& file, std::string_view stage, std::string_view list_key) {
  std::vector<Config> out;
  if (file.has(stage)) flatten(file.section(stage), list_key, out);
  return out;
}

bool is_replacement(const Config& step, std::string_view from, std::string_view to) {
  return type_of(step) == "Replace" && step.section("pattern").get<std::string>("String", "") == from &&
         step.get<std::string>("content") == to;
}

void read_normalizer(const Config& file, TokenizerSpec& spec) {
  for (const Config& step : steps(file, "normalizer", "normalizers")) {
    if (type_of(step) == "NFC") {
      spec.nfc = true;
    } else if (type_of(step) == "Prepend" && step.get<std::string>("prepend") == kSpaceMark) {
      spec.space_prefix = SpacePrefix::kEveryStretch;
    } else if (is_replacement(step, " ", kSpaceMark)) {
      spec.alphabet = Alphabet::kCharacters;
    } else {
      refuse_value(step, "type");
    }
  }
}

std::string split_pattern(const Config& step) {
  if (step.get<std::string>("behavior") != "Isolated") refuse_value(step, "behavior");
  refuse_if_true(step, "invert");
  const Config pattern = step.section("pattern");
  if (pattern.has("String")) pattern.refuse("String", "is not supported; only 'Regex' is");
  return pattern.get<std::string>("Regex");
}

void read_metaspace(const Config& step, TokenizerSpec& spec) {
  if (step.get<std::string>("replacement") != kSpaceMark) refuse_value(step, "replacement");
  refuse_if_true(step, "split", true);
  spec.alphabet = Alphabet::kCharacters;
  const auto scheme = step.get<std::string>("prepend_scheme", "always");
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse_value(step, "prepend_scheme");
  if (scheme == "never" || spec.space_prefix != SpacePrefix::kNever) return;
  spec.space_prefix = scheme == "first" ? SpacePrefix::kStartIfMissing : SpacePrefix::kEveryStretchIfMissing;
}

// Trinity groups digits with three patterns that take quadratic time on a long number.
void speed_up_digit_triples(std::vector<std::string>& all) {
  constexpr std::array<std::string_view, 3> kSlow = {
      R"(\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510})", R"(\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z))",
      R"(\A\p{Nd}{3}|\G\p{Nd}{3})"};
  const auto found = std::search(all.begin(), all.end(), kSlow.begin(), kSlow.end());
  if (found != all.end()) std::copy(patterns::kDigitTriples.begin(), patterns::kDigitTriples.end(), found);
}

void read_pre_tokenizer(const Config& file, TokenizerSpec& spec) {
  bool byte_level = false;
  for (const Config& step : steps(file, "pre_tokenizer", "pretokenizers")) {
    const std::string type = type_of(step);
    // After the text has been mapped to the tokens' alphabet, a pattern would see different characters than
    // Sluice's patterns do.
    if (byte_level || spec.alphabet == Alphabet::kCharacters) {
      step.refuse("type", fmt::format("is '{}', which is not supported at this position", type));
    }
    if (type == "Split") {
      spec.split_patterns.push_back(split_pattern(step));
    } else if (type == "Digits") {
      const bool individual = step.get<bool>("individual_digits", false);
      spec.split_patterns.emplace_back(individual ? patterns::kEachDigit : patterns::kDigitRun);
    } else if (type == "ByteLevel" && spec.space_prefix == SpacePrefix::kNever) {
      refuse_if_true(step, "add_prefix_space");
      if (step.get<bool>("use_regex", true)) spec.split_patterns.emplace_back(patterns::kGpt2);
      byte_level = true;
    } else if (type == "Metaspace" && spec.split_patterns.empty()) {
      read_metaspace(step, spec);
    } else {
      refuse_value(step, "type");
    }
  }
  if (!byte_level && spec.alphabet == Alphabet::kBytes) {
    file.refuse("pre_tokenizer", "must end with 'ByteLevel' or be 'Metaspace'");
  }
  speed_up_digit_triples(spec.split_patterns);
}

// Checks the file's decoder. The alphabet determines decoding, so the file may only ask for the same steps.
void check_decoder(const Config& file, Alphabet alphabet) {
  for (const Config& step : steps(file, "decoder", "decoders")) {
    const std::string type = type_of(step);
    const bool known = alphabet == Alphabet::kBytes
                           ? type == "ByteLevel"
                           : type == "ByteFallback" || type == "Fuse" || type == "Strip" ||
                                 type == "Metaspace" || is_replacement(step, kSpaceMark, " ");
    if (!known) refuse_value(step, "type");
  }
}

// Reads the tokens that the post-processor puts before and after the text. Of several after it, none is read:
// prompts take none, and no supported embedding model has several.
void read_post_processor(const Config& file, TokenizerSpec& spec) {
  for (const Config& step : steps(file, "post_processor", "processors")) {
    if (type_of(step) == "ByteLevel") continue;  // affects only offsets
    if (type_of(step) != "TemplateProcessing") refuse_value(step, "type");
    bool is_after_text = false;
    std::vector<Token> trailing;
    for (const Config& item : step.sections("single")) {
      is_after_text = is_after_text || !item.has("SpecialToken");
      if (!item.has("SpecialToken")) continue;
      const Config token =
          step.section("special_tokens").section(item.section("SpecialToken").get<std::string>("id"));
      for (const std::int64_t id : token.get<std::vector<std::int64_t>>("ids")) {
        if (spec.vocabulary.kind(id) == TokenKind::kUnused) token.refuse("ids", "is not in the vocabulary");
        if (is_after_text) {
          trailing.push_back(static_cast<Token>(id));
          continue;
        }
        if (spec.leading_token) step.refuse("single", "starts with several tokens, which is not supported");
        spec.leading_token = static_cast<Token>(id);
      }
    }
    if (trailing.size() == 1) spec.trailing_token = trailing.front();
  }
}

void check_model(const Config& model) {
  if (model.get<std::string>("type", "BPE") != "BPE") refuse_value(model, "type");
  if (model.get<double>("dropout", 0) != 0) model.refuse("dropout", "is not supported");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.get<std::string>(key, "").empty()) refuse_value(model, key);
  }
}

void read_tables(const TokenizerFile& file, const Config& model, TokenizerSpec& spec) {
  if (file.vocabulary.empty()) model.refuse("vocab", "is missing or empty");
  for (const auto& [spelling, id] : file.vocabulary) {
    check_token_id(id, model, "vocab");
    add_spelled_token(spec, id, spelling);
  }
  spec.merges.emplace(file.merges.size());
  std::size_t rank = 0;
  for (const auto& [left, right] : file.merges) {
    if (!add_spelled_merge(spec, left, right, rank++)) {
      model.refuse("merges",
                   fmt::format("joins '{}' and '{}', which needs a token that is missing", left, right));
    }
  }
  spec.prefer_whole_piece = model.get<bool>("ignore_merges", false);
  if (spec.alphabet == Alphabet::kCharacters) {
    if (!model.get<bool>("byte_fallback", false) || !has_every_byte(spec)) {
      model.refuse("byte_fallback",
                   "must be true, with a token for every byte, unless the model is byte-level");
    }
  } else if (model.has("unk_token") && !has_every_byte(spec)) {
    refuse_value(model, "unk_token");
  }
}

}  // namespace

TokenizerSpec load_tokenizer_json(const Path& path, const Config& config) {
  const TokenizerFile file = read_tokenizer_file(path);
  const Config model = file.settings.section("model");
  check_model(model);
  TokenizerSpec spec;
  read_normalizer(file.settings, spec);
  const bool normalizer_adds_space = spec.space_prefix != SpacePrefix::kNever;
  read_pre_tokenizer(file.settings, spec);
  check_decoder(file.settings, spec.alphabet);
  read_tables(file, model, spec);
  for (const Config& entry : file.settings.sections("added_tokens")) {
    if (normalizer_adds_space) refuse_if_true(entry, "normalized");
    const auto id = entry.get<std::int64_t>("id");
    check_token_id(id, entry, "id");
    add_special_token(spec.vocabulary, id, entry);
  }
  add_configured_tokens(spec.vocabulary, config);
  read_post_processor(file.settings, spec);
  return spec;
}

}  // namespace sluice
