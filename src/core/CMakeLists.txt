target_sources(lockstep PRIVATE atomic_file.cpp cgroup.cpp error.cpp hash.cpp input_file.cpp memory.cpp text.cpp)
