sluice_unoptimised_if_sanitized()

add_executable(scripted_server scripted_server.cpp)
target_link_libraries(scripted_server PRIVATE sluice_commands sluice_cuda)

python_tests(Server api_test.py Completions Chat Responses StoredResponses Messages)
python_tests(Server agents_test.py Replays Shapes)
python_tests(Server fields_test.py Fields Constraints Scores)
python_tests(Server operation_test.py Access Privacy Limits Memory Stopping Load)
python_tests(Server vision_test.py Towers ImageBits ImageReuse ImageApis ImageCommands)
python_tests(Server embeddings_test.py Embeddings Reranking PooledLayouts PooledBits PooledRefusals PooledMemory)
python_tests(Server infill_test.py Infill)
python_tests(Server several_test.py Routing Swapping Failures Config)
