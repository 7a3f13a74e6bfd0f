# The fabric's own objects, with a simulated host in place of the real one.
add_library(transport_world STATIC inside.c sockets.cc stream.cc verbs.cc world.cc
  $<TARGET_OBJECTS:arx_base> $<TARGET_OBJECTS:arx_topology> $<TARGET_OBJECTS:arx_transport>)
target_link_libraries(transport_world PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

arx_add_test(transport_sim
  SOURCES scenario.cc datagrams_test.cc delivery_test.cc failover_test.cc frozen_test.cc incast_test.cc networks_test.cc
          lan_test.cc limits_test.cc routes_test.cc soak_test.cc strangers_test.cc vote_test.cc ${PROJECT_SOURCE_DIR}/net_plugin/vote.c
  LIBRARIES transport_world
  LABELS sim TIMEOUT 600)
target_link_options(transport_sim PRIVATE "LINKER:--wrap=arx_copy_for_gpu")

# The soak takes as long as all the rest, so it runs beside them.
set_tests_properties(transport_sim PROPERTIES ENVIRONMENT GTEST_FILTER=-Soak.*)
add_test(NAME transport_sim_soak COMMAND transport_sim --gtest_filter=Soak.*)
set_tests_properties(transport_sim_soak PROPERTIES LABELS sim TIMEOUT 600)
if(ARX_SANITIZE)
  set_tests_properties(transport_sim_soak PROPERTIES ENVIRONMENT FAULTS=200)
endif()
set_tests_properties(transport_sim transport_sim_soak PROPERTIES COST 100) # ctest starts these first
