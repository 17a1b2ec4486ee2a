sluice_lightly_optimised()
sluice_unoptimised_if_sanitized()
find_package(CLI11 REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)

add_library(sluice_commands OBJECT
  command_line.cpp completion.cpp manual.cpp
  bench.cpp cache.cpp inspect.cpp launch.cpp list.cpp logits.cpp perplexity.cpp pull.cpp quantize.cpp rm.cpp
  run.cpp self_test.cpp serve.cpp tokenize.cpp
  agents.cpp background_server.cpp chat_commands.cpp hosted_model.cpp interrupt.cpp line_editor.cpp
  model_choice.cpp model_config.cpp output.cpp placement_report.cpp progress_line.cpp size_report.cpp
  standard_streams.cpp workers.cpp workload.cpp)
target_link_libraries(sluice_commands
  PUBLIC sluice_server sluice_session_loading PkgConfig::libedit
  PRIVATE Boost::headers CLI11::CLI11)

add_executable(sluice main.cpp)
target_link_libraries(sluice PRIVATE sluice_commands sluice_cuda)
if(TARGET sluice-mpi)
  add_dependencies(sluice sluice-mpi)
endif()
set_target_properties(sluice PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
