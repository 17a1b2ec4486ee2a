// Joins libFuzzer to the target that $TARGET names. With $SEEDS it writes that target's seeds to that folder.
#include <nlohmann/json.hpp>
#include <random>

#include "base/log.h"
#include "fuzz/targets.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace sluice::test::fuzz {
namespace {

Target chosen = {};
// From the seeds: what may be put in place of a value, and the keys that they had.
std::vector<std::pair<std::string, Json>> donors;

void gather(Json& value, std::vector<Json*>& all) {
  all.push_back(&value);
  if (!value.is_structured()) return;
  // A vocabulary would crowd out the settings.
  std::size_t skipped = 0;
  for (Json& inner : value) {
    if (inner.is_structured() || value.size() < 100 || ++skipped % 40 == 0) gather(inner, all);
  }
}

void learn_from(Json seed) {
  std::vector<Json*> all;
  gather(seed, all);
  for (const Json* value : all) {
    if (!value->is_object() || value->size() >= 100) continue;
    for (const auto& entry : value->items()) {
      if (entry.value().dump().size() < 1000) donors.emplace_back(entry.key(), entry.value());
    }
  }
}

std::string mutated(std::string text) {
  const std::size_t size = text.size();
  text.resize(2 * size + 16);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  return text;
}

// Changing the bytes of JSON seldom leaves it valid, so this changes one of its values.
void mutate(Json& whole, std::minstd_rand& random) {
  static const Json edges = Json::parse(
      R"([null, true, false, "", [], {}, -1, 0, 1, 2, 3, 7, 8, 32, 64, 255, 4096, 65536, 1073741824,
      2147483647, 4294967296, 9223372036854775807, -9223372036854775808, 18446744073709551615, 0.5, 1e-38, 1e38, -1e308])");
  std::vector<Json*> all;
  gather(whole, all);
  Json& value = *all[random() % all.size()];
  const auto& [key, donor] = donors[random() % donors.size()];
  const auto any_item = [&] {
    return std::next(value.begin(), static_cast<std::ptrdiff_t>(random() % value.size()));
  };
  const Json& edge = edges[random() % edges.size()];
  // Keys and strings may hold numbers too.
  const auto changed = [&](const std::string& text) {
    return random() % 3 == 0 ? edge.dump() : mutated(text);
  };
  const auto way = random() % 8;
  if (way == 0) {
    value = donor;
  } else if (way == 1) {
    value = Json(*all[random() % all.size()]);
  } else if (way > 2 && value.is_string()) {
    value = changed(value);
  } else if (way > 4 && value.is_number_unsigned()) {
    const auto number = value.get<std::uint64_t>();
    value = std::array{number + 1, number - 1, number * 2, number / 2}[random() % 4];
  } else if (way == 3 && value.is_structured() && !value.empty()) {
    value.erase(any_item());
  } else if (way == 4 && value.is_object() && !value.empty()) {
    const auto item = any_item();
    value[changed(item.key())] = Json(*item);
  } else if (way > 3 && value.is_object()) {
    value[key] = donor;
  } else if (way > 3 && value.is_array()) {
    value.push_back(value.empty() || way == 4 ? donor : Json(*any_item()));
  } else {
    value = edge;
  }
}

std::optional<Json> as_json(std::string_view text) {
  try {
    if (text.starts_with("{\"")) return parse_json(text, "");
  } catch (const Error&) {
  }
  return std::nullopt;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("TARGET");
  for (const Target& target : all_targets()) {
    if (name == nullptr) fmt::print("{}\n", target.name);
    if (name != nullptr && target.name == name) chosen = target;
  }
  if (chosen.run == nullptr) std::exit(name == nullptr ? 0 : 2);
  set_warning_handler([](std::string_view /*message*/) {});
  const char* folder = std::getenv("SEEDS");
  for (int number = 0; const std::string& seed : chosen.seeds()) {
    if (folder != nullptr)
      std::ofstream(fmt::format("{}/seed-{}", folder, ++number), std::ios::binary) << seed;
    if (const std::optional<Json> value = as_json(seed)) learn_from(*value);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    chosen.run({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
  }
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  std::minstd_rand random(seed);
  std::optional<Json> value = donors.empty() || random() % 8 == 0
                                  ? std::nullopt
                                  : as_json({reinterpret_cast<const char*>(data), size});
  if (!value) return LLVMFuzzerMutate(data, size, most);
  mutate(*value, random);
  const std::string text = value->dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.copy(reinterpret_cast<char*>(data), most);
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sluice::test::fuzz
