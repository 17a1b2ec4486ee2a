sluice_unoptimised_if_sanitized()

add_library(fuzz_targets STATIC checkpoint_targets.cpp formats.cpp request_targets.cpp targets.cpp text_targets.cpp)
target_link_libraries(fuzz_targets PUBLIC test_models sluice_hub sluice_sequence_file sluice_server PkgConfig::xxhash)
sluice_tests(fuzz SOURCES replay_test.cpp USES fuzz_targets)

# Every build compiles it, so that it is linted and cannot rot.
add_library(fuzzer_entry OBJECT fuzzer.cpp)
target_link_libraries(fuzzer_entry PUBLIC fuzz_targets)
if(SLUICE_SANITIZE MATCHES fuzzer)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
