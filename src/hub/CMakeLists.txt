sluice_lightly_optimised()
sluice_unoptimised_if_sanitized()
find_package(CURL 7.62 REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sluice_library(hub
  SOURCES cache.cpp client.cpp documents.cpp environment.cpp gguf_choice.cpp http.cpp hub.cpp names.cpp
          partial_blob.cpp selection.cpp
  USES sluice_base
  PRIVATE CURL::libcurl OpenSSL::Crypto)
