target_sources(lockstep PRIVATE finish_line.cpp job_collectives.cpp known_answer.cpp mpi_collective.cpp mpi_reducer.cpp
               reduction.cpp shm_collective.cpp staged_collective.cpp shm/board.cpp shm/host_copy.cpp shm/routes.cpp shm/shared_memory.cpp
               shm/short_reducer.cpp shm/transfer.cpp shm/transfer_queue.cpp)

if(TARGET nccl-headers)
  target_sources(lockstep PRIVATE nccl/communicator.cpp nccl/nccl_collective.cpp)
  get_target_property(nccl_includes nccl-headers INTERFACE_INCLUDE_DIRECTORIES)
  list(REMOVE_ITEM nccl_includes ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM nccl_includes PREPEND -isystem)
  set_source_files_properties(nccl/communicator.cpp TARGET_DIRECTORY lockstep PROPERTIES
                              COMPILE_OPTIONS "${nccl_includes}"
                              COMPILE_DEFINITIONS LOCKSTEP_NCCL_FOLDER="${nccl_folder}")
else()
  target_sources(lockstep PRIVATE nccl/no_nccl.cpp)
endif()
