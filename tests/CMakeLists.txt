find_package(GTest REQUIRED)

add_subdirectory(rig) # first: it defines arx_add_test
add_subdirectory(unit)
add_subdirectory(transport)
add_subdirectory(tuner)
add_subdirectory(collectives)
add_subdirectory(interposer)
add_subdirectory(cli)
add_subdirectory(bench)
add_subdirectory(doctor)
