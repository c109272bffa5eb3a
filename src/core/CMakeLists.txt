target_sources(lockstep PRIVATE atomic_file.cpp cgroup.cpp console.cpp error.cpp hash.cpp input_file.cpp memory.cpp
               result.cpp text.cpp version.cpp)
set_source_files_properties(version.cpp TARGET_DIRECTORY lockstep
                            PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")
