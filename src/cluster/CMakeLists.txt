pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

sluice_library(cluster
  SOURCES digest.cpp division.cpp expert_split.cpp launch.cpp leader.cpp link.cpp pipeline.cpp rows.cpp
          spread_state.cpp state_share.cpp worker.cpp
  USES sluice_models
  PRIVATE PkgConfig::xxhash ${CMAKE_DL_LIBS})

# A module beside the program, which only a start by mpirun loads.
pkg_check_modules(open_mpi QUIET IMPORTED_TARGET ompi-c)
if(SLUICE_MPI AND open_mpi_FOUND)
  add_library(sluice-mpi MODULE mpi_wire.cpp)
  target_include_directories(sluice-mpi PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(sluice-mpi PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(sluice-mpi PRIVATE PkgConfig::open_mpi)
  set_target_properties(sluice-mpi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
