target_sources(lockstep PRIVATE cgroup.cpp error.cpp hash.cpp memory.cpp text.cpp)
