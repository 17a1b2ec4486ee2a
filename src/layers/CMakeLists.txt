sluice_library(layers
  SOURCES attention_residual.cpp delta_attention.cpp feed_forward.cpp gqa.cpp hyper_connection.cpp indexer.cpp
          lightning_indexer.cpp mla.cpp mtp_head.cpp ngram_embedding.cpp relative_attention.cpp residual_stream.cpp
  USES sluice_state)
