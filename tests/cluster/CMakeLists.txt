add_library(test_cluster STATIC placed_model.cpp)
target_link_libraries(test_cluster PUBLIC test_models sluice_cluster)

sluice_tests(placement SOURCES ranks_test.cpp streaming_test.cpp USES test_cluster)

python_tests(Program placement_test.py Streaming)
if(TARGET sluice-mpi)
  python_tests(Mpirun placement_test.py RankLogits RankCores StateByLayers StateByExperts RankImages RankAccidents)
endif()
