target_sources(lockstep PRIVATE known_answer.cpp mpi_collective.cpp mpi_reducer.cpp reduction.cpp)
