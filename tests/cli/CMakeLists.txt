find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

set(environment SLUICE=$<TARGET_FILE:sluice>)
if(SLUICE_SANITIZE)
  list(APPEND environment SLUICE_SANITIZED=1)
endif()

function(command_line_tests script)
  foreach(suite ${ARGN})
    add_test(NAME CommandLine.${suite} COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${suite})
    set_tests_properties(CommandLine.${suite} PROPERTIES ENVIRONMENT "${environment}")
  endforeach()
endfunction()

command_line_tests(cli_test.py Logits Run Chat Reports Quantising Usage)
command_line_tests(cache_test.py Saving Accidents Speculating Limits)
command_line_tests(real_size_test.py RealSizes LargeOffsets)
