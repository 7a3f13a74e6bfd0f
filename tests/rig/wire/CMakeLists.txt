# The emulated libibverbs. It has a folder of its own, so that only those who ask for it load it.
set(folder ${PROJECT_BINARY_DIR}/wire)
set(script ${CMAKE_CURRENT_SOURCE_DIR}/wire.map)
add_library(arx_wire SHARED delivery.c devices.c faults.c gids.c nic.c pacing.c parcels.c queues.c regions.c
                            requests.c rest.c shared.c shuffle.c traffic.c views.c visit.c)
set_target_properties(arx_wire PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder}
                                          LINK_DEPENDS ${script})
target_link_options(arx_wire PRIVATE "LINKER:--version-script=${script}" "LINKER:-z,nodelete")
target_link_libraries(arx_wire PRIVATE Threads::Threads)
