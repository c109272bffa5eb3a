# cmake -DROOT=DIR -DOUTPUT=FILE -P SourceHash.cmake: defines LOCKSTEP_SOURCE_HASH, by which ranks tell builds apart.
file(GLOB_RECURSE sources ${ROOT}/include/*.hpp ${ROOT}/kernels/* ${ROOT}/src/*.?pp)
foreach(source ${sources})
  file(SHA1 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA1 hash "${hashes}")
string(SUBSTRING ${hash} 0 12 hash)
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "#define LOCKSTEP_SOURCE_HASH \"${hash}\"\n")
