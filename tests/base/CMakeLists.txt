sluice_tests(base SOURCES base_test.cpp threads_test.cpp)
