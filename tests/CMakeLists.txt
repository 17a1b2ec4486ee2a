find_package(GTest REQUIRED)
include(GoogleTest)

sluice_lightly_optimised()

# The seconds after which a test counts as hung.
set(test_timeout 900)

# Only this one file knows where the clone is, so that ccache can share the others between clones.
add_library(test_support STATIC support/support.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PRIVATE SLUICE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC sluice_base GTest::gtest_main)

# sluice_tests(NAME SOURCES ... USES ...) defines the program NAME_tests.
function(sluice_tests name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_tests ${arg_SOURCES})
  target_link_libraries(${name}_tests PRIVATE test_support ${arg_USES})
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${name} TIMEOUT ${test_timeout})
endfunction()

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

# python_tests(GROUP SCRIPT SUITE...) runs each of the script's unittest classes as a test.
function(python_tests group script)
  set(environment SLUICE=$<TARGET_FILE:sluice>)
  if(SLUICE_SANITIZE)
    list(APPEND environment SLUICE_SANITIZED=1)
  endif()
  foreach(suite ${ARGN})
    add_test(NAME ${group}.${suite} COMMAND ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${suite})
    set_tests_properties(${group}.${suite} PROPERTIES ENVIRONMENT "${environment}" LABELS ${group} TIMEOUT ${test_timeout})
  endforeach()
endfunction()

add_subdirectory(base)
add_subdirectory(image)
add_subdirectory(checkpoint)
add_subdirectory(hub)
add_subdirectory(ops)
add_subdirectory(text)
add_subdirectory(models)
add_subdirectory(cluster)
add_subdirectory(engine)
add_subdirectory(api)
add_subdirectory(python)
add_subdirectory(cli)
add_subdirectory(install)
add_subdirectory(server)
add_subdirectory(fuzz)
add_subdirectory(cuda)
