#include "cli/size_report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace sluice::cli {
namespace {

std::string verdict_on(const GgufSize& size) {
  if (size.fit == Fit::kNone) return "cannot run: " + size.refusal;
  if (!size.space.suffices())
    return fmt::format("no: the disk has {} free", format_bytes(size.space.free.value_or(0)));
  if (size.fit == Fit::kStreamed)
    return fmt::format("no: reads {} a token from disk", format_bytes(size.disk_bytes_per_token));
  if (size.fit == Fit::kShorterContext) return fmt::format("with fewer than {} tokens", size.context);
  return fmt::format("yes, with {} tokens", size.context);
}

}  // namespace

OrderedJson describe_space(const hub::Space& space) {
  return {{"bytes", space.total},
          {"missing_bytes", space.missing},
          {"free_disk_bytes", space.free ? OrderedJson(*space.free) : OrderedJson()},
          {"fits_disk", space.suffices()}};
}

OrderedJson describe_sizes(const std::string& repository, std::span<const GgufSize> sizes) {
  constexpr std::array kFitNames = {"memory", "shorter_context", "streamed", "none"};
  const auto or_null = [](auto value) { return value == 0 ? OrderedJson() : OrderedJson(value); };
  OrderedJson list = OrderedJson::array();
  for (const GgufSize& size : sizes) {
    list.push_back({{"tag", size.tag},
                    {"download", describe_space(size.space)},
                    {"fit", kFitNames.at(static_cast<std::size_t>(size.fit))},
                    {"refusal", size.refusal},
                    {"bits_per_weight", or_null(size.bits_per_weight)},
                    {"context", or_null(size.context)},
                    {"memory_bytes", or_null(size.memory_bytes)},
                    {"predicted_decode_tokens_per_s", or_null(size.tokens_per_second)},
                    {"expected_disk_bytes_per_token", size.disk_bytes_per_token}});
  }
  const GgufSize* best = recommend(sizes);
  return {{"repository", repository},
          {"sizes", list},
          {"recommended", best != nullptr ? OrderedJson(best->tag) : OrderedJson()}};
}

std::string sizes_as_text(const std::string& repository, std::span<const GgufSize> sizes) {
  std::size_t width = std::string_view("Tag").size();
  for (const GgufSize& size : sizes) width = std::max(width, size.tag.size());
  std::string text;
  const auto row = [&](char mark, const std::array<std::string, 6>& cells) {
    text += fmt::format("{} {:<{}}{:>10}{:>6}{:>10}{:>20}  {}\n", mark, cells[0], width, cells[1], cells[2],
                        cells[3], cells[4], cells[5]);
  };
  const auto bytes = [](std::uint64_t count) { return count == 0 ? "-" : format_bytes(count); };
  const auto number = [](double value) { return value == 0 ? "-" : fmt::format("{:.1f}", value); };

  const GgufSize* best = recommend(sizes);
  row(' ', {"Tag", "File", "Bits", "Memory", "Predicted tokens/s", "Fits this machine"});
  for (const GgufSize& size : sizes) {
    const bool is_cached = size.space.total != 0 && size.space.missing == 0;
    row(&size == best ? '*' : ' ',
        {printable(size.tag), bytes(size.space.total), number(size.bits_per_weight), bytes(size.memory_bytes),
         number(size.tokens_per_second), printable(verdict_on(size)) + (is_cached ? " (downloaded)" : "")});
  }
  if (best == nullptr) return text + "\nNone of them can run here.\n";
  return text + fmt::format("\n* The one to take: sluice run {}:{}\n", repository, printable(best->tag));
}

}  // namespace sluice::cli
