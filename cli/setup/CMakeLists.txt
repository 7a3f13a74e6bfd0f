add_library(arx_setup STATIC apply.c box.c channels.c config.c conflicts.c files.c main.c meeting.c plan.c verify.c)
target_link_libraries(arx_setup PUBLIC arx_launch arx_fabric)
