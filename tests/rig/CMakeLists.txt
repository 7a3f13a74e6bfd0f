find_package(GTest REQUIRED)

# arx_add_test(NAME [OPTIMIZED] SOURCES file... [LIBRARIES lib...] [LABELS label...] [TIMEOUT seconds])
# GoogleTest's macros build several times faster unoptimized. OPTIMIZED is for C++ files that inline the code under test.
function(arx_add_test name)
  cmake_parse_arguments(arg OPTIMIZED TIMEOUT "SOURCES;LIBRARIES;LABELS" ${ARGN})
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  if(NOT arg_OPTIMIZED)
    target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-fno-sanitize=undefined>")
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77
    SKIP_REGULAR_EXPRESSION "PASSED  \\] 0 tests\\.(\n\\[  SKIPPED \\][^\n]*)+\n$") # none passed, and none failed
endfunction()

# arx_add_pytest(NAME FILE_OR_FOLDER [ARGS pytest_argument...] [ENVIRONMENT name=value...] [LABELS label...] [TIMEOUT seconds])
# The tests find the build tree in $BUILD_DIR, the value of -fsanitize= in $SANITIZE, and the mocks in $MOCKS.
# ctest reports a skip if pytest is missing, or if pytest skipped every test.
function(arx_add_pytest name path)
  cmake_parse_arguments(arg "" TIMEOUT "ARGS;ENVIRONMENT;LABELS" ${ARGN})
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 600)
  endif()
  cmake_path(ABSOLUTE_PATH path NORMALIZE)
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/tests/rig/run-pytest ${path} ${arg_ARGS})
  set(environment BUILD_DIR=${PROJECT_BINARY_DIR} SANITIZE=${ARX_SANITIZE} MOCKS=${PROJECT_BINARY_DIR}/tests/fakes ${arg_ENVIRONMENT})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT ${arg_TIMEOUT} ENVIRONMENT "${environment}"
    SKIP_RETURN_CODE 77 SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ deselected)? in [0-9.]+s")
endfunction()

add_subdirectory(wire)

add_executable(wire_test wire_test.cc)
target_link_libraries(wire_test PRIVATE arx_wire GTest::gtest_main)
target_compile_options(wire_test PRIVATE -O0 -g1)
add_test(NAME wire_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/boxes chain 2 ip netns exec box0 $<TARGET_FILE:wire_test>)
set_tests_properties(wire_test PROPERTIES LABELS net TIMEOUT 300 SKIP_RETURN_CODE 77)
