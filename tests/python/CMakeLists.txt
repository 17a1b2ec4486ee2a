# The package needs Python 3.11, and an interpreter that can load this build's library.
if(Python3_VERSION VERSION_LESS 3.11 OR CMAKE_CROSSCOMPILING OR SLUICE_SANITIZE MATCHES "thread|fuzzer")
  return()
endif()

set(environment SLUICE_LIBRARY=set:$<TARGET_FILE:libsluice> PYTHONPATH=set:${PROJECT_SOURCE_DIR}/python)
if(SLUICE_SANITIZE MATCHES address)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    return()
  endif()
  # The sanitizer must be loaded first, and needs the C++ runtime then to follow exceptions.
  foreach(library libasan.so libstdc++.so)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${library}
      OUTPUT_VARIABLE path OUTPUT_STRIP_TRAILING_WHITESPACE)
    list(APPEND environment LD_PRELOAD=path_list_append:${path})
  endforeach()
  # The interpreter does not free everything when it exits.
  list(APPEND environment ASAN_OPTIONS=path_list_append:detect_leaks=0)
endif()

python_tests(Python package_test.py Chat Pooling Loading Cancelling Tasks)
if(NOT SLUICE_SANITIZE)
  python_tests(Python package_test.py Wheel)
endif()
get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES ENVIRONMENT_MODIFICATION "${environment}")
