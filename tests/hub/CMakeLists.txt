sluice_unoptimised_if_sanitized()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sluice_tests(hub
  SOURCES cache_test.cpp choice_test.cpp environment_test.cpp mock_hub.cpp protocol_test.cpp
  USES sluice_hub OpenSSL::Crypto)
