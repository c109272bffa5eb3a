set(element_sources attention.cpp batch_norm.cpp elementwise.cpp layer_norm.cpp losses.cpp positions.cpp sums.cpp update.cpp)
target_sources(lockstep PRIVATE convolution.cpp cores.cpp cpu_backend.cpp dense.cpp eigen_matmul.cpp
                                plain_convolver.cpp pooling.cpp matmul.cpp team.cpp
                                thin_matmul.cpp tile_kernel.cpp widening_matmul.cpp winograd_convolver.cpp ${element_sources})
target_link_libraries(lockstep PRIVATE PkgConfig::HWLOC PkgConfig::HIGHWAY)

# A compiler may fuse a multiply and an add in a loop's body and not in its tail, which would tie bits to position.
set_source_files_properties(${element_sources} TARGET_DIRECTORY lockstep PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# Highway includes this file again for each instruction set.
set_source_files_properties(tile_kernel.cpp TARGET_DIRECTORY lockstep PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(LOCKSTEP_ONEDNN AND ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  target_sources(lockstep PRIVATE onednn_bf16_matmul.cpp onednn_convolver.cpp onednn_matmul.cpp)
  target_include_directories(lockstep SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(lockstep PRIVATE ${ONEDNN_LIBRARY})
else()
  target_sources(lockstep PRIVATE no_onednn.cpp)
endif()
