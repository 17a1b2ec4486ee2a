# sluice_cuda is the backend, or a refusal where there is no nvcc. The tests build the same sources again.
set(host_sources
  attention_driver.cpp cuda_backend.cpp delta_driver.cpp device.cpp expert_driver.cpp graphs.cpp matmul_driver.cpp
  indexer_driver.cpp peak_rates.cpp queue.cpp staging.cpp top_logits.cpp weights.cpp
  offload/copy_buffers.cpp offload/copy_policy.cpp offload/expert_cache.cpp offload/layer.cpp offload/measure_rates.cpp
  offload/offloader.cpp)
set(kernel_sources
  kernels/attention.cu kernels/peak_rates.cu kernels/delta.cu kernels/experts.cu kernels/indexer.cu kernels/matrix.cu
  kernels/residuals.cu kernels/rows.cu)
foreach(kind host kernel)
  list(TRANSFORM ${kind}_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  set_property(GLOBAL PROPERTY sluice_cuda_${kind}_sources ${${kind}_sources})
endforeach()

# Objects, so that it may come anywhere among a program's libraries.
add_library(sluice_cuda OBJECT)
target_link_libraries(sluice_cuda PUBLIC sluice_ops)
if(NOT SLUICE_HAS_CUDA)
  target_sources(sluice_cuda PRIVATE absent.cpp)
  return()
endif()

# The runtime is linked statically, and looks for the driver only when it is first called.
target_sources(sluice_cuda PRIVATE ${host_sources} ${kernel_sources})
target_link_libraries(sluice_cuda PUBLIC CUDA::cudart_static)
# ops/arithmetic.h needs --fmad and --ftz as they are here.
set(nvcc_flags --expt-relaxed-constexpr --fmad=false --ftz=true -Xcompiler=-Wall,-Wextra
  -Xptxas=--warn-on-spills)
if(SLUICE_WERROR)
  list(APPEND nvcc_flags -Werror=all-warnings)
endif()
target_compile_options(sluice_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>")
set_source_files_properties(${kernel_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The tests read this PTX.
if(SLUICE_TESTS)
  add_library(arithmetic_ptx OBJECT kernels/experts.cu kernels/matrix.cu)
  target_include_directories(arithmetic_ptx PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(arithmetic_ptx PRIVATE ${nvcc_flags})
  set_target_properties(arithmetic_ptx PROPERTIES CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 80-virtual)
endif()
