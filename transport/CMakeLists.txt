add_library(arx_transport OBJECT
  advice.c candidates.c copy.c discovery.c dispatch.c fabric.c flow.c flow_watch.c gate.c gossip.c handshake.c
  lane.c lifetime.c link_stream.c link_verbs.c memory.c note.c progress.c receiver.c region.c relay.c report.c
  sender.c socket.c state.c survey.c verbs_setup.c work.c)
target_compile_options(arx_transport PRIVATE -fno-semantic-interposition)

# A shared library, so that a process has one fabric whichever of arx's other libraries it loads.
arx_shared_library(arx_fabric arx-fabric exports.map
  $<TARGET_OBJECTS:arx_base> $<TARGET_OBJECTS:arx_topology> $<TARGET_OBJECTS:arx_transport>)
target_link_libraries(arx_fabric PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(arx_fabric PRIVATE "LINKER:-Bsymbolic-functions")
