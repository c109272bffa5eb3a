# Arrow's libraries come from their own package, or else from the pyarrow wheel, which has their headers too.
if(LOCKSTEP_PARQUET)
  find_path(PARQUET_INCLUDE_DIR parquet/arrow/reader.h PATHS ${wheels_folder}/pyarrow/include)
endif()
if(LOCKSTEP_PARQUET AND PARQUET_INCLUDE_DIR)
  file(STRINGS ${PARQUET_INCLUDE_DIR}/arrow/util/config.h arrow_version REGEX "ARROW_SO_VERSION ")
  string(REGEX MATCH "[0-9]+" arrow_version "${arrow_version}")
  find_library(PARQUET_LIBRARY NAMES parquet libparquet.so.${arrow_version} HINTS ${PARQUET_INCLUDE_DIR}/..
               PATH_SUFFIXES lib lib64)
  find_library(ARROW_LIBRARY NAMES arrow libarrow.so.${arrow_version} HINTS ${PARQUET_INCLUDE_DIR}/..
               PATH_SUFFIXES lib lib64)
  if(PARQUET_LIBRARY AND ARROW_LIBRARY AND arrow_version GREATER_EQUAL 2100)
    set(parquet_libraries ${PARQUET_LIBRARY} ${ARROW_LIBRARY})
  endif()
endif()
# CMake leaves the build folder out of an installed program's RUNPATH. Linking the wheel's libraries through it keeps
# the builder's home folder out of the .deb.
if(parquet_libraries MATCHES "/pyarrow/[^/]+$")
  set(parquet_wheel_libraries ${parquet_libraries})
  list(TRANSFORM parquet_libraries REPLACE "^.*/" ${PROJECT_BINARY_DIR}/pyarrow/)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/pyarrow)
  foreach(library link IN ZIP_LISTS parquet_wheel_libraries parquet_libraries)
    file(CREATE_LINK ${library} ${link} SYMBOLIC COPY_ON_ERROR)
  endforeach()
endif()
lockstep_optional_part(Parquet LOCKSTEP_PARQUET parquet_libraries
                       "Arrow 21 or later (conda-forge: libparquet; or pyarrow in LOCKSTEP_PYTHON)")
