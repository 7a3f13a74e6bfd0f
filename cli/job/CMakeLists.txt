# `arx run --boxes`.
add_library(arx_job STATIC
  children.c command.c interfaces.c job.c meeting.c membership.c options.c start.c supervisor.c)
target_link_libraries(arx_job PUBLIC arx_launch arx_cluster)
