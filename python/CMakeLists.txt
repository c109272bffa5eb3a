# The shared library of the Python package. pip builds this folder alone, and so needs no MPI.
cmake_minimum_required(VERSION 3.22)
project(lockstep-watch LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(LOCKSTEP_UNITY ON)

find_package(Threads REQUIRED)
find_package(fmt QUIET)
find_package(nlohmann_json QUIET)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc)
if(NOT (fmt_FOUND AND nlohmann_json_FOUND AND UTF8PROC_INCLUDE_DIR AND UTF8PROC_LIBRARY))
  message(FATAL_ERROR "Building the package needs fmt, nlohmann-json and utf8proc:\n"
                      "  apt-get install libfmt-dev nlohmann-json3-dev libutf8proc-dev\n"
                      "  conda install -c conda-forge fmt nlohmann_json libutf8proc")
endif()

# Linked in where possible, so that a wheel needs none of them, and cannot meet PyTorch's own fmt.
add_subdirectory(../src/watch watch)
target_include_directories(lockstep-watch PUBLIC ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(lockstep-watch PUBLIC fmt::fmt-header-only ${UTF8PROC_LIBRARY})

add_library(watch MODULE)
target_link_libraries(watch PRIVATE lockstep-watch-in-process lockstep-watch)
target_link_options(watch PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic LINKER:--no-undefined)
set_target_properties(watch PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS watch DESTINATION lockstep)
install(FILES lockstep.pth DESTINATION .)
