foreach(name products watchdog)
  add_executable(${name}-bench ${name}.cpp)
  target_link_libraries(${name}-bench PRIVATE lockstep lockstep-internals)
endforeach()
