sluice_unoptimised_if_sanitized()

find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sluice_tests(api SOURCES api_test.cpp hub_test.cpp ../hub/mock_hub.cpp USES libsluice OpenSSL::Crypto)

# So that it is linted. tests/install builds and runs both examples against an installed copy.
add_library(examples OBJECT ../../examples/cpp/questions.cpp)
target_link_libraries(examples PRIVATE libsluice)
