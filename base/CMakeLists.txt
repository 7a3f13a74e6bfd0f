# Settings, errors, events and the log. The tuner and the interposer link these alone; all else gets them from the fabric.
add_library(arx_base OBJECT cores.c error.c event.c log.c settings.c settings_check.c)
target_link_libraries(arx_base PUBLIC Threads::Threads)
