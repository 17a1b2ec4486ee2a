# These hold on a real card as on the emulated one.
add_library(cuda_suites OBJECT attention_test.cpp backends.cpp delta_test.cpp matrix_test.cpp models_test.cpp
  offload_test.cpp)
target_link_libraries(cuda_suites PUBLIC test_serving)

# It needs a card, so scripts/check-gpu.sh runs it, and CTest does not.
if(SLUICE_HAS_CUDA)
  add_executable(card_tests card_timing.cpp)
  target_link_libraries(card_tests PRIVATE cuda_suites operation_suites sluice_cuda)
  set_target_properties(card_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

  # The emulator cannot tell what nvcc makes of the specified arithmetic, but its PTX can.
  python_tests(Cuda ptx_test.py Ptx)
  set_property(TEST Cuda.Ptx APPEND PROPERTY ENVIRONMENT "PTX=$<JOIN:$<TARGET_OBJECTS:arithmetic_ptx>,:>")
endif()

# Without this, the rest of the tests still run.
find_package(Boost 1.74 CONFIG QUIET COMPONENTS context)
if(NOT Boost_FOUND OR CMAKE_CROSSCOMPILING OR SLUICE_SANITIZE STREQUAL "thread")
  return()
endif()

# The backend's own sources, kernels included, as C++ over the shim.
get_property(host_sources GLOBAL PROPERTY sluice_cuda_host_sources)
get_property(kernel_sources GLOBAL PROPERTY sluice_cuda_kernel_sources)
add_library(emulated_cuda OBJECT ${host_sources} ${kernel_sources}
  shim/gpu_memory.cpp shim/runtime.cpp shim/tensor_cores.cpp shim/fibers.cpp)
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
# These loops stand for the card's own arithmetic, and take most of the emulator's time.
set_source_files_properties(shim/tensor_cores.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-sanitize=all" SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(emulated_cuda BEFORE PRIVATE shim ..)
target_compile_options(emulated_cuda PRIVATE $<$<CONFIG:Release>:-O2> -fno-strict-aliasing -fno-math-errno)
target_link_libraries(emulated_cuda PUBLIC sluice_ops PRIVATE Boost::context)

sluice_tests(cuda SOURCES emulated_offload_test.cpp emulated_test.cpp emulated_timing.cpp shim_test.cu
  USES cuda_suites operation_suites emulated_cuda)

set_source_files_properties(shim_test.cu PROPERTIES LANGUAGE CXX SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(cuda_tests BEFORE PRIVATE shim)

add_executable(sluice-emulated ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
target_link_libraries(sluice-emulated PRIVATE sluice_commands emulated_cuda)
set_target_properties(sluice-emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

python_tests(Cuda program_test.py WithoutACard Emulated EmulatedImages EmulatedPlacement)
if(TARGET sluice-mpi)
  python_tests(Cuda program_test.py EmulatedRanks)
endif()
