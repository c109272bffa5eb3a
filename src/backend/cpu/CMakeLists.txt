set(element_sources attention.cpp batch_norm.cpp elementwise.cpp group_norm.cpp layer_norm.cpp losses.cpp positions.cpp
                    resizing.cpp sums.cpp update.cpp)
set(simd_sources simd/block_kernel.cpp simd/exponential_kernels.cpp simd/pack_kernels.cpp simd/thin_kernel.cpp)
target_sources(lockstep PRIVATE blocked_matmul.cpp convolution.cpp cores.cpp cpu_backend.cpp dense.cpp eigen_matmul.cpp
                                plain_convolver.cpp pooling.cpp matmul.cpp team.cpp winograd_convolver.cpp
                                ${element_sources} ${simd_sources})
target_link_libraries(lockstep PRIVATE PkgConfig::HWLOC PkgConfig::HIGHWAY)

# A compiler may fuse a multiply and an add in a loop's body and not in its tail, which would tie bits to position.
set_source_files_properties(${element_sources} TARGET_DIRECTORY lockstep PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# Highway includes these files again for each instruction set. Vectors of no fixed size cannot be kept in arrays.
set_source_files_properties(${simd_sources} TARGET_DIRECTORY lockstep PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS -ffp-contract=off
  COMPILE_DEFINITIONS "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

if(LOCKSTEP_ONEDNN AND ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  target_sources(lockstep PRIVATE onednn_bf16_matmul.cpp onednn_convolver.cpp)
  target_include_directories(lockstep SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(lockstep PRIVATE ${ONEDNN_LIBRARY})
else()
  target_sources(lockstep PRIVATE no_onednn.cpp)
endif()
