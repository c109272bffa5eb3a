file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests ${unit_sources})
target_include_directories(unit-tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(unit-tests PRIVATE lockstep lockstep-internals GTest::gmock GTest::gtest_main)
add_test(NAME unit COMMAND unit-tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES TIMEOUT 300)

set(LOCKSTEP_PYTHON python3 CACHE STRING "A Python with numpy, pytest and pytest-timeout, for the end-to-end tests")
if(LOCKSTEP_SANITIZE)
  set(e2e_subset -m sanitize)
endif()
add_test(NAME e2e WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND ${LOCKSTEP_PYTHON} -m pytest --durations=5 ${e2e_subset})
set_tests_properties(e2e PROPERTIES TIMEOUT 1800 ENVIRONMENT LOCKSTEP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
