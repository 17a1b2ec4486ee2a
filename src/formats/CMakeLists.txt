sluice_lightly_optimised()
sluice_library(formats
  SOURCES expert_tensors.cpp gguf_export.cpp model_config.cpp model_source.cpp ngram_table.cpp recipe.cpp
          pooling.cpp processor_config.cpp rope_config.cpp shared_layout.cpp stored_tower.cpp tensor_scope.cpp
          transforms.cpp unread_keys.cpp
          layouts/afmoe.cpp layouts/glm5.cpp layouts/inkling2.cpp layouts/kimi.cpp layouts/llama.cpp
          layouts/qwen3_moe.cpp layouts/qwen3_next.cpp layouts/qwen4.cpp
  USES sluice_checkpoint sluice_image)
