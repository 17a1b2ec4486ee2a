sluice_unoptimised_if_sanitized()
find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# From options to a loaded model or a running engine. The benchmarks use it too.
sluice_library(loading
  SOURCES loading.cpp progress_line.cpp ranks.cpp serving.cpp
  USES sluice_cluster sluice_engine sluice_hub sluice_text)
set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")

sluice_library(serve SOURCES serve.cpp USES sluice_loading sluice_server)

add_executable(sluice
  main.cpp
  bench.cpp inspect.cpp logits.cpp perplexity.cpp pull.cpp quantize.cpp run.cpp tokenize.cpp
  interrupt.cpp line_editor.cpp placement_report.cpp standard_streams.cpp workload.cpp)
target_link_libraries(sluice PRIVATE sluice_serve CLI11::CLI11 PkgConfig::libedit)
target_compile_definitions(sluice PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
if(TARGET sluice-mpi)
  add_dependencies(sluice sluice-mpi)
endif()
set_target_properties(sluice PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
