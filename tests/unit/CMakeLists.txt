arx_add_test(topology_unit
  SOURCES settings_test.cc cores_test.cc ports_test.cc route_test.cc text_fuzz_test.cc
  LIBRARIES arx_tuner_policy arx_fabric
  LABELS unit)

arx_add_test(transport_unit OPTIMIZED SOURCES copy_test.cc LIBRARIES arx_fabric LABELS unit)

arx_add_test(slots_unit OPTIMIZED SOURCES slots_test.cc LIBRARIES arx_fabric Threads::Threads LABELS unit)

add_executable(emit_once emit_once.c)
target_link_libraries(emit_once PRIVATE arx_fabric)
add_test(NAME emit_once COMMAND emit_once)
set_tests_properties(emit_once PROPERTIES LABELS unit)

add_test(NAME protocol_model COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/model/check)
set_tests_properties(protocol_model PROPERTIES LABELS model SKIP_RETURN_CODE 77 TIMEOUT 300)

if(NOT CMAKE_CROSSCOMPILING)
  add_executable(exit_in_copy exit_in_copy.c)
  target_link_libraries(exit_in_copy PRIVATE arx_fabric Threads::Threads)
  add_test(NAME exit_in_copy COMMAND ${PROJECT_SOURCE_DIR}/tests/rig/ranks --build ${PROJECT_BINARY_DIR} --timeout 60
    --link tcp switch 2 $<TARGET_FILE:exit_in_copy>)
  set_tests_properties(exit_in_copy PROPERTIES LABELS net SKIP_RETURN_CODE 77
    ENVIRONMENT TSAN_OPTIONS=report_thread_leaks=0)

  add_test(NAME nccl_settings COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/nccl-settings $<TARGET_FILE:arx_cli>)
  set_tests_properties(nccl_settings PROPERTIES LABELS unit TIMEOUT 120)
endif()
