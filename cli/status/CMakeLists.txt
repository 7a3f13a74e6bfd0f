add_library(arx_status STATIC checks.c client.c local.c main.c metrics.c reply.c report.c snapshot.c text.c)
target_link_libraries(arx_status PUBLIC arx_launch arx_fabric)
