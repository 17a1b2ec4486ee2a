sluice_lightly_optimised()
sluice_unoptimised_if_sanitized()

# A program that links this also chooses a CUDA backend: sluice_cuda, or in the tests the emulated one.
sluice_library(loading
  SOURCES decode_speed.cpp devices.cpp mtp_file.cpp locate.cpp open_model.cpp ranks.cpp serving.cpp sizes.cpp
          vision.cpp
  USES sluice_cluster sluice_engine sluice_hub sluice_chat)
target_compile_definitions(sluice_loading PUBLIC SLUICE_VERSION="${PROJECT_VERSION}")
