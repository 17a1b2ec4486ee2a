find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE sluice_runner benchmark::benchmark)

add_executable(serving_bench serving_bench.cpp)
target_link_libraries(serving_bench PRIVATE sluice_loading sluice_cuda)

add_executable(offload_bench offload_bench.cpp)
target_link_libraries(offload_bench PRIVATE sluice_cuda)

add_executable(mask_bench mask_bench.cpp)
target_link_libraries(mask_bench PRIVATE sluice_output)
