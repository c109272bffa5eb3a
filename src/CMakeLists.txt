set(CMAKE_POSITION_INDEPENDENT_CODE ON) # So that the library links into a shared object.
add_library(lockstep STATIC)
add_library(lockstep::lockstep ALIAS lockstep)
target_compile_features(lockstep PUBLIC cxx_std_20)
target_include_directories(lockstep PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

lockstep_add_protos(lockstep-protos data/tfrecord/example.proto report/event.proto)
target_sources(lockstep PRIVATE $<TARGET_OBJECTS:lockstep-protos>)

# What the library's own sources, and its tests, compile against.
add_library(lockstep-internals INTERFACE)
target_include_directories(lockstep-internals INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_link_libraries(lockstep-internals INTERFACE MPI::MPI_CXX OpenMP::OpenMP_CXX Eigen3::Eigen fmt::fmt
                      nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::UTF8PROC PkgConfig::XXHASH Threads::Threads
                      PkgConfig::PCRE2 lockstep-protos)
target_link_libraries(lockstep PRIVATE lockstep-internals)

if(LOCKSTEP_SANITIZE)
  target_sources(lockstep INTERFACE ${PROJECT_SOURCE_DIR}/cmake/keep_plugins.c)
endif()

foreach(folder core watch jinja cluster backend comm data nn optim exchange models options checkpoint report engine infer
               train doctor launch cli)
  add_subdirectory(${folder})
endforeach()
target_link_libraries(lockstep-watch PUBLIC fmt::fmt PkgConfig::UTF8PROC)
target_sources(lockstep PRIVATE $<TARGET_OBJECTS:lockstep-watch>)
lockstep_compile_by_folder(lockstep lockstep-cli)
