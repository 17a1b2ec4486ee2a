sluice_unoptimised_if_sanitized()
find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# From options to a loaded model or a running engine. The benchmarks use it too.
sluice_library(loading SOURCES loading.cpp progress_line.cpp serving.cpp USES sluice_engine sluice_hub sluice_text)

sluice_library(serve SOURCES serve.cpp USES sluice_loading sluice_server)

add_executable(sluice
  main.cpp
  bench.cpp inspect.cpp logits.cpp perplexity.cpp pull.cpp quantize.cpp run.cpp tokenize.cpp
  interrupt.cpp line_editor.cpp standard_streams.cpp)
target_link_libraries(sluice PRIVATE sluice_serve CLI11::CLI11 PkgConfig::libedit)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
set_target_properties(sluice PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
