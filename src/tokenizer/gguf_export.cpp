#include "tokenizer/gguf_export.h"

#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "tokenizer/bpe/splitter.h"
#include "tokenizer/load/load.h"
#include "tokenizer/load/pre_tokenizers.h"
#include "tokenizer/load/settings.h"
#include "tokenizer/load/spelling.h"

namespace sluice {
namespace {

// A sample text that each known set of split patterns splits differently.
constexpr std::string_view kProbe =
    "It's DON'T camelCase x2 1234567 3.14  two\n\n\t tabs  \n.dot (a) ...\r\n"
    "caf\u00E9 e\u0301t\u0301 \u0928\u092E\u0938\u094D\u0924\u0947 a\u4F60\u597D\u3002\u304B\u306A "
    "\uD55C\uAE00 \u0E44\u0E17\u0E22 \U0001F600 ";

std::vector<std::string_view> pieces_of_probe(const TokenizerSpec& spec) {
  std::vector<std::string_view> pieces;
  Splitter(spec.split_patterns).split(kProbe, [&](std::string_view piece) { pieces.push_back(piece); });
  return pieces;
}

// Returns the GGUF name of the spec's pre-tokenizer. Equivalent patterns can be written in many ways, so it
// is recognized by how it splits kProbe.
std::string pre_tokenizer_name(const TokenizerSpec& spec, const Path& folder) {
  for (const PreTokenizer& pre : pre_tokenizers()) {
    TokenizerSpec known;
    pre.apply(known);
    if (spec.alphabet == Alphabet::kBytes && pieces_of_probe(known) == pieces_of_probe(spec))
      return std::string(pre.names.front());
  }
  fail(
      "{}: this tokenizer cannot be written to a GGUF: it is not byte-level BPE with one of the splitting "
      "rules that GGUF names",
      folder.string());
}

std::vector<std::string> spelled_merges(const TokenizerSpec& spec) {
  const Vocabulary& vocabulary = spec.vocabulary;
  std::vector<std::tuple<float, Token, Token>> merges;
  if (spec.merges)
    spec.merges->for_each(
        [&](Token left, Token right, Merge merge) { merges.emplace_back(merge.rank, left, right); });
  // Without a list, any two tokens merge whose bytes spell a third, at the rank of its id.
  for (Token token = 0; !spec.merges && static_cast<std::size_t>(token) < vocabulary.size(); ++token) {
    const std::string_view bytes =
        vocabulary.kind(token) == TokenKind::kOrdinary ? vocabulary.bytes(token) : "";
    for (std::size_t cut = 1; cut < bytes.size(); ++cut) {
      const Token left = vocabulary.find(bytes.substr(0, cut));
      const Token right = vocabulary.find(bytes.substr(cut));
      if (left != kNoToken && right != kNoToken) merges.emplace_back(static_cast<float>(token), left, right);
    }
  }
  std::ranges::sort(merges);
  std::vector<std::string> spelled;
  spelled.reserve(merges.size());
  for (const auto& [rank, left, right] : merges)
    spelled.push_back(spell_bytes(vocabulary.bytes(left)) + " " + spell_bytes(vocabulary.bytes(right)));
  return spelled;
}

// Whether to export a special token as GGUF's CONTROL type, which other engines hide from the user. Markers
// such as <think> must stay visible.
bool is_hidden(std::string_view spelling) {
  return spelling.starts_with("[") || (spelling.starts_with("<|") && !spelling.starts_with("<|tool_call"));
}

void add_tokens(const Vocabulary& vocabulary, std::size_t count, GgufKeys& keys) {
  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  for (Token token = 0; tokens.size() < count; ++token) {
    const std::string_view bytes = vocabulary.bytes(token);
    const TokenKind kind = vocabulary.kind(token);
    tokens.push_back(kind == TokenKind::kUnused     ? fmt::format("[PAD{}]", token)
                     : kind == TokenKind::kOrdinary ? spell_bytes(bytes)
                                                    : std::string(bytes));
    types.push_back(kind == TokenKind::kUnused    ? kUnused
                    : kind != TokenKind::kSpecial ? kNormal
                    : is_hidden(bytes)            ? kControl
                                                  : kUserDefined);
  }
  keys["tokenizer.ggml.tokens"] = std::move(tokens);
  keys["tokenizer.ggml.token_type"] = std::move(types);
}

std::optional<Token> find_special(const TokenizerSpec& spec, std::string_view spelling, std::size_t count) {
  for (Token token = 0; static_cast<std::size_t>(token) < count; ++token) {
    if (spec.vocabulary.kind(token) == TokenKind::kSpecial && spec.vocabulary.bytes(token) == spelling)
      return token;
  }
  return std::nullopt;
}

void add_special_tokens(const TokenizerSpec& spec, const TextSettings& settings, std::size_t count,
                        GgufKeys& keys) {
  const auto add = [&](const char* name, std::int64_t id) {
    if (id >= 0 && static_cast<std::size_t>(id) < count)
      keys[fmt::format("tokenizer.ggml.{}_token_id", name)] = static_cast<std::uint32_t>(id);
  };
  const auto named = [&](const char* key) {
    const auto found = settings.named_tokens.find(key);
    if (found == settings.named_tokens.end()) return kNoToken;
    return find_special(spec, found->second, count).value_or(kNoToken);
  };
  add("bos", spec.leading_token.value_or(named("bos_token")));
  add("padding", named("pad_token"));
  keys["tokenizer.ggml.add_bos_token"] =
      (spec.leading_token || settings.add_bos_token) && keys.contains("tokenizer.ggml.bos_token_id");

  // llama.cpp has room for three ids that end a reply, and Ollama's list holds all. Templates print the first
  // as eos_token.
  std::vector<std::int32_t> stops;
  if (spec.trailing_token) keys["tokenizer.ggml.add_eos_token"] = true;
  if (const Token eos = spec.trailing_token.value_or(named("eos_token")); eos != kNoToken)
    stops.push_back(eos);
  for (const std::int64_t id : settings.stop_ids) {
    if (id >= 0 && static_cast<std::size_t>(id) < count && std::ranges::count(stops, id) == 0)
      stops.push_back(static_cast<std::int32_t>(id));
  }
  constexpr std::array kStopNames = {"eos", "eot", "eom"};
  for (std::size_t i = 0; i < std::min(stops.size(), kStopNames.size()); ++i) add(kStopNames[i], stops[i]);
  if (stops.size() > kStopNames.size()) keys["tokenizer.ggml.eos_token_ids"] = std::move(stops);
}

}  // namespace

GgufKeys export_tokenizer(const Path& folder, std::size_t vocabulary, bool embeds,
                          std::string_view last_token) {
  const Config config = read_tokenizer_config(folder);
  TokenizerSpec spec = load_folder_tokenizer(folder, config);
  if (!spec.trailing_token && !last_token.empty())
    spec.trailing_token = find_special(spec, last_token, vocabulary);
  if (!embeds) spec.trailing_token.reset();
  const TextSettings settings = read_folder_settings(folder, config);
  GgufKeys keys = {{"tokenizer.ggml.model", std::string("gpt2")},
                   {"tokenizer.ggml.pre", pre_tokenizer_name(spec, folder)},
                   {"tokenizer.ggml.merges", spelled_merges(spec)}};
  add_tokens(spec.vocabulary, vocabulary, keys);
  add_special_tokens(spec, settings, vocabulary, keys);
  if (const auto source = settings.find_template()) keys["tokenizer.chat_template"] = source->text;
  return keys;
}

}  // namespace sluice
