sluice_unoptimised_if_sanitized()

add_library(test_text STATIC fixture.cpp)
target_link_libraries(test_text PUBLIC test_support sluice_chat)

sluice_tests(text
  SOURCES agents_test.cpp chat_test.cpp glm_inkling_test.cpp jinja_test.cpp k3_test.cpp loading_test.cpp
          tokenizer_test.cpp
  USES test_text sluice_output)
sluice_tests(output
  SOURCES grammar_test.cpp notation_test.cpp parser_test.cpp recovery_test.cpp
  USES test_text sluice_output)
