sluice_library(base
  SOURCES file.cpp json.cpp log.cpp memory.cpp profile.cpp read_rate.cpp system.cpp thread_pool.cpp topology.cpp
  USES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
