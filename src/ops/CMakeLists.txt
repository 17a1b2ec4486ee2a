sluice_library(ops
  SOURCES
    backend.cpp host_backend.cpp
    check/cases.cpp check/random_weights.cpp check/self_test.cpp check/workbench.cpp
    reference/reference_backend.cpp
    cpu/attention_driver.cpp cpu/attention_plan.cpp cpu/cpu_backend.cpp cpu/moe_driver.cpp cpu/isa.cpp
    cpu/gathered_segment.cpp cpu/indexer_driver.cpp cpu/matmul_driver.cpp cpu/router.cpp
    packed/packing.cpp
  USES sluice_checkpoint)

# Every weight passes through these loops at load, and they only unroll at -O3.
set_source_files_properties(packed/packing.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# One copy of the kernels, in the namespace cpu::ISA. They are optimized in every build, since an
# inline function left out of line could carry their instructions into the rest of the program.
function(sluice_kernels isa vector_bytes)
  if(SLUICE_ISAS AND NOT isa IN_LIST SLUICE_ISAS AND NOT isa STREQUAL portable)
    return()
  endif()
  string(TOUPPER SLUICE_HAS_${isa} is_built)
  set_property(SOURCE cpu/isa.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${is_built})
  add_library(sluice_kernels_${isa} OBJECT
    cpu/kernels/attention.cpp cpu/kernels/byte_attention.cpp cpu/kernels/delta.cpp cpu/kernels/float_attention.cpp
    cpu/kernels/float_matrix.cpp cpu/kernels/indexer.cpp cpu/kernels/matrix.cpp cpu/kernels/rows.cpp
    cpu/kernels/short_attention.cpp cpu/kernels/short_matrix.cpp)
  target_include_directories(sluice_kernels_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(sluice_kernels_${isa} PRIVATE
    SLUICE_ISA=${isa} SLUICE_ISA_HEADER="ops/cpu/kernels/isa_${isa}.h" SLUICE_VECTOR_BYTES=${vector_bytes})
  target_compile_options(sluice_kernels_${isa} PRIVATE -fno-math-errno ${ARGN})
  if(SLUICE_SANITIZE)
    target_compile_definitions(sluice_kernels_${isa} PRIVATE SLUICE_SANITIZED)
    # They parse nothing, and tracing them would take most of the fuzzer's time.
    target_compile_options(sluice_kernels_${isa} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
  else()
    target_compile_options(sluice_kernels_${isa} PRIVATE -O2)
  endif()
  set_target_properties(sluice_kernels_${isa} PROPERTIES UNITY_BUILD OFF)
  target_sources(sluice_ops PRIVATE $<TARGET_OBJECTS:sluice_kernels_${isa}>)
endfunction()

sluice_kernels(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  sluice_kernels(avx2 32 ${avx2_flags})
  sluice_kernels(avxvnni 32 ${avx2_flags} -mavxvnni)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  sluice_kernels(avx512bw 64 ${avx512_flags})
  sluice_kernels(avx512 64 ${avx512_flags} -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  sluice_kernels(neon 16 -march=armv8.2-a+dotprod)
  sluice_kernels(i8mm 16 -march=armv8.2-a+dotprod+i8mm)
endif()

add_subdirectory(cuda)
