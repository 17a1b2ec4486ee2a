#include "checkpoint/tensor_table.h"

#include <fmt/ranges.h>

#include "base/error.h"

namespace sluice {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

void check_shape(const std::string& name, const TensorEntry& entry, const Shape& expected) {
  if (entry.shape != expected && without_ones(entry.shape) != without_ones(expected)) {
    fail("{}: tensor '{}' has shape [{}], but the config implies [{}]", entry.file->path().string(), name,
         fmt::join(entry.shape, ", "), fmt::join(expected, ", "));
  }
}

std::string Module::place() const {
  return fmt::format("{}: module '{}'", weight.file->path().string(), name);
}

void Module::refuse(std::string_view complaint) const { fail("{} {}", place(), complaint); }

std::size_t Module::rows() const { return checked_product({shape.begin(), shape.end() - 1}, 1).value(); }

void Module::check_columns(const TensorEntry& part, std::string_view suffix, std::size_t count) const {
  Shape expected = shape;
  expected.back() = count;
  check_shape(name + std::string(suffix), part, expected);
}

}  // namespace sluice
