arx_add_test(topology_unit
  SOURCES settings_test.cc cores_test.cc ports_test.cc route_test.cc text_fuzz_test.cc
  LIBRARIES arx_tuner_policy arx_fabric
  LABELS unit)

arx_add_test(transport_unit OPTIMIZED SOURCES copy_test.cc LIBRARIES arx_fabric LABELS unit)

arx_add_test(slots_unit OPTIMIZED SOURCES slots_test.cc LIBRARIES arx_fabric Threads::Threads LABELS unit)

add_test(NAME protocol_model COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/model/check)
set_tests_properties(protocol_model PROPERTIES LABELS model SKIP_RETURN_CODE 77 TIMEOUT 300)

if(NOT CMAKE_CROSSCOMPILING)
  add_test(NAME nccl_settings COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/nccl-settings $<TARGET_FILE:arx_cli>)
  set_tests_properties(nccl_settings PROPERTIES LABELS unit TIMEOUT 120)
endif()
