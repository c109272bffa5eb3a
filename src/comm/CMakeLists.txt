target_sources(lockstep PRIVATE known_answer.cpp mpi_collective.cpp mpi_reducer.cpp reduction.cpp shm_collective.cpp)
foreach(name board routes shared_memory short_reducer transfer transfer_queue)
  target_sources(lockstep PRIVATE shm/${name}.cpp)
endforeach()
