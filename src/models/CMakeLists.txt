sluice_library(models
  SOURCES attention.cpp decoder.cpp families.cpp kimi_hybrid.cpp model.cpp moe.cpp qwen_hybrid.cpp weight_scope.cpp
          patches.cpp tower_pass.cpp vision_tower.cpp
          families/afmoe.cpp families/glm5.cpp families/inkling2.cpp families/kimi.cpp families/llama.cpp
          families/qwen3_moe.cpp families/qwen3_next.cpp families/qwen4.cpp
  USES sluice_formats sluice_layers sluice_weights)
