add_executable(registration_calls calls.cc)
target_link_libraries(registration_calls PRIVATE transport_world)
target_link_options(registration_calls PRIVATE "LINKER:--wrap=inside_new")
target_compile_options(registration_calls PRIVATE -O0 -g1)

# valgrind runs neither an instrumented program nor a foreign one.
if(ARX_SANITIZE OR CMAKE_CROSSCOMPILING)
  add_test(NAME registration_sharing COMMAND registration_calls 1:1 3000:10)
else()
  add_test(NAME registration_cost COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:registration_calls>)
  set_tests_properties(registration_cost PROPERTIES LABELS sim SKIP_RETURN_CODE 77 TIMEOUT 300)
endif()
