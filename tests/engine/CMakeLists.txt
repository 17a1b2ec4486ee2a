sluice_tests(engine SOURCES drafts_test.cpp many_cores_test.cpp cache_groups_test.cpp runner_test.cpp sampler_test.cpp USES test_models)

add_library(test_serving STATIC serving_rig.cpp)
target_link_libraries(test_serving PUBLIC test_cluster sluice_engine)
sluice_tests(serving
  SOURCES disk_test.cpp images_test.cpp policy_test.cpp privacy_test.cpp scheduler_test.cpp speculation_test.cpp
    stress_test.cpp swap_test.cpp
  USES test_serving)
if(SLUICE_SANITIZE)
  set_source_files_properties(stress_test.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_SANITIZED)
else()  # a sanitizer's allocator must stay in place
  sluice_tests(allocation SOURCES allocation_test.cpp USES test_models)
endif()
