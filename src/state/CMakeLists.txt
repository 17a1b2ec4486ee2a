sluice_library(state SOURCES memory_budget.cpp page_table.cpp sequence.cpp swap_space.cpp USES sluice_ops)
