sluice_tests(checkpoint SOURCES damage_test.cpp encoding_test.cpp gguf_blocks_test.cpp input_major_test.cpp
  USES sluice_checkpoint)
