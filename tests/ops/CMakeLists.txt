# The tests of CUDA link these too.
add_library(operation_suites OBJECT
  arithmetic_test.cpp attention_test.cpp delta_test.cpp matmul_test.cpp rig.cpp routing_test.cpp rows_test.cpp
  indexer_test.cpp streams_test.cpp)
target_link_libraries(operation_suites PUBLIC test_support sluice_ops)

sluice_tests(ops SOURCES attention_plan_test.cpp cpu_backends.cpp USES operation_suites)

# Sanitizers keep functions out of line, and such a build is not one that is handed on.
foreach(isa avx2 avxvnni avx512bw avx512 neon i8mm)
  if(TARGET sluice_kernels_${isa} AND NOT SLUICE_SANITIZE)
    add_test(NAME Kernels.KeepTheirInstructionsToThemselves/${isa}
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:sluice_kernels_${isa}>"
        -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
    set_tests_properties(Kernels.KeepTheirInstructionsToThemselves/${isa} PROPERTIES LABELS ops TIMEOUT ${test_timeout})
  endif()
endforeach()
