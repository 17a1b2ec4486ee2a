find_package(GTest REQUIRED)
include(GoogleTest)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support INTERFACE SLUICE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support INTERFACE sluice_base GTest::gtest_main)

# sluice_tests(NAME SOURCES ... USES ...) defines the program NAME_tests.
function(sluice_tests name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name}_tests ${arg_SOURCES})
  target_link_libraries(${name}_tests PRIVATE test_support ${arg_USES})
  gtest_discover_tests(${name}_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES LABELS ${name})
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
    set_tests_properties(${group}.${suite} PROPERTIES ENVIRONMENT "${environment}")
  endforeach()
endfunction()

add_subdirectory(base)
add_subdirectory(checkpoint)
add_subdirectory(hub)
add_subdirectory(ops)
add_subdirectory(text)
add_subdirectory(models)
add_subdirectory(cluster)
add_subdirectory(engine)
add_subdirectory(api)
add_subdirectory(cli)
add_subdirectory(install)
add_subdirectory(server)
add_subdirectory(cuda)
