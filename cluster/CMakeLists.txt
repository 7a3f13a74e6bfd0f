add_library(arx_cluster STATIC bandwidth.c members.c star.c tcp.c variables.c)
target_link_libraries(arx_cluster PUBLIC arx_fabric)
