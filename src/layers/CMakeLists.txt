sluice_library(layers
  SOURCES delta_attention.cpp draft_head.cpp feed_forward.cpp grouped_attention.cpp latent_attention.cpp
  USES sluice_state)
