# The files that the watchdog needs are compiled with it, in watch/.
target_sources(lockstep PRIVATE atomic_file.cpp cgroup.cpp conversion.cpp gzip_reader.cpp hash.cpp input_file.cpp
               json.cpp memory.cpp shape.cpp stored_bytes.cpp text_decoder.cpp tfrecord.cpp trace.cpp unicode.cpp
               version.cpp)
target_link_libraries(lockstep PRIVATE Iconv::Iconv)

add_custom_target(lockstep-source-hash BYPRODUCTS source_hash.h VERBATIM
                  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=source_hash.h
                          -P ${PROJECT_SOURCE_DIR}/cmake/SourceHash.cmake)
add_dependencies(lockstep lockstep-source-hash)
set_source_files_properties(version.cpp TARGET_DIRECTORY lockstep PROPERTIES
                            COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}"
                            INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
