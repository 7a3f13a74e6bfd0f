# `arx run --boxes`.
add_library(arx_job STATIC
  calls.c children.c frameworks.c handover.c interfaces.c job.c links.c meeting.c roster.c supervisor.c wishes.c)
target_link_libraries(arx_job PUBLIC arx_launch arx_cluster)
