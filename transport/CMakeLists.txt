# All that needs no real host, which the simulation links too.
add_library(arx_transport OBJECT
  common/config.c common/context.c
  link/lane.c link/links.c link/memory.c link/mixed.c link/socket.c link/stream.c link/verbs.c
  link/verbs_setup.c
  wireup/advice.c wireup/candidates.c wireup/discovery.c wireup/gossip.c wireup/handshake.c
  wireup/map_pairs.c wireup/listening.c wireup/fallback.c wireup/lan.c
  forward/datagrams.c forward/relay.c
  flow/control.c flow/copy.c flow/delivery.c flow/flow.c flow/incast.c flow/receiver.c flow/region.c
  flow/sender.c flow/state.c flow/stripes.c flow/timers.c
  attributes.c datagram.c fabric.c instance.c report.c status.c)
target_compile_options(arx_transport PRIVATE -fno-semantic-interposition)

# A shared library, so that a process has one fabric whichever of arx's other libraries it loads.
arx_shared_library(arx_fabric arx-fabric exports.map common/linux.c process.c threads.c
  $<TARGET_OBJECTS:arx_base> $<TARGET_OBJECTS:arx_topology> $<TARGET_OBJECTS:arx_transport>)
target_compile_options(arx_fabric PRIVATE -fno-semantic-interposition)
target_link_libraries(arx_fabric PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(arx_fabric PRIVATE "LINKER:-Bsymbolic-functions")
