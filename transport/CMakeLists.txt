arx_shared_library(arx_fabric arx-fabric exports.map $<TARGET_OBJECTS:arx_base> $<TARGET_OBJECTS:arx_topology>)
target_link_libraries(arx_fabric PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
