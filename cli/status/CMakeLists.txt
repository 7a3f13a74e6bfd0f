add_library(arx_status STATIC door.c findings.c inquiry.c main.c metrics.c reply.c report.c table.c)
target_link_libraries(arx_status PUBLIC arx_launch arx_fabric)
