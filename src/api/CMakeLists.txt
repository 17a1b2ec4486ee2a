sluice_lightly_optimised()
sluice_unoptimised_if_sanitized()

sluice_library(sequence_file SOURCES sequence_file.cpp USES sluice_engine)

add_library(libsluice SHARED c_api.cpp model.cpp request.cpp sequence.cpp)
target_include_directories(libsluice PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(libsluice PUBLIC cxx_std_20)
target_link_libraries(libsluice PRIVATE sluice_sequence_file sluice_session_loading sluice_cuda)
target_link_options(libsluice PRIVATE
  $<$<PLATFORM_ID:Linux>:LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map>)
# Sources written for one release build with the next. Binaries do only within a minor version.
set_target_properties(libsluice PROPERTIES
  OUTPUT_NAME sluice EXPORT_NAME sluice LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
