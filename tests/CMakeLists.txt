find_package(GTest REQUIRED)

add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-g1>) # line numbers only: C++'s types take a quarter of the time

add_subdirectory(rig) # first: it defines arx_add_test
add_subdirectory(fakes)

# For a test that includes rig/shell.h.
add_library(arx_shell INTERFACE)
target_compile_definitions(arx_shell INTERFACE SOURCE_ROOT="${PROJECT_SOURCE_DIR}" BUILD_ROOT="${PROJECT_BINARY_DIR}"
                                               ARX_PROGRAM="$<TARGET_FILE:arx_cli>" MOCKS="${MOCKS}")
target_compile_options(arx_shell INTERFACE -fno-sanitize=all) # the code under test runs in other processes
add_dependencies(arx_shell arx_cli arx_interposer arx_net arx_tuner arx_wire)

add_subdirectory(unit)
add_subdirectory(transport)
add_subdirectory(registration)
add_subdirectory(tuner)
add_subdirectory(collectives)
add_subdirectory(interposer)
add_subdirectory(cli)
add_subdirectory(bench)
add_subdirectory(bug_report)
add_subdirectory(doctor)
add_subdirectory(setup)
add_subdirectory(job)
add_subdirectory(status)
add_subdirectory(install)
add_subdirectory(fuzz)

if(TARGET arx_python AND NOT ARX_SANITIZE)
  # The wheel's tests build the product once more, so `scripts/test wheel` runs them.
  arx_add_pytest(python_test python ARGS --ignore=${CMAKE_CURRENT_SOURCE_DIR}/python/test_wheel.py LABELS programs)
endif()

# scripts/test names the test programs that a sanitizer's or a cross build does not run, and so need not build.
set(ARX_UNBUILT_TESTS "^$" CACHE STRING "Regular expression for the targets under tests/ that are built only on demand")
function(leave_unbuilt folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "${ARX_UNBUILT_TESTS}")
  set_property(TARGET ${targets} PROPERTY EXCLUDE_FROM_ALL ON)
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    leave_unbuilt(${child})
  endforeach()
endfunction()
leave_unbuilt(${CMAKE_CURRENT_SOURCE_DIR})
