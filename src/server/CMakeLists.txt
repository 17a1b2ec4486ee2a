sluice_unoptimised_if_sanitized()
find_package(CURL 7.85 REQUIRED)

set(page_files "")
file(GLOB page_names CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/page page/*.html page/*.css page/*.js)
foreach(name ${page_names})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} contents)
  string(REPLACE index.html "" path "/${name}")
  string(REGEX REPLACE ".*\\." "" type ${name})
  string(REPLACE js javascript type ${type})
  string(APPEND page_files "      {\"${path}\", \"text/${type}; charset=utf-8\", R\"page(${contents})page\"},\n")
endforeach()
configure_file(page.cpp.in page.cpp @ONLY)

sluice_library(server
  SOURCES access.cpp channel.cpp http.cpp metrics.cpp model_endpoint.cpp model_pool.cpp models.cpp
          remote_call.cpp responder.cpp router.cpp server.cpp spawner.cpp ${CMAKE_CURRENT_BINARY_DIR}/page.cpp
  USES sluice_session
  PRIVATE Boost::headers CURL::libcurl OpenSSL::Crypto)
target_compile_definitions(sluice_server PRIVATE SLUICE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(http.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # Beast stays in one file
if(SLUICE_SANITIZE STREQUAL thread AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Asio has fences that ThreadSanitizer does not model. That could add reports, but hides none.
  set_source_files_properties(http.cpp PROPERTIES COMPILE_OPTIONS -Wno-tsan)
endif()
