sluice_unoptimised_if_sanitized()
find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

# From options to a loaded model or a running engine. The benchmarks use it too. A program that links it also
# chooses a CUDA backend: sluice_cuda, or in the tests the emulated one.
sluice_library(loading
  SOURCES devices.cpp loading.cpp progress_line.cpp ranks.cpp serving.cpp
  USES sluice_cluster sluice_engine sluice_hub sluice_text)
set_source_files_properties(ranks.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")

sluice_library(serve SOURCES serve.cpp USES sluice_loading sluice_server)

add_library(sluice_commands OBJECT
  main.cpp
  bench.cpp inspect.cpp logits.cpp perplexity.cpp pull.cpp quantize.cpp run.cpp self_test.cpp tokenize.cpp
  interrupt.cpp line_editor.cpp placement_report.cpp standard_streams.cpp workload.cpp)
target_link_libraries(sluice_commands PUBLIC sluice_serve PkgConfig::libedit PRIVATE CLI11::CLI11)
target_compile_definitions(sluice_commands PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")

add_executable(sluice)
target_link_libraries(sluice PRIVATE sluice_commands sluice_cuda)
if(TARGET sluice-mpi)
  add_dependencies(sluice sluice-mpi)
endif()
set_target_properties(sluice PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
