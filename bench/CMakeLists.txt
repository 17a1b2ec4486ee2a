find_package(benchmark REQUIRED)

add_executable(kernel_bench kernel_bench.cpp ${PROJECT_SOURCE_DIR}/tests/ops/random_weights.cpp)
target_include_directories(kernel_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kernel_bench PRIVATE sluice_runner benchmark::benchmark)

add_executable(serving_bench serving_bench.cpp)
target_link_libraries(serving_bench PRIVATE sluice_loading)

add_executable(mask_bench mask_bench.cpp)
target_link_libraries(mask_bench PRIVATE sluice_output)
