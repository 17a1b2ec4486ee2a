
sluice_library(runner SOURCES draw.cpp evaluation.cpp memory_plan.cpp runner.cpp sampler.cpp sampling.cpp USES sluice_models)

# The sampler's loops cover the whole vocabulary for every token, and only vectorize with these.
set_source_files_properties(draw.cpp sampler.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fopenmp-simd;-fno-trapping-math")

sluice_library(engine
  SOURCES engine.cpp image_encoder.cpp job.cpp pass_plan.cpp request_queues.cpp scheduler.cpp
          cache/checked_file.cpp cache/disk_read.cpp cache/disk_tier.cpp cache/prefix_cache.cpp
          cache/prefix_tree.cpp cache/state_file.cpp cache/state_folder.cpp
          speculative/draft_policy.cpp speculative/drafter.cpp speculative/speculator.cpp speculative/suffix_index.cpp
  USES sluice_runner
  PRIVATE OpenSSL::Crypto PkgConfig::xxhash)
