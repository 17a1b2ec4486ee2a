#include "fuzz/targets.h"

#include <nlohmann/json.hpp>
#include <sstream>

#include "base/file.h"

namespace sluice::test::fuzz {

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto some : {checkpoint_targets(), text_targets(), request_targets()})
    all.insert(all.end(), some.begin(), some.end());
  return all;
}

Inputs lines_of(std::string_view name) {
  std::istringstream text(read_text_file(data_path(name)));
  Inputs lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

Json json_file(const Path& path) { return Json::parse(read_text_file(path)); }

const Json& part_of(const Json& input, const char* key) {
  static const Json none;
  return input.contains(key) ? input[key] : none;
}

std::string text_of(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

// By the JSON library's judgement.
bool is_utf8(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return true;
  try {
    return !Json(text).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

}  // namespace sluice::test::fuzz
