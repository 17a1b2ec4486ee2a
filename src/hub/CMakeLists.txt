sluice_lightly_optimised()
sluice_unoptimised_if_sanitized()
find_package(CURL 7.85 REQUIRED)

sluice_library(hub
  SOURCES cache.cpp client.cpp documents.cpp download.cpp environment.cpp file_lock.cpp gguf_choice.cpp
          http.cpp hub.cpp inventory.cpp names.cpp partial_blob.cpp range_reader.cpp repository.cpp
          selection.cpp
  USES sluice_base
  PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto)
