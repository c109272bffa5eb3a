# Keeps a list of the optional parts that a build lacks, so that configuring can end with it.

# Where the wheels of LOCKSTEP_PYTHON are. Nothing is imported, since a library's files serve even if its module fails.
execute_process(COMMAND ${LOCKSTEP_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'), end='')"
                OUTPUT_VARIABLE wheels_folder ERROR_QUIET)

# lockstep_optional_part(NAME SWITCH FOUND NEEDS): SWITCH and FOUND name variables, and NEEDS says what was not found.
function(lockstep_optional_part name switch found needs)
  if(NOT ${switch})
    set_property(GLOBAL APPEND_STRING PROPERTY lockstep_left_out "\n  ${name}: ${switch} is off")
  elseif(NOT ${found})
    set_property(GLOBAL APPEND_STRING PROPERTY lockstep_left_out "\n  ${name}: needs ${needs}")
  endif()
endfunction()

function(lockstep_report_optional_parts)
  get_property(left_out GLOBAL PROPERTY lockstep_left_out)
  if(left_out)
    message(NOTICE "This build of lockstep leaves out:${left_out}")
  else()
    message(NOTICE "This build of lockstep has all optional parts.")
  endif()
endfunction()
