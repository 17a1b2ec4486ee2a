sluice_tests(engine SOURCES drafts_test.cpp many_cores_test.cpp runner_test.cpp sampler_test.cpp USES test_models)

sluice_tests(serving
  SOURCES disk_test.cpp policy_test.cpp scheduler_test.cpp serving_rig.cpp stress_test.cpp
  USES test_cluster sluice_engine)
if(SLUICE_SANITIZE)
  set_source_files_properties(stress_test.cpp PROPERTIES COMPILE_DEFINITIONS SLUICE_SANITIZED)
else()  # a sanitizer's allocator must stay in place
  sluice_tests(allocation SOURCES allocation_test.cpp USES test_models)
endif()
