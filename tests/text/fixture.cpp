#include "text/fixture.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "support/support.h"

namespace sluice::test {
namespace {

std::vector<Json> json_lines(std::string_view name) {
  std::istringstream lines(data_file(name));
  std::vector<Json> rows;
  for (std::string line; std::getline(lines, line);) rows.push_back(parse_json(line, name));
  return rows;
}

}  // namespace

std::string data_file(std::string_view name) { return test::read_bytes(data_path("text") / name); }

std::vector<std::string> reference_texts() { return json_lines("texts.json").at(0); }

Reference reference(std::string_view name) {
  for (const Json& row : json_lines("ids.jsonl")) {
    if (row["name"].get<std::string>() == name) return {row["patch"].dump(), row["ids"]};
  }
  fail("there is no reference named {}", name);
}

std::vector<std::pair<std::string, std::string>> jinja_cases() {
  std::vector<std::pair<std::string, std::string>> cases;
  for (const Json& row : json_lines("jinja.jsonl")) cases.emplace_back(row[0], row[1]);
  return cases;
}

std::string tokenizer_json(std::string_view patch, std::string_view file) {
  Json whole = json_lines(file).at(0);
  whole.merge_patch(parse_json(patch, "patch"));
  return whole.dump();
}

std::string added_tokens(std::initializer_list<std::pair<Token, std::string_view>> tokens) {
  Json config;
  for (const auto& [id, spelling] : tokens)
    config["added_tokens_decoder"][std::to_string(id)]["content"] = spelling;
  return config.dump();
}

TextModel load_folder(Files files) {
  const TempDir folder;
  for (const auto& [name, contents] : files) folder.write(name, contents);
  return TextModel::from_folder(folder.path(), std::nullopt);
}

TextModel load_gguf(std::string_view pre, std::string_view patch) {
  constexpr int kNormal = 1;
  constexpr int kControl = 3;
  const Json file = json_lines("byte_level.json").at(0);
  Json metadata = {{"tokenizer.ggml.model", "gpt2"}, {"tokenizer.ggml.pre", pre}};
  const auto add = [&](std::size_t id, const Json& spelling, int type) {
    metadata["tokenizer.ggml.tokens"][id] = spelling;
    metadata["tokenizer.ggml.token_type"][id] = type;
  };
  for (const auto& entry : file["model"]["vocab"].items()) add(entry.value(), entry.key(), kNormal);
  for (const Json& entry : file["added_tokens"]) add(entry["id"], entry["content"], kControl);
  for (const Json& pair : file["model"]["merges"]) {
    metadata["tokenizer.ggml.merges"].push_back(pair[0].get<std::string>() + ' ' +
                                                pair[1].get<std::string>());
  }
  metadata.merge_patch(parse_json(patch, "patch"));
  return TextModel::from_gguf(Config(std::move(metadata), "toy.gguf"), std::nullopt);
}

Ids next_turn_start(const TextModel& model, std::string_view request) {
  return model.next_turn_start(read_conversation(parse_value(request, "request"))).ids;
}

Prompt chat(const TextModel& model, std::string_view request) {
  return model.chat_prompt(read_conversation(parse_value(request, "request")));
}

}  // namespace sluice::test
