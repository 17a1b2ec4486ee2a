sluice_library(weights
  SOURCES expert_cache.cpp fetcher.cpp placement.cpp recipe.cpp routed_experts.cpp streamer.cpp weight_store.cpp
  USES sluice_ops)
