find_package(GTest REQUIRED)

add_subdirectory(rig) # first: it defines arx_add_test
add_subdirectory(fakes)

# For a test that includes rig/shell.h.
add_library(arx_shell INTERFACE)
target_compile_definitions(arx_shell INTERFACE SOURCE_ROOT="${PROJECT_SOURCE_DIR}" BUILD_ROOT="${PROJECT_BINARY_DIR}"
                                               ARX_PROGRAM="$<TARGET_FILE:arx_cli>" MOCKS="${MOCKS}")
add_dependencies(arx_shell arx_cli arx_interposer arx_net arx_tuner arx_wire)

add_subdirectory(unit)
add_subdirectory(transport)
add_subdirectory(registration)
add_subdirectory(tuner)
add_subdirectory(collectives)
add_subdirectory(interposer)
add_subdirectory(cli)
add_subdirectory(bench)
add_subdirectory(doctor)
add_subdirectory(setup)
add_subdirectory(job)
add_subdirectory(status)
add_subdirectory(install)
add_subdirectory(fuzz)

if(TARGET arx_python AND NOT ARX_SANITIZE)
  arx_add_pytest(python_test python LABELS programs)
endif()
