add_library(test_models STATIC published.cpp tiny_model.cpp)
target_link_libraries(test_models PUBLIC test_support sluice_runner)

sluice_tests(models SOURCES config_test.cpp encodings_test.cpp keys_test.cpp layouts_test.cpp logits_test.cpp quantize_test.cpp
  inkling2_test.cpp qwen4_test.cpp sparse_mla_test.cpp USES test_models)
