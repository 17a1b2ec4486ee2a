pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.5)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
# ICU's UTF-8 decoder is a macro, so its libraries and their 30 MB of data are not linked.
find_path(ICU_INCLUDE_DIR unicode/utf8.h REQUIRED)

string(TOLOWER os_${CMAKE_SYSTEM_NAME}.cpp os_source)
sluice_library(base
  SOURCES base64.cpp file.cpp gguf_names.cpp json.cpp log.cpp memory.cpp profile.cpp read_rate.cpp sha256.cpp
          system.cpp thread_pool.cpp topology.cpp unicode.cpp ${os_source}
  USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE OpenSSL::Crypto PkgConfig::hwloc PkgConfig::utf8proc)
target_include_directories(sluice_base SYSTEM PRIVATE ${ICU_INCLUDE_DIR})
# scripts/check_macos.py compiles its twin in its place.
set_source_files_properties(${os_source} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
