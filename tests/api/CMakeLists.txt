sluice_unoptimised_if_sanitized()

sluice_tests(api SOURCES api_test.cpp USES libsluice)

# So that it is linted. tests/install builds and runs both examples against an installed copy.
add_library(examples OBJECT ../../examples/cpp/questions.cpp)
target_link_libraries(examples PRIVATE libsluice)
