sluice_library(models
  SOURCES attention.cpp decoder.cpp experts.cpp export.cpp families.cpp model.cpp rope.cpp scope.cpp settings.cpp
          unread_keys.cpp
          afmoe/afmoe.cpp kimi/config.cpp kimi/kimi.cpp llama/llama.cpp qwen/config.cpp qwen/qwen.cpp
  USES sluice_layers sluice_weights)
