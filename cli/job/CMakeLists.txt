# `arx run --boxes`. The order of ranks along the cables is the doctor's.
add_library(arx_job STATIC
  calls.c children.c frameworks.c handover.c interfaces.c job.c links.c meeting.c roster.c supervisor.c wishes.c)
target_link_libraries(arx_job PUBLIC arx_doctor arx_launch arx_fabric)
