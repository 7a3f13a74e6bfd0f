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
    target_compile_options(${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-g1>")
  endif()
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77)
endfunction()

add_subdirectory(wire)
