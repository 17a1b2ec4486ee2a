#include "models/tiny_model.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "base/numeric.h"
#include "models/families.h"

namespace sluice::test {
namespace {

std::unique_ptr<Model> load_model(const Path& path, Backend& backend, const ReadOptions& options) {
  Checkpoint checkpoint(ModelPath::locate(path));
  std::unique_ptr<Model> model = read_model(checkpoint, options);
  model->weights.load(backend, {});
  return model;
}

}  // namespace

Path model_path(const std::string& name) { return data_path("models") / name; }

const std::vector<Token>& prompt_tokens() {
  static const std::vector<Token> tokens = Json::parse(read_text_file(model_path("tokens.json")));
  return tokens;
}

LogitSink collect(Logits& logits) {
  return [&logits](std::span<const float> row) { logits.emplace_back(row.begin(), row.end()); };
}

void write_as_gguf(const Path& model, const std::string& recipe, const Path& output) {
  Checkpoint checkpoint(ModelPath::locate(model));
  OutputFile file(output);
  ThreadPool pool(2);
  write_gguf(export_model(checkpoint, Recipe(recipe)).contents, file, pool, {});
  file.commit();
}

TinyModel::TinyModel(const Path& path, std::unique_ptr<Backend> chosen, std::size_t chunk,
                     const Recipe* recipe)
    : TinyModel(path, std::move(chosen), chunk, {.recipe = recipe}) {}

TinyModel::TinyModel(const Path& path, std::unique_ptr<Backend> chosen, std::size_t chunk,
                     const ReadOptions& options)
    : backend(std::move(chosen)),
      model(load_model(path, *backend, options)),
      runner(*model, *backend, chunk, chunk) {}

Logits TinyModel::logits(std::span<const Token> tokens) {
  Logits rows;
  Sequence sequence = runner.new_sequence();
  runner.feed({&sequence, tokens, tokens.size(), collect(rows)});
  return rows;
}

EditedModel::EditedModel(const std::string& name) { std::filesystem::copy(model_path(name), path()); }

void EditedModel::patch_config(const std::string& patch) const {
  Json config = Json::parse(read_text_file(path() / "config.json"));
  config.merge_patch(Json::parse(patch));
  folder_.write("config.json", config.dump());
}

void EditedModel::edit_weights(const std::function<void(std::string&)>& edit) const {
  std::string file = read_bytes(path() / "model.safetensors");
  edit(file);
  folder_.write("model.safetensors", file);
}

void EditedModel::rename_tensors(std::string_view prefix, std::string_view replacement) const {
  edit_weights([&](std::string& file) {
    const auto old_size = load_unaligned<std::uint64_t>(file.data());
    const Json header = Json::parse(file.substr(sizeof old_size, old_size));
    Json renamed;
    for (const auto& [name, tensor] : header.items())
      renamed[name.starts_with(prefix) ? std::string(replacement) + name.substr(prefix.size()) : name] =
          tensor;
    const std::string text = renamed.dump();
    const std::uint64_t size = text.size();
    file.replace(sizeof size, old_size, text);
    std::memcpy(file.data(), &size, sizeof size);
  });
}

void EditedModel::poison(const std::string& tensor, std::size_t row) const {
  const TensorEntry entry = Checkpoint(ModelPath::locate(path())).tensors().at(tensor);
  edit_weights([&](std::string& file) {
    file.replace(entry.bytes.offset + 2 * row * entry.shape.back(), 2, "\xC0\x7F");
  });
}

}  // namespace sluice::test
