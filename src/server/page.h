#pragma once

#include <string_view>

namespace sluice::server {

// A file of the folder `page`, which is built into the program.
struct PageFile {
  std::string_view path;
  std::string_view type;
  std::string_view contents;
};

// Null if there is none.
const PageFile* find_page_file(std::string_view path);

}  // namespace sluice::server
