# lockstep_add_protos(TARGET FILE...): an object library of what protoc makes of these files, named from this folder.
# Each a/b.proto is then included as "a/b.pb.h".
function(lockstep_add_protos target)
  set(folder ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${folder})
  add_library(${target} OBJECT)
  foreach(proto ${ARGN})
    string(REGEX REPLACE "proto$" pb stem ${folder}/${proto})
    add_custom_command(OUTPUT ${stem}.cc ${stem}.h DEPENDS ${proto} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
                       COMMAND ${PROTOC} --cpp_out=${folder} ${proto} VERBATIM)
    target_sources(${target} PRIVATE ${stem}.cc)
  endforeach()
  target_include_directories(${target} SYSTEM PUBLIC ${folder})
  target_compile_options(${target} PRIVATE -w)
  target_link_libraries(${target} PUBLIC PkgConfig::PROTOBUF)
endfunction()
