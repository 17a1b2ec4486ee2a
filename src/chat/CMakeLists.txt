sluice_unoptimised_if_sanitized()

sluice_library(chat
  SOURCES boundaries.cpp chat_format.cpp content.cpp conversation.cpp custom_tools.cpp images.cpp
          infill.cpp kimi_k3.cpp kimi_linear.cpp rank_template.cpp stand_ins.cpp text_model.cpp
  USES sluice_image sluice_jinja sluice_tokenizer)
