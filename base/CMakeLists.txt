# Settings, errors, events and the log. Code that links the fabric gets these from it, unless it needs a copy of its own.
add_library(arx_base OBJECT cores.c error.c event.c launcher.c log.c settings.c settings_check.c)
target_link_libraries(arx_base PUBLIC Threads::Threads)
