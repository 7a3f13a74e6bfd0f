# `arx run`, mostly with --boxes.
add_library(arx_job STATIC
  children.c command.c forwarding.c frameworks.c interfaces.c job.c log.c lookout.c meeting.c membership.c options.c
  serving.c stand_in.c start.c supervisor.c)
target_link_libraries(arx_job PUBLIC arx_launch arx_cluster Threads::Threads)

# The hook is preloaded into shells, which have no sanitizer's runtime.
arx_shared_library(arx_hook arx-hook exports.map frameworks.c hook.c)
target_compile_options(arx_hook PRIVATE -fno-sanitize=all)
target_link_options(arx_hook PRIVATE -fno-sanitize=all)
add_dependencies(arx_job arx_hook)
