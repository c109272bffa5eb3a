# Records which optional parts a build has, for `lockstep --version` and for the notice that ends configuring.

# Where the wheels of LOCKSTEP_PYTHON are. Nothing is imported, since a library's files serve even if its module fails.
execute_process(COMMAND ${LOCKSTEP_PYTHON} -c "import sysconfig; print(sysconfig.get_path('platlib'), end='')"
                OUTPUT_VARIABLE wheels_folder ERROR_QUIET)

# lockstep_optional_part(NAME SWITCH FOUND NEEDS [DETAIL]): SWITCH names the part's option, and FOUND is a condition.
# NEEDS says what to install if the condition is false, and DETAIL follows the "yes" of `lockstep --version`.
function(lockstep_optional_part name switch found needs)
  set(state no)
  if(NOT ${switch})
    set_property(GLOBAL APPEND_STRING PROPERTY lockstep_left_out "\n  ${name}: ${switch} is off")
  elseif(${found})
    string(JOIN ", " state yes ${ARGN})
  else()
    set_property(GLOBAL APPEND_STRING PROPERTY lockstep_left_out "\n  ${name}: needs ${needs}")
  endif()
  string(REGEX REPLACE ",.*" "" short_name "${name}") # What follows a comma explains the part.
  set_property(GLOBAL APPEND_STRING PROPERTY lockstep_optional_parts "\\n${short_name}: ${state}")
endfunction()

function(lockstep_report_optional_parts)
  get_property(left_out GLOBAL PROPERTY lockstep_left_out)
  if(left_out)
    message(NOTICE "This build of lockstep leaves out:${left_out}")
  else()
    message(NOTICE "This build of lockstep has all optional parts.")
  endif()
endfunction()
