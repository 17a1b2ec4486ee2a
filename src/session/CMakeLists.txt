sluice_unoptimised_if_sanitized()
sluice_library(session
  SOURCES active_request.cpp generation.cpp generation_params.cpp output_collector.cpp output_processor.cpp
          pooled_request.cpp prepared_request.cpp request_memory.cpp response_store.cpp served_model.cpp
          dialects/body.cpp dialects/chat_builder.cpp dialects/completion_writer.cpp dialects/completions.cpp
          dialects/embeddings.cpp dialects/events.cpp dialects/infill.cpp dialects/message_writer.cpp
          dialects/messages.cpp dialects/models.cpp dialects/ollama.cpp dialects/ollama_writer.cpp
          dialects/response_input.cpp dialects/response_writer.cpp dialects/responses.cpp dialects/settings.cpp
  USES sluice_engine sluice_output)

# Only a program that loads models needs a CUDA backend, so this stands apart.
sluice_library(session_loading SOURCES open_served_model.cpp USES sluice_session sluice_loading)
