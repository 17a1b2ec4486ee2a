sluice_unoptimised_if_sanitized()
sluice_library(session
  SOURCES active_request.cpp generation.cpp generation_params.cpp output_collector.cpp output_processor.cpp
          prepared_request.cpp request_memory.cpp response_store.cpp
          dialects/body.cpp dialects/chat_builder.cpp dialects/completion_writer.cpp dialects/completions.cpp
          dialects/events.cpp dialects/message_writer.cpp dialects/messages.cpp dialects/models.cpp
          dialects/response_input.cpp dialects/response_writer.cpp dialects/responses.cpp dialects/settings.cpp
  USES sluice_engine sluice_output)
