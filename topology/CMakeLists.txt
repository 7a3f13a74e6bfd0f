# Settings, errors and the log. The tuner links these alone; everything else gets them from the fabric.
add_library(arx_base OBJECT error.c log.c nccl_common.c settings.c)
target_link_libraries(arx_base PUBLIC Threads::Threads)
