add_subdirectory(sim)

add_library(transport_channel OBJECT channel.cc)

add_executable(transport_agent agent/agent.cc agent/census.cc agent/end.cc agent/main.cc agent/plugin.cc
                                agent/stranger.cc)
target_link_libraries(transport_agent PRIVATE transport_channel Threads::Threads ${CMAKE_DL_LIBS})

find_package(GTest REQUIRED)
string(LENGTH "${ARX_SANITIZE}" sanitized)
add_library(transport_rig STATIC cluster.cc fixture.cc options.cc rank.cc $<TARGET_OBJECTS:transport_channel>)
target_link_libraries(transport_rig PUBLIC GTest::gtest ${CMAKE_DL_LIBS})
target_compile_definitions(transport_rig PRIVATE ARX_RIG="${PROJECT_SOURCE_DIR}/tests/rig"
                                                 ARX_LIBRARY_FOLDER="${CMAKE_INSTALL_LIBDIR}"
                                                 ARX_SLOWDOWN=$<IF:$<BOOL:${sanitized}>,4,1>)
# These only give orders to the agents, and they build several times faster so.
target_compile_options(transport_rig PUBLIC -O0 -g1 -fno-sanitize=all)
add_dependencies(transport_rig transport_agent arx_net_alias arx_wire)

add_executable(transport_demo demo.cc)
target_link_libraries(transport_demo PRIVATE transport_rig)

add_executable(transport_test main.cc costs_test.cc devices_test.cc healing_test.cc interposed_test.cc lifetime_test.cc
                              loading_test.cc messages_test.cc networks_test.cc random_test.cc resources_test.cc
                              routes_test.cc settings_test.cc strangers_test.cc threads_test.cc)
target_link_libraries(transport_test PRIVATE transport_rig)
add_dependencies(transport_test mock_interposer_stub)

# The suite mostly waits for the kernel, so it is cut into parts that run side by side.
set(parts 2)
foreach(link tcp wire)
  foreach(part RANGE 1 ${parts})
    math(EXPR index "${part} - 1")
    add_test(NAME transport_${link}_${part} COMMAND transport_test --link=${link})
    set_tests_properties(transport_${link}_${part} PROPERTIES LABELS net TIMEOUT 900
                         ENVIRONMENT "GTEST_TOTAL_SHARDS=${parts};GTEST_SHARD_INDEX=${index}")
  endforeach()
endforeach()
