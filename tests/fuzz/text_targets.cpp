// Tokenizers, templates, schemas, and what a model replies.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <random>

#include "fuzz/formats.h"
#include "fuzz/targets.h"
#include "grammar/json_grammar.h"
#include "grammar/matcher.h"
#include "jinja/template.h"
#include "output/reply_parser.h"
#include "tokenizer/gguf_export.h"

namespace sluice::test::fuzz {
namespace {

// {"gguf": metadata} or the files of a folder by name, and a "text".
void run_tokenizer(std::string_view bytes) {
  const Json input = parse_json(bytes, "input");
  const TempDir folder;
  for (const char* name :
       {"tokenizer.json", "tiktoken.model", "tokenizer_config.json", "config.json", "chat_template.json"}) {
    if (input.contains(name)) folder.write(name, text_of(input[name]));
  }
  const TextModel model = input.contains("gguf")
                              ? TextModel::from_gguf(Config(input["gguf"], "gguf"), std::nullopt)
                              : TextModel::from_folder(folder.path(), std::nullopt);
  const std::string text = text_of(part_of(input, "text"));
  for (const Token token : model.tokenizer().encode(text, SpecialStrings::kPlainText))
    require(token >= 0 && static_cast<std::size_t>(token) < model.tokenizer().size(),
            "ids are in the vocabulary");
  StreamDecoder decoder(model.tokenizer());
  for (const Token token : model.raw_prompt(text))
    require(is_utf8(decoder.push(token)), "decoded text is UTF-8");
  if (model.has_chat_template()) model.chat_prompt(read_conversation(std::array{Message{"user", text}}));
  if (input.contains("export") && model.tokenizer().size() < 4096)
    export_tokenizer(folder.path(), model.tokenizer().size());
}

Inputs tokenizer_seeds() {
  const Json bytes = json_file(data_path("models/kimi/tokenizer.json"));
  const Json config = json_file(data_path("models/kimi/tokenizer_config.json"));
  const Inputs ranks = lines_of("text/tiktoken.model");
  std::vector<Json> seeds = {
      {{"tokenizer.json", bytes}, {"tokenizer_config.json", config}, {"export", true}},
      {{"tiktoken.model", fmt::to_string(fmt::join(std::span(ranks).first(300), "\n"))},
       {"tokenizer_config.json", {{"added_tokens_decoder", {{"300", {{"content", "<|im_end|>"}}}}}}}}};
  Json keys = {{"tokenizer.ggml.model", "gpt2"},
               {"tokenizer.ggml.pre", "afmoe"},
               {"tokenizer.ggml.merges", {"h e"}},
               {"tokenizer.ggml.eos_token_id", 1}};
  for (const auto& token : bytes["model"]["vocab"].items())
    keys["tokenizer.ggml.tokens"].push_back(token.key());
  keys["tokenizer.ggml.tokens"].push_back("he");
  seeds.push_back({{"gguf", keys}});
  for (const std::string& line : lines_of("text/ids.jsonl")) {
    const Json patch = Json::parse(line)["patch"];
    if (patch.contains("tokenizer.ggml.model")) seeds.push_back({{"gguf", patch}});
    if (!patch.contains("pre_tokenizer")) continue;
    Json file =
        patch.dump().find("▁") != std::string::npos ? json_file(data_path("text/characters.json")) : bytes;
    file.merge_patch(patch);
    seeds.push_back({{"tokenizer.json", file}});
  }
  Inputs inputs;
  for (Json& seed : seeds) {
    seed["text"] = "he's  12345 e\u0301 日本\r\n<|im_end|><s> 😀 ";
    inputs.push_back(seed.dump());
  }
  return inputs;
}

void run_template(std::string_view source) {
  static const jinja::Value variables = parse_value(
      R"({"add_generation_prompt": true, "tools": [{"function": {"name": "f", "parameters": {"type": "object"}}}],
      "messages": [{"role": "user", "content": " é 日 ", "n": 18446744073709551615},
      {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"a": [1.5, null]}}}]}]})",
      "variables");
  // A smaller budget finds the same faults sooner.
  const TracedText text = jinja::Template(source, "template").render(variables.as_mapping(), 50'000);
  require(is_utf8(text.str()), "a rendering is UTF-8");
}

Inputs template_seeds() {
  Inputs seeds;
  for (const std::string& line : lines_of("text/jinja.jsonl")) seeds.push_back(Json::parse(line)[0]);
  return seeds;
}

// Takes live bytes at random, as a model might.
void walk(grammar::Matcher& matcher, std::minstd_rand& random) {
  std::string text;
  for (grammar::Matcher::State state = matcher.start(); text.size() < 48;) {
    std::string live;
    for (int byte = 0; byte < 256; ++byte) {
      const bool closes = byte == '"' || byte == '}' || byte == ']' || byte == ',';
      if (matcher.next(state, static_cast<char>(byte)) != grammar::Matcher::kDead)
        live.append(closes ? 20 : 1, static_cast<char>(byte));
    }
    if (matcher.can_end(state)) require(Json::accept(text), "what a grammar accepts is JSON");
    if (live.empty()) return require(matcher.can_end(state), "a grammar has no dead end");
    text += live[random() % live.size()];
    state = matcher.next(state, text.back());
  }
}

void run_schema(std::string_view bytes) {
  const jinja::Value schema = parse_value(bytes, "schema");
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  using Keys = grammar::JsonGrammar::Keys;
  grammar::Grammar rules;
  const bool is_strict = bytes.size() % 2 == 0;
  const grammar::NodeId root =
      grammar::JsonGrammar(rules, is_strict ? Keys::kInOrder : Keys::kInAnyOrder).value({schema, is_strict});
  rules.settle();
  if (!rules[root].is_viable) fail("it allows no value");
  grammar::Matcher matcher(rules, root);
  walk(matcher, random);
}

// The first byte chooses the format and where the reply starts. A "~" is dropped, and so has a marker spelt
// out.
void run_reply(std::string_view bytes) {
  if (bytes.empty()) fail("it is empty");
  static const ReplyRules rules = read_reply_rules(
      parse_value(R"({"messages": [], "tools": [{"type": "function", "function": {"name": "f", "parameters":
      {"properties": {"s": {"type": "string"}, "n": {"type": ["integer", "null"]}, "o": {"type": "object"}, "e": {"enum": [true, "1"]}}}}}]})",
                  "request"),
      CallSyntax::kHermes);
  const auto choice = static_cast<unsigned char>(bytes[0]);
  const TextModel& model = wire_formats()[choice % kWireFormats].text;
  const Tokenizer& tokenizer = model.tokenizer();
  static const std::array<Token, 256> byte_tokens = [&] {  // the same in every format
    std::array<Token, 256> table = {};
    for (Token token = 0; token < 256; ++token) table.at(tokenizer.bytes(token)[0] & 0xFF) = token;
    return table;
  }();
  std::vector<Token> tokens;
  for (std::string_view rest = bytes.substr(1); !rest.empty();) {
    std::size_t size = 1;
    std::optional<Token> token;
    for (std::size_t end = 0; !token && rest[0] == '<' && end < std::min<std::size_t>(rest.size(), 32);
         ++end) {
      if (rest[end] == '>' && (token = tokenizer.find_special(rest.substr(0, end + 1)))) size = end + 1;
    }
    if (rest[0] != '~') tokens.push_back(token.value_or(byte_tokens.at(rest[0] & 0xFF)));
    rest.remove_prefix(size);
  }

  using Kind = ReplyPiece::Kind;
  bool is_in_call = false;
  const auto check = [&](const ReplyParser::Pieces& pieces) {
    for (const ReplyPiece& piece : pieces) {
      require(is_utf8(piece.text) && is_utf8(piece.id), "pieces are UTF-8");
      require(is_in_call || (piece.kind != Kind::kArguments && piece.kind != Kind::kCallEnd),
              "arguments belong to a call");
      is_in_call = piece.kind == Kind::kCall || piece.kind == Kind::kArguments;
    }
  };
  try {
    ReplyParser parser(tokenizer, model.call_syntax(), static_cast<ReplyStart>(choice / kWireFormats % 4),
                       rules);
    for (const Token token : tokens) check(parser.push(token));
    check(parser.finish(choice >= 128));
  } catch (const Error& error) {
    require(false, std::string("no reply is refused, but: ") + error.what());
  }
}

Inputs reply_seeds() {
  Inputs seeds;
  for (const std::string& line : lines_of("fuzz/replies.jsonl")) seeds.push_back(Json::parse(line));
  return seeds;
}

}  // namespace

std::span<const Target> text_targets() {
  static constexpr std::array kTargets = {
      Target{"tokenizers", run_tokenizer, tokenizer_seeds}, Target{"templates", run_template, template_seeds},
      Target{"schemas", run_schema, [] { return lines_of("fuzz/schemas.jsonl"); }},
      Target{"replies", run_reply, reply_seeds}};
  return kTargets;
}

}  // namespace sluice::test::fuzz
