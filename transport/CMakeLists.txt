arx_shared_library(arx_fabric arx-fabric exports.map $<TARGET_OBJECTS:arx_base>)
