sluice_tests(engine SOURCES generator_test.cpp many_cores_test.cpp runner_test.cpp sampler_test.cpp USES test_models)
if(NOT SLUICE_SANITIZE)  # whose allocator must stay in place
  sluice_tests(allocation SOURCES allocation_test.cpp USES test_models)
endif()
