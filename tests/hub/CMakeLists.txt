sluice_unoptimised_if_sanitized()
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sluice_tests(hub
  SOURCES cache_test.cpp choice_test.cpp environment_test.cpp lock_test.cpp mock_hub.cpp protocol_test.cpp
          ranges_test.cpp recommend_test.cpp
  USES sluice_loading sluice_cuda OpenSSL::Crypto)

python_tests(Hub commands_test.py Refusing Downloading Removing Inspecting LargeModels)
