sluice_tests(ops SOURCES attention_test.cpp delta_test.cpp matmul_test.cpp random_weights.cpp rig.cpp routing_test.cpp rows_test.cpp USES sluice_ops)

# Sanitizers keep functions out of line, and such a build is not one that is handed on.
foreach(isa avx2 avx512bw avx512 neon)
  if(TARGET sluice_kernels_${isa} AND NOT SLUICE_SANITIZE)
    add_test(NAME Kernels.KeepTheirInstructionsToThemselves/${isa}
      COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:sluice_kernels_${isa}>"
        -P ${CMAKE_CURRENT_SOURCE_DIR}/check_symbols.cmake)
    set_tests_properties(Kernels.KeepTheirInstructionsToThemselves/${isa} PROPERTIES LABELS ops)
  endif()
endforeach()
