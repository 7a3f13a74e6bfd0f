add_library(arx_setup STATIC apply.c box.c channels.c conflicts.c files.c kernel.c main.c meeting.c plan.c pool.c print.c
                             sysctls.c tools.c verify.c)
target_link_libraries(arx_setup PUBLIC arx_launch arx_fabric)
