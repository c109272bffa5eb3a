include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# MPI and the rest may come from modules or a conda environment, where the loader would not look.
set_target_properties(lockstep-program lockstep-allreduce-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep lockstep-program lockstep-allreduce-bench)
install(DIRECTORY include/lockstep TYPE INCLUDE)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)
install(DIRECTORY docs examples mpirun-examples TYPE DOC USE_SOURCE_PERMISSIONS)

set(linked_libraries ${MPI_CXX_LIBRARIES} $<TARGET_LINKER_FILE:fmt::fmt> ${ZLIB_LIBRARIES} ${XXHASH_LINK_LIBRARIES}
                     ${HWLOC_LINK_LIBRARIES} ${HIGHWAY_LINK_LIBRARIES} ${PROTOBUF_LINK_LIBRARIES}
                     ${UTF8PROC_LINK_LIBRARIES} ${PCRE2_LINK_LIBRARIES})
if(NOT Iconv_IS_BUILT_IN)
  list(APPEND linked_libraries ${Iconv_LIBRARIES})
endif()
if(LOCKSTEP_PMIX AND PMIX_FOUND)
  list(APPEND linked_libraries ${PMIX_LINK_LIBRARIES})
endif()
if(LOCKSTEP_ONEDNN AND ONEDNN_INCLUDE_DIR AND ONEDNN_LIBRARY)
  list(APPEND linked_libraries ${ONEDNN_LIBRARY})
endif()
if(LOCKSTEP_HAS_IMAGES)
  list(APPEND linked_libraries ${IMAGE_DECODERS_LINK_LIBRARIES} ${GIF_LIBRARIES})
endif()
if(parquet_wheel_libraries) # No package provides a wheel's libraries, so they come along.
  set(own_libraries ${CMAKE_INSTALL_LIBDIR}/lockstep)
  install(FILES ${parquet_wheel_libraries} DESTINATION ${own_libraries})
  set_target_properties(lockstep-program lockstep-allreduce-bench PROPERTIES INSTALL_RPATH $ORIGIN/../${own_libraries})
  list(TRANSFORM parquet_libraries REPLACE "^.*/" "\${PACKAGE_PREFIX_DIR}/${own_libraries}/")
endif()
list(APPEND linked_libraries ${parquet_libraries})
if(LOCKSTEP_HAS_CUDA)
  list(APPEND linked_libraries $<TARGET_FILE:CUDA::cudart_static> rt)
endif()
list(APPEND linked_libraries ${OpenMP_CXX_FLAGS} pthread ${CMAKE_DL_LIBS})
# glibc's libraries go by name: a conda build finds them in its compiler's sysroot, which is gone afterwards.
list(TRANSFORM linked_libraries REPLACE "^/.*/lib(dl|m|pthread|rt)\\.(a|so)$" "\\1")

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
configure_package_config_file(cmake/lockstep-config.cmake.in package/config.in INSTALL_DESTINATION ${package_folder}
                              PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR NO_SET_AND_CHECK_MACRO
                              NO_CHECK_REQUIRED_COMPONENTS_MACRO)
file(GENERATE OUTPUT package/lockstep-config.cmake INPUT ${PROJECT_BINARY_DIR}/package/config.in)
write_basic_package_version_file(package/lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/lockstep-config.cmake
              ${PROJECT_BINARY_DIR}/package/lockstep-config-version.cmake DESTINATION ${package_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The lockstep project")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
# What a program on the library links.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS
    "libdnnl-dev, libfmt-dev, libhwloc-dev, libhwy-dev, libopenmpi-dev, libpmix-dev, libprotobuf-dev, libutf8proc-dev, \
libxxhash-dev, zlib1g-dev, libexif-dev, libpng-dev, libjpeg-dev, libgif-dev, libwebp-dev, libpcre2-dev")
include(CPack)
