set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)

# A cluster's hosts differ, so the baseline is portable and wider instructions are picked at run time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(LOCKSTEP_ARCH x86-64-v3 CACHE STRING "The -march that every host must support")
endif()

set(cxx_options -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
                -Wno-missing-field-initializers -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  # A template's `omp simd` is a hint, which some element types cannot follow.
  list(APPEND cxx_options -Wno-pass-failed)
endif()
if(LOCKSTEP_ARCH)
  list(APPEND cxx_options -march=${LOCKSTEP_ARCH})
endif()
if(LOCKSTEP_WERROR)
  list(APPEND cxx_options -Werror)
endif()
if(LOCKSTEP_SANITIZE)
  list(APPEND cxx_options -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  if(LOCKSTEP_SANITIZE_EXCEPT)
    list(APPEND cxx_options -fno-sanitize=${LOCKSTEP_SANITIZE_EXCEPT})
  endif()
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${cxx_options}>")
