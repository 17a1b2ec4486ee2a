sluice_library(layers
  SOURCES delta_attention.cpp feed_forward.cpp gqa.cpp indexer.cpp mla.cpp mtp_head.cpp ngram_embedding.cpp
          residual_stream.cpp
  USES sluice_state)
