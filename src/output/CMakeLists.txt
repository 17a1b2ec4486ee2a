sluice_unoptimised_if_sanitized()

sluice_library(output
  SOURCES answer_rule.cpp channel_reader.cpp element_reader.cpp function_tag_reader.cpp function_tags.cpp
          json_call_readers.cpp json_repairer.cpp key_value_reader.cpp line_limits.cpp marked_input.cpp prose_reader.cpp
          readers.cpp reply_grammar.cpp reply_parser.cpp reply_rules.cpp stop_strings.cpp tagged_call_reader.cpp
  USES sluice_chat sluice_grammar)
