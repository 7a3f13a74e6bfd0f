find_package(GTest REQUIRED)

arx_add_test(tuner_test SOURCES tuner_test.cc LIBRARIES arx_tuner_policy arx_base ${CMAKE_DL_LIBS} LABELS unit)
target_compile_definitions(tuner_test PRIVATE TUNER_LIBRARY="$<TARGET_FILE:arx_tuner>")
add_dependencies(tuner_test arx_tuner)

# A limit on address space and valgrind suit neither an instrumented program nor a foreign one.
if(NOT ARX_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  foreach(part memory cost)
    add_test(NAME tuner_large_files_${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/large-files $<TARGET_FILE:arx_cli> ${part})
    set_tests_properties(tuner_large_files_${part} PROPERTIES LABELS unit SKIP_RETURN_CODE 77 TIMEOUT 300)
  endforeach()
endif()
